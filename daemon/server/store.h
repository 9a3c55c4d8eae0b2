/* The daemon's state folder: a lock, and an SQLite database with a format version.
 * It holds the cluster core's records, the cluster's id, and the next job id. */
#ifndef DAEMON_SERVER_STORE_H
#define DAEMON_SERVER_STORE_H

#include "daemon/cluster/cluster.h"

struct records {
    struct arena arena;
    struct record *items; /* in order of key */
    size_t count;
};

/* Makes the folder if need be, reads the records, and sets the options' cluster and first job.
 * Returns NULL if another daemon has the folder, or its database cannot be read, which is then left
 * as it is. On a disk that is full or read-only it succeeds, and writes fail until the disk is
 * mended. */
struct store *store_open(const char *folder, struct cluster_options *options,
                         struct records *records, struct error *error);
/* Writes all of the records or none, and syncs them. It blocks, also while another program has the
 * database locked, and may run on any one thread at a time. */
bool store_write(struct store *store, const struct record *records, size_t count,
                 struct error *error);
void store_close(struct store *store, uint64_t next_job);

#endif
