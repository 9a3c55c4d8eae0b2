/* A tensor's placement, drawn as boxes that name their members. */
#ifndef CLIENT_CTL_RENDER_DRAWING_H
#define CLIENT_CTL_RENDER_DRAWING_H

#include <tshard.h>

#include "proto/base/arena.h"

bool shards_are_equal(const tshard_tensor_info *tensor, const tshard_shard_info *a,
                      const tshard_shard_info *b);
/* Draws on stdout, and ends with a blank line. It draws nothing for an empty tensor. */
void drawing_print(struct arena *arena, const tshard_tensor_info *tensor);

#endif
