/* Finds what a checkpoint holds, reading little more than its headers. */
#ifndef AGENT_CHECKPOINT_INSPECT_H
#define AGENT_CHECKPOINT_INSPECT_H

#include "agent/base/agent.h"

/* The path is a safetensors file, an index or a model's folder. The manifest lives in the arena,
 * and its paths are spelled from the request's, not resolved. Gives NULL on failure. */
Wire__Manifest *inspect_checkpoint(struct arena *arena, const struct data_dirs *dirs,
                                   const struct abort_signal *abort, const Wire__Inspect *request,
                                   struct error *error);

#endif
