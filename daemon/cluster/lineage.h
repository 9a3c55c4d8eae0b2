/* Which history the catalog has, so that an agent never acts on an older or a forked copy of it.
 *
 * Each write that changes tensors, groups or nodes is a revision, named by its number and by the
 * epoch of the daemon that wrote it. The lineage has the last revision of every such epoch, and is
 * saved in the same write. Agents are told of a revision once it is durable, confirm it, and show
 * the last one when they register. A catalog descends from what an agent has seen if its lineage
 * includes that.
 *
 * A spare gets its shards under the ids that they had on the rank that it replaces. So each such
 * recruitment is a seat with an id of its own, and shards count only in the seat that got them. */
#ifndef DAEMON_CLUSTER_LINEAGE_H
#define DAEMON_CLUSTER_LINEAGE_H

#include "proto/wire/wire.h"

struct cluster;
struct peer;
struct rank;

struct revision {
    uint64_t epoch, number;
};

struct lineage {
    struct arena arena;
    struct revision *ends; /* the last durable revision of each epoch that made one */
    size_t count;
    struct revision latest;   /* all zero before the first */
    uint64_t last_number;     /* that was tried: a write that fails may yet have reached the disk */
    bool is_being_written;    /* that one is */
    uint64_t previous_number; /* of the revision before `latest` */
};

/* A revision that is on the disk. */
void lineage_add(struct lineage *lineage, struct revision revision);
/* The revision for a write that is about to start. */
struct revision lineage_begin(struct cluster *cluster);
/* That write has failed. */
void lineage_abandon(struct lineage *lineage);
/* The write under way is durable. If it is a revision, tells every agent, once. */
void lineage_advance(struct cluster *cluster);

/* False if the agent holds shards that this catalog has no say over. `rank` is the one with the
 * agent's name, or NULL. */
bool lineage_admits(struct cluster *cluster, struct peer *peer, struct rank *rank,
                    const Wire__Register *agent, struct error *error);
/* A line for the status about the agents that are kept out; NULL if there are none. */
const char *lineage_trouble(struct cluster *cluster);

/* What the rank's agent is to remember, in the event's arena. */
Wire__Standing *rank_standing(struct cluster *cluster, const struct rank *rank);
/* Before a spare is sent any shard of another rank's. */
void rank_take_new_seat(struct cluster *cluster, struct rank *rank);
/* Whether the agent's shards were made for the seat that the rank has in this catalog. */
bool rank_has_seat_of(const struct rank *rank, const Wire__Register *agent);

#endif
