/* The files that a value was loaded from or saved to. Every load and save leaves the checksums of
 * what passed, so any of these files can stand in for a replica, and none is ever taken on trust.
 *
 * A value keeps them packed, the newest first. Their number is bounded. */
#ifndef DAEMON_CLUSTER_ORIGINS_H
#define DAEMON_CLUSTER_ORIGINS_H

#include "daemon/cluster/job.h"
#include "state.pb-c.h"

/* What a run's ranks read or wrote. */
struct extents {
    struct extent *items;
    size_t count;
};

struct extents extents_of_run(struct arena *arena, const struct run *run);

/* Gives the origin its offset, type and spans, in the event's arena, and makes it the newest of the
 * value's. The caller has set the rest. Nothing changes unless the extents cover the value. */
void origin_record(struct cluster *cluster, struct resident *value, Wire__Origin origin,
                   const struct extents *extents, const struct file_place *place);
/* Gives a run's output the origins of a value that has the same elements, after its own. Call it
 * before the run's commit, which writes them to disk. */
void origins_inherit(struct resident *heir, const struct resident *source);
/* A save has replaced this checkpoint, for the ranks that are `writers`. Every origin in it is kept
 * as a last resort, since the old files may be put back. The paths are those of its new files. */
void origins_supersede(struct cluster *cluster, const char *checkpoint, const char *const *paths,
                       size_t path_count, const bool *writers);
/* The value has just been rebuilt from this file, whatever was thought of it. */
void origin_reinstate(struct cluster *cluster, struct resident *value, const char *path);
/* Copies them from a record. False if one does not suit the value. */
bool origins_restore(struct resident *value, const Wire__SavedTensor *saved, const char *name);

bool resident_has_origins(const struct resident *value);
/* Whether the values have one shape, and checksums show that a file of each has the same bytes for
 * it. Only files that were read or written in the same pieces can be compared. */
bool origins_share_bytes(const struct resident *a, const struct resident *b);
/* Unpacked into the arena. */
Wire__Origins origins_of(struct arena *arena, const struct resident *value);
/* The distinct paths of those that are not superseded, in the arena. */
char **origin_paths(struct arena *arena, const struct resident *value, size_t *count);

#endif
