/* The daemon's state folder: a lock, and an SQLite database with a format version.
 * It holds what must differ after a restart: the epoch, and the next job id. */
#ifndef DAEMON_SERVER_STORE_H
#define DAEMON_SERVER_STORE_H

#include <stdint.h>

#include "proto/error.h"

/* Makes the folder if need be. NULL if another daemon has it, or its database is unusable. */
struct store *store_open(const char *folder, uint64_t *epoch, uint64_t *first_job,
                         struct error *error);
void store_close(struct store *store, uint64_t next_job);

#endif
