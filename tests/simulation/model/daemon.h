/* The daemon's starts and ends, and its disk. A write ends when the simulation says so, and may
 * fail. */
#ifndef TESTS_SIMULATION_MODEL_DAEMON_H
#define TESTS_SIMULATION_MODEL_DAEMON_H

#include "daemon/cluster/cluster.h"

struct disk {
    struct stored_record *records;
    const struct record *pending; /* The write under way. The daemon owns these records. */
    size_t pending_count;
    bool busy, stalled, fails_next_write;
    bool is_failing;   /* The daemon is being told that its write has failed. */
    uint64_t epoch;    /* How many daemons have started on the disk. */
    uint64_t last_job; /* The highest id that a job may have had. */
    uint64_t stores;   /* How many records of tensors the disk has taken. */
    size_t failed_writes;
    int64_t busy_since;
    /* A client has asked to delete this group since the groups were last written, or it is NULL. */
    const char *doubted_group;
    bool has_new_doubt; /* That request has come since the write under way began. */
};

void daemon_start(void);
/* Ends the daemon as a crash does, and starts no other. */
void daemon_end(bool write_lands);
/* Each of these two also starts the next daemon, which the peers notice when they redial. */
void daemon_crash(bool write_lands);
void daemon_stop(void);
/* Starts a second daemon from the disk as it is. The caller looks at it, and destroys it. */
struct cluster *disk_restart(void);
/* Ends the write that is under way. Returns false if there is none, or the disk has stalled. */
bool disk_finish(void);
void disk_doubt_group(const char *name);
/* Returns whether the disk has the group, and no client has asked to delete it since. */
bool disk_vouches_for_group(const char *name);
/* Returns what a backup of the disk would hold. The caller passes it to disk_destroy(). */
struct disk disk_copy(void);
void disk_destroy(struct disk *disk);

#endif
