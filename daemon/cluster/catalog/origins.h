/* A value's origins are the files that it was loaded from or saved to. Every load and save leaves
 * the checksums of what passed, so any of these files can stand in for a replica, and none is ever
 * taken on trust.
 *
 * A value keeps its origins packed, the newest first. Their number is bounded. */
#ifndef DAEMON_CLUSTER_CATALOG_ORIGINS_H
#define DAEMON_CLUSTER_CATALOG_ORIGINS_H

#include "daemon/cluster/catalog/residents.h"
#include "state.pb-c.h"

/* The spans of files that a run's ranks read or wrote. */
struct extents {
    struct extent *items;
    size_t count;
};

/* `reports` has one Done for each of the plan's ranks. */
struct extents extents_of_reports(struct arena *arena, const struct plan *plan,
                                  Wire__Done *const *reports);

/* Gives the origin its offset, type and spans, in the event's arena, and makes it the value's
 * newest. The caller has set the rest. Nothing changes unless the extents cover the value. */
void origin_record(struct cluster *cluster, struct resident *value, Wire__Origin origin,
                   const struct extents *extents, const struct file_place *place);
/* Gives a run's output the origins of a value that has the same elements, after its own. Call it
 * before the run's commit, which writes them to disk. */
void origins_inherit(struct resident *heir, const struct resident *source);
/* Takes note that a save has replaced this checkpoint with the files at `paths`, for the ranks that
 * are `writers`. Its origins are kept as a last resort, since the old files may be put back. */
void origins_supersede(struct cluster *cluster, const char *checkpoint, const char *const *paths,
                       size_t path_count, const bool *writers);
/* Trusts this file again, because the value has just been rebuilt from it. */
void origin_reinstate(struct cluster *cluster, struct resident *value, const char *path);
/* Copies the origins from a record. False if one does not suit the value. */
bool origins_restore(struct resident *value, const Wire__SavedTensor *saved, const char *name);

/* Whether the values have one shape, and checksums show that a file of each has the same bytes for
 * it. Only files that were read or written in the same pieces can be compared. */
bool origins_share_bytes(const struct resident *a, const struct resident *b);
/* Unpacks the value's origins into the arena. */
Wire__Origins origins_of(struct arena *arena, const struct resident *value);
/* The distinct paths of the origins that are not superseded, in the arena. */
char **origin_paths(struct arena *arena, const struct resident *value, size_t *count);

#endif
