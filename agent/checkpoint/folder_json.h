/* The JSON files of a model's folder: the index of a sharded checkpoint, and config.json. */
#ifndef AGENT_CHECKPOINT_FOLDER_JSON_H
#define AGENT_CHECKPOINT_FOLDER_JSON_H

#include <jansson.h>

#include "agent/checkpoint/io.h"

struct index {
    json_t *root;
    json_t *weight_map; /* from each tensor's name to its file's; it belongs to the root */
    const char **files; /* sorted, each once, and all within the index's folder */
    size_t file_count;
};

/* On success the caller releases `root`. The file names are in the arena. */
bool index_read(struct arena *arena, const struct open_file *file, struct index *index,
                struct error *error);
/* Gives only the files of the index at `path`, and none if it cannot be read. */
struct index index_peek(struct arena *arena, const struct data_dirs *dirs, const char *path);
bool index_lists(const struct index *index, const char *name);

struct indexed_file {
    const char *path; /* where it is now */
    const char *name; /* what the index calls it */
};

/* Writes and syncs an index of these safetensors files, as `name` in an open folder. */
bool index_write(const struct data_dirs *dirs, int folder, const char *name,
                 const struct indexed_file *files, size_t count, struct error *error);

/* Whether a file name from an index or a config.json stays within its folder. */
bool name_stays_inside(const char *name);

/* The caller releases `*config`, which is NULL if the file is not JSON as Python writes it. */
bool config_read(const struct open_file *file, json_t **config, struct error *error);

#endif
