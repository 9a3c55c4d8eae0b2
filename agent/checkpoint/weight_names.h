/* Which files of a model's folder are its weights, as transformers, diffusers and timm see it. */
#ifndef AGENT_CHECKPOINT_WEIGHT_NAMES_H
#define AGENT_CHECKPOINT_WEIGHT_NAMES_H

#include "agent/checkpoint/paths.h"

/* Marks the names that a save gives to files while it replaces a checkpoint. */
#define INTERIM_MARK "-tshard-"

/* A checkpoint is either one file, or an index with the shards that it lists. */
struct weight_names {
    const char *stem;  /* such as "model" */
    const char *file;  /* STEM.safetensors */
    const char *index; /* STEM.safetensors.index.json */
    enum {
        FORM_EITHER,
        FORM_FILE,
        FORM_INDEX,
    } form;              /* what the folder's library can read */
    bool index_is_first; /* that library takes the index if both are there */
};

struct weight_names weight_names_of(struct arena *arena, const char *stem);

/* The next two take an open folder. If that is ambiguous or has no weights, the message says what
 * it holds. */

/* Finds the weights to load. Of `file` and `index`, one that the folder lacks is NULL. */
bool weight_names_for_load(struct arena *arena, const struct data_dirs *dirs, int folder,
                           const char *path, struct weight_names *names, struct error *error);
/* Finds the names under which the folder's library will find new weights. */
bool weight_names_for_save(struct arena *arena, const struct data_dirs *dirs, int folder,
                           const char *path, struct weight_names *names, struct error *error);

/* Whether `name` is that of an index, such as STEM.safetensors.index.json. */
bool is_index_name(const char *name);
/* Whether `name` is STEM-N-of-M.safetensors. */
bool is_shard_name(const char *stem, const char *name);

#endif
