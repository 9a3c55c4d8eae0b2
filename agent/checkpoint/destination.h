/* The path that a checkpoint is saved to: what may be replaced there, and under which names. */
#ifndef AGENT_CHECKPOINT_DESTINATION_H
#define AGENT_CHECKPOINT_DESTINATION_H

#include "agent/checkpoint/folder_json.h"
#include "agent/checkpoint/weight_names.h"
#include "proto/wire/wire.h"

struct destination {
    struct arena *arena;
    const struct data_dirs *dirs;
    const char *path;
    bool one_file;
    size_t file_count;
    /* The folder in which to stage is the path itself if that is a folder, and else its parent. So
     * it is on the right file system, and a model's folder needs no writable parent. */
    const char *folder_path;
    int folder; /* the caller closes it */
    bool is_inside;
    struct weight_names names;
    bool has_index;
};

/* Fills in the fields from `folder_path` on, and makes missing parents. Refuses a link, a file for
 * a folder or the reverse, a file over a shard, and a save that the folder's library would not read
 * as it was meant. */
bool destination_open(struct destination *destination, struct error *error);

/* The name that this one of the checkpoint's safetensors files will have. */
const char *destination_file_name(const struct destination *destination, size_t file);

/* Whether the folder has its index and all the files that it lists. `index` gets their names,
 * as far as the index can be read, and needs no release. */
bool destination_has_whole_index(const struct destination *destination, struct index *index);

#endif
