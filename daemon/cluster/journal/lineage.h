/* Which history the catalog has, so that an agent never acts on an older or a forked copy of it.
 *
 * Each write that changes tensors, groups or nodes is a revision, named by its number and by the
 * epoch of the daemon that wrote it. The lineage has the last revision of every such epoch, and is
 * saved in the same write. Agents are told of a revision once it is durable, confirm it, and show
 * the last one when they register (membership/standing.h). A catalog descends from what an agent
 * has seen if its lineage includes that. */
#ifndef DAEMON_CLUSTER_JOURNAL_LINEAGE_H
#define DAEMON_CLUSTER_JOURNAL_LINEAGE_H

#include "proto/wire/wire.h"

struct revision {
    uint64_t epoch, number;
};

struct lineage {
    struct arena arena;
    struct revision *ends; /* the last durable revision of each epoch that made one */
    size_t count;
    struct revision latest;   /* all zero before the first revision */
    uint64_t previous_number; /* the number of the revision before `latest` */
    /* The last number that was tried, since a write that fails may yet have reached the disk. */
    uint64_t last_number;
    bool is_being_written; /* the write under way is the revision of that number */
};

/* Adds a revision that is on the disk. */
void lineage_add(struct lineage *lineage, struct revision revision);
bool lineage_includes(const struct lineage *lineage, struct revision revision);
/* Returns the number of the revision that a write is about to make. */
uint64_t lineage_begin(struct lineage *lineage);
/* Takes note that the write under way is durable. True, once, if that write is a revision. */
bool lineage_advance(struct lineage *lineage, uint64_t epoch);

#endif
