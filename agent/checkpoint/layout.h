/* How Hugging Face lays out the weights in a model's folder. */
#ifndef AGENT_CHECKPOINT_LAYOUT_H
#define AGENT_CHECKPOINT_LAYOUT_H

#include "proto/arena.h"
#include "proto/error.h"

/* Whether `name` is model.safetensors, model-N-of-M.safetensors or their index. */
bool layout_is_weights(const char *name);
bool layout_has_suffix(const char *name, const char *suffix);

/* The name of the index or the file that stands for an open folder. Else NULL, with a message that
 * says what is there. */
const char *layout_choose(struct arena *arena, int folder, const char *path, struct error *error);

#endif
