/* The only way in which an agent opens what a user names: what is opened must lie, with links and
 * ".." resolved, under a --data-dir. Messages start with the path. */
#ifndef AGENT_CHECKPOINT_PATHS_H
#define AGENT_CHECKPOINT_PATHS_H

#include <sys/stat.h>

#include "agent/base/options.h"
#include "proto/base/arena.h"
#include "proto/base/error.h"

/* These give a descriptor that the caller closes, or -1. The error is ERROR_DENIED outside the data
 * folders, whether or not something is there, and ERROR_NOT_FOUND for what is missing inside. */

/* Opens a regular file or, to read, a folder. It never blocks on a FIFO or wakes a device. */
int path_open(const struct data_dirs *dirs, const char *path, int flags, struct stat *status,
              struct error *error);
/* Opens a folder, after making it and its missing parents. */
int path_make_folder(const struct data_dirs *dirs, const char *path, struct error *error);

/* The path of an open file, with no links in it. NULL if the kernel does not say. */
const char *path_of_descriptor(struct arena *arena, int descriptor);

/* These two work as dirname() and basename() do. */
const char *path_parent(struct arena *arena, const char *path);
const char *path_name(struct arena *arena, const char *path);
const char *path_join(struct arena *arena, const char *folder, const char *name);
/* The comparison ignores letter case. */
bool path_has_suffix(const char *path, const char *suffix);

/* Lists an open folder, sorted and without "." and "..". Sets errno on failure. */
bool folder_list(struct arena *arena, int folder, const char ***names, size_t *count);

/* Sets "PATH: cannot ACTION: " and what errno means. */
void path_error(struct error *error, const char *path, const char *action);
#define fail_on_path(...) (path_error(__VA_ARGS__), false)

#endif
