/* What is due to be written to the daemon's disk, and how the writes have gone.
 *
 * One write is under way at a time, and the next takes all that has gathered meanwhile. The other
 * modules note their changes here, and records/writing.h turns those into records. */
#ifndef DAEMON_CLUSTER_JOURNAL_JOURNAL_H
#define DAEMON_CLUSTER_JOURNAL_JOURNAL_H

#include "proto/wire/wire.h"

/* A change to what outlasts the daemon. proto/wire/state.proto describes the keys and the data. */
struct record {
    const char *key;
    ProtobufCBinaryData data; /* a NULL pointer deletes the key */
};

/* How far a change is on its way to the disk. */
enum journaling {
    JOURNALING_NONE,
    JOURNALING_DUE,
    JOURNALING_NOW
};

/* A job whose record is to be deleted. */
struct forgotten_job {
    uint64_t id;
    bool in_write;
    struct forgotten_job *prev, *next;
};

struct journal {
    /* These describe the write that is under way. */
    bool writing, has_history;
    struct arena arena;
    struct record *records;
    size_t record_count;

    bool failing;
    struct error failure; /* the first of the writes that have failed in a row */
    int64_t failing_since;
    uint64_t failed_writes;

    bool urgent;             /* someone waits for the next write, which changes the catalog */
    bool is_hurried;         /* a job waits for the next write, but may have changed nothing */
    bool is_awaited;         /* a waiting job can go on when a write ends */
    int64_t next_lazy;       /* when changes that nobody waits for may next be written */
    enum journaling members; /* the ranks and the groups */
    enum journaling history; /* the jobs */
    /* These count the changes to stored values: all, up to the present write, and on the disk. */
    uint64_t edits, edits_in_write, edits_saved;
    struct forgotten_job *forgotten;
};

/* A moment in the journal's life, which a job can wait for the disk to pass. */
struct journal_mark {
    uint64_t edits, failed_writes;
};

/* Counts a change to a stored value, and returns its number. */
uint64_t journal_note_edit(struct journal *journal);
/* Asks for a write at once, which will hold the changes up to the returned mark. */
struct journal_mark journal_hurry(struct journal *journal);
/* Whether the changes up to the mark are on disk, or a write has failed since. If neither, this
 * sets `is_awaited`. */
bool journal_has_passed(struct journal *journal, struct journal_mark mark);
/* Has the record of this job deleted. */
void journal_forget_job(struct journal *journal, uint64_t id);
/* Adds a record to the write that is being put together. A NULL message deletes the key. */
void journal_add(struct journal *journal, const char *key, const ProtobufCMessage *message);
/* Takes note that the write has ended. `error` is NULL if it is durable. */
void journal_end_write(struct journal *journal, int64_t now, const struct error *error);
/* If a change was in the write that has ended, marks it as saved, or as due again after an
 * error. */
void journaling_conclude(enum journaling *journaling, const struct error *error);
void journal_destroy(struct journal *journal);

#endif
