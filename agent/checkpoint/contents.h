/* The tensors of one checkpoint, which is a safetensors file or an index with its shards. */
#ifndef AGENT_CHECKPOINT_CONTENTS_H
#define AGENT_CHECKPOINT_CONTENTS_H

#include "agent/base/agent.h"

/* The arguments that every part of an inspection needs. */
struct inspection {
    struct arena *arena;
    const struct data_dirs *dirs;
    const struct abort_signal *abort;
    bool entries; /* false if the list of files is enough */
};

/* Lists the checkpoint at `path`, which is judged by its content. Gives NULL on failure. */
Wire__Manifest *contents_list(const struct inspection *inspection, const char *path,
                              struct error *error);

#endif
