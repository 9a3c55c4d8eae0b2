/* What the files of the cluster core share. Each section is one file's. */
#ifndef DAEMON_CLUSTER_STATE_H
#define DAEMON_CLUSTER_STATE_H

#include <uthash.h>
#include <utlist.h>

#include "daemon/cluster/lineage.h"
#include "daemon/cluster/rank_set.h"
#include "daemon/cluster/statistics.h"
#include "daemon/planner/planner.h"
#include "proto/base/log.h"
#include "proto/base/units.h"

/* How far something is on its way to the disk. */
enum saving {
    SAVING_NONE,
    SAVING_DUE,
    SAVING_NOW
};

struct journal {
    struct arena arena; /* of the write that is under way */
    bool has_history;   /* that write has */
    bool writing, failing;
    struct error failure; /* the first, while it is failing */
    int64_t failing_since;
    bool urgent;     /* someone waits for the next write, which changes the catalog */
    bool is_hurried; /* a save waits for it, and may have changed nothing */
    int64_t next_lazy;
    enum saving members, history; /* the ranks and groups; the jobs */
    /* Counts the changes to stored values: all, those in the write under way, and those saved. */
    uint64_t edits, edits_in_write, edits_saved;
    uint64_t failed_writes;
    bool is_awaited; /* a job goes on when a write ends */
    struct group_change *changes;
    struct forgotten_job *forgotten;
};

struct trace_shelf {
    struct trace *traces; /* oldest first */
    size_t count, bytes;
};

struct cluster {
    struct cluster_options options;
    int64_t now, last_tick;
    struct arena *arena;         /* of the event at hand */
    struct arena *message_arena; /* of the message that caused it */
    uint64_t next_job, next_id;
    /* Changes with the ranks and the groups, which outdates every plan. */
    uint64_t generation;

    struct peer *peers;
    struct peer *broken; /* to be forgotten when the event is over */
    struct rank *ranks[MAX_RANKS];
    struct rank_facts facts[MAX_RANKS];
    int rank_count; /* one more than the highest; some below it may be NULL */
    struct group_entry *groups;
    bool default_is_stale;
    struct resident *residents;
    struct name_entry *stored;
    struct communicator *communicators;
    struct prepared *plans; /* least recently used first */
    size_t plan_bytes;

    struct job *jobs; /* by id, oldest first: those below and the history */
    struct job *tokens;
    uint64_t horizon; /* the last job with a token that changed something, and is forgotten */
    struct job *active;
    size_t active_count, active_bytes, held_bytes;
    size_t holding_count; /* of the jobs that have ended, and still have results */
    struct run *runs;     /* in the order that the ranks run them */
    uint64_t admission_pass;
    int64_t awaited_until; /* after a restart, while known ranks have yet to register; else 0 */
    int64_t next_rebuild;  /* when to look for values that can be rebuilt */
    struct job *node_job;  /* the one drain, undrain or removal whose turn it is */
    struct journal journal;
    struct lineage lineage;
    struct trace_shelf shelves[2]; /* by whether the trace was asked for */
    struct job_counters counters;
    bool has_stall; /* some job waited for an agent's disk at the last tick */
    bool queue_changed, has_frees, is_stopping;
};

/* cluster.c: connections. */

struct peer {
    uint64_t id;
    struct rank *rank;                 /* if it is a registered agent */
    struct name_entry *kept;           /* if it is a client */
    int references;                    /* from its jobs, and one until it is gone */
    size_t active_count, active_bytes; /* its share of the queue */
    bool gone, is_broken, was_rejected;
    char *refusal;      /* why it is an agent that this catalog must leave alone, or NULL */
    uint64_t held_pass; /* the admission pass in which one of its jobs had to wait */
    struct peer *next_broken;
    UT_hash_handle hh;
};

void peer_send(struct cluster *cluster, struct peer *peer, const ProtobufCMessage *message);
void peer_reply(struct cluster *cluster, struct peer *peer, uint64_t request, Wire__Reply *reply);
void peer_refuse(struct cluster *cluster, struct peer *peer, uint64_t request,
                 const struct error *error);
/* The arena of the message at hand, which is now the caller's to free. */
struct arena cluster_take_message(struct cluster *cluster);
void peer_release(struct cluster *cluster, struct peer *peer);

/* ranks.c: agents. */

struct rank_role {
    bool spare, drained, removed;
};

/* The attempts to give a silent rank's place to a spare. */
struct takeover_state {
    bool is_under_way;
    int failures;
    int64_t not_before, bytes_due; /* the next comes earlier if the rank's share changes */
    struct error trouble;
};

struct rank {
    uint32_t number;
    struct arena arena;
    const Wire__Register *agent; /* as it last registered */
    uint64_t incarnation;
    uint64_t seat, confirmed_revision; /* lineage.h */
    struct peer *peer;                 /* NULL while it is down */
    const char *reason;
    bool has_left; /* its connection ended: it did not just fall silent */
    bool is_empty; /* by its own last word */
    struct rank_role role;
    struct rank_role *next_role; /* while that is being written */
    struct takeover_state takeover;
    int64_t state_since, last_heard;
    int64_t memory_used;         /* by resident values */
    int64_t memory_allocated;    /* by its last heartbeat */
    int lingering_communicators; /* closed but still holding memory, by its last heartbeat */
    int communicator_count, run_count;
    uint64_t current_run;
    uint32_t current_step;
    /* What its agent keeps, in the order of Run.plan_number. */
    uint64_t kept_plans[MAX_KEPT_PLANS];
    size_t kept_plan_count, kept_plan_bytes;
    uint64_t *to_free; /* in the event's arena */
    size_t free_count;
    struct rank_counters counters;
};

struct rank_label {
    char text[256];
};

void rank_register(struct cluster *cluster, struct peer *peer, uint64_t incarnation,
                   const Wire__Register *agent);
bool rank_restore(struct cluster *cluster, uint32_t number, const Wire__Register *agent,
                  struct error *error);
/* `reason` completes "rank 3 (gpu07, cuda:3) ...", and must be a constant. */
void rank_set_down(struct cluster *cluster, struct rank *rank, const char *reason, bool for_good);
void rank_remove(struct cluster *cluster, struct rank *rank);
void ranks_check_heartbeats(struct cluster *cluster);
void ranks_destroy(struct cluster *cluster);
void agent_send(struct cluster *cluster, struct peer *peer, uint64_t incarnation,
                Wire__ToAgent *message);
void agent_reject(struct cluster *cluster, struct peer *peer, uint64_t incarnation,
                  const struct error *error);
/* Dropped if the rank is down: it is brought up to date when it returns. */
void rank_send(struct cluster *cluster, struct rank *rank, Wire__ToAgent *message);
/* When its agent is told to, or to make room. */
void rank_drop_plans(struct rank *rank);
void rank_flush_frees(struct cluster *cluster, struct rank *rank);
/* Were it to open so many more communicators. */
int64_t rank_memory_free(const struct cluster *cluster, const struct rank *rank, int opening);
bool rank_is_gpu(const struct rank *rank);
/* "rank 3 (gpu07, cuda:3)" */
struct rank_label rank_label(const struct rank *rank);

/* groups.c */

struct group_entry {
    struct group group; /* first, so that the planner's pointer leads here */
    struct arena arena;
    uint64_t id;
    struct rank_set ranks;
    /* With the drained ranks that it is doing without. */
    struct rank_list full;
    struct mesh full_mesh;
    struct group_entry *successor; /* while that is being written */
    bool automatic;
    int references, resident_count;
    int job_count; /* of those that have settled on it, which `default` must wait for too */
    bool has_rates;
    Wire__Rates rates;
    struct group_entry *prev, *next; /* while it has its name */
};

struct group_entry *group_entry_of(const struct group *group);
struct group_entry *group_find(struct cluster *cluster, const char *name, struct error *error);
struct group_entry *group_create(struct cluster *cluster, const Wire__GroupCreate *request,
                                 struct error *error);
bool mesh_read(const Wire__GroupCreate *request, size_t count, struct mesh *mesh,
               struct error *error);
/* With no name, and one reference. */
struct group_entry *group_of_ranks(struct cluster *cluster, const uint32_t *ranks, size_t count,
                                   struct error *error);
/* Gives the caller a reference to it. */
struct group_entry *group_delete(struct cluster *cluster, const char *name, struct error *error);
/* Undoes a creation or a deletion that could not be saved. False if something depends on it. */
bool group_take_back(struct cluster *cluster, struct group_entry *group, bool created);
void group_release(struct group_entry *group);
void groups_refresh_default(struct cluster *cluster);
void groups_destroy(struct cluster *cluster);

/* catalog.c: values on the agents, and their names. */

struct shard_state {
    bool is_missing;
    bool is_inherited;      /* it was missing when its rank took another's place */
    struct resident *stray; /* that has it on the other, as far as is known */
};

struct rebuild_state {
    struct job *job;
    char *trouble;
    bool is_suspect;        /* its spans are to be checked before a run depends on them */
    bool files_have_failed; /* the last search found none that holds what it lacks */
    int failures;
    int64_t not_before;
    uint64_t last_job; /* the id of the job that made that search */
    int64_t last_ended;
};

/* Its elements never change, though its shards may move (repair.h). It is freed on the agents when
 * its last reference goes. */
struct resident {
    struct layout layout; /* first, so that the planner's pointer leads here */
    struct arena arena;
    uint64_t id;
    uint64_t fingerprint; /* equal for values that any plan treats alike */
    int references;
    struct shard_state *shards; /* by member */
    int missing_count;
    int64_t missing_since;
    bool is_transient;
    ProtobufCBinaryData packed_origins; /* origins.h */
    const char *full_placement;         /* what it had before a drain made its group smaller */
    struct rebuild_state rebuild;
    struct resident *successor; /* while that is being written */
    uint64_t edit;              /* the journal's count when it last changed */
    struct resident *prev, *next;
};

struct name_entry {
    struct name_entry **table;
    struct resident *committed; /* what clients see */
    /* What the next job sees: it assumes that the runs before it will succeed. */
    struct resident *latest;
    int pending;          /* their writes to this name */
    struct run *writer;   /* the last of them to write it */
    struct job *promised; /* the first job that waits to write it */
    UT_hash_handle hh;
    char name[];
};

struct resident *resident_create(struct cluster *cluster, const struct layout *layout);
struct resident *resident_hold(struct resident *resident);
void resident_release(struct cluster *cluster, struct resident *resident);
uint64_t layout_fingerprint(const struct layout *layout);
/* Whether it should have a shard there. */
bool resident_is_on(const struct resident *resident, const struct rank *rank);

struct name_entry *name_find(struct name_entry *table, const char *name);
struct name_entry *name_add(struct name_entry **table, const char *name);
/* Sets what clients see, and takes a reference to it. */
void name_commit(struct cluster *cluster, struct name_entry *entry, struct resident *value);
/* Removes an entry that nothing uses any more. */
void name_tidy(struct name_entry *entry);
void names_clear(struct cluster *cluster, struct name_entry **table);

struct selection {
    char **patterns;
    size_t count; /* 0 selects all */
    bool literal;
    bool latest;   /* rather than committed */
    bool may_miss; /* a glob may match nothing */
    struct name_entry *kept;
    bool with_hidden; /* a glob also selects the stored tensors that kept ones hide */
};

bool selection_is_glob(const struct selection *selection, const char *pattern);
/* The entries that patterns select: in their order, and by name within a glob. In the event's
 * arena. NULL on failure. */
struct name_entry **names_select(struct cluster *cluster, const struct selection *selection,
                                 size_t *count, struct error *error);
/* By name, a kept tensor before the stored one that it hides, and without repeats. */
void names_sort(struct cluster *cluster, struct name_entry **entries, size_t *count);
void names_suggest(struct name_entry *table, struct suggestion *suggestion);

/* communicators.c */

struct communicator {
    uint64_t id;
    struct arena arena;
    struct rank_list members;
    struct rank_set ranks;
    ProtobufCBinaryData *cards;
    int cards_missing;
    bool connected;
    int users;
    struct communicator *prev, *next; /* least recently used first */
};

struct communicator *communicator_find(struct cluster *cluster, const struct rank_list *members);
/* Opens those of the plan's that are missing. True if all of them have their cards. */
bool communicators_open(struct cluster *cluster, const struct plan *plan);
/* A rank that owes one of them its card, and has no run to excuse that; NULL if none. */
const struct rank *communicators_laggard(struct cluster *cluster, const struct plan *plan);
/* For a run that is about to be sent, which connects it if it is new. */
struct communicator *communicator_use(struct cluster *cluster, const struct rank_list *members);
void communicator_take_card(struct cluster *cluster, struct rank *rank, const Wire__Card *card);
/* Closes one that the rank is in and that neither a run nor the plan uses. False if none. */
bool communicator_close_idle(struct cluster *cluster, uint32_t rank, const struct plan *plan);
/* Forgets all that touch these ranks, which have closed their own ends. */
void communicators_drop(struct cluster *cluster, const struct rank_set *ranks);

/* report.c: what clients are told of the state. All in the event's arena. */

Wire__Status *report_status(struct cluster *cluster);
Wire__Group *report_group(struct cluster *cluster, const struct group_entry *entry);
Wire__Tensors *report_tensors(struct cluster *cluster, struct peer *peer,
                              const Wire__TensorQuery *query, struct error *error);
Wire__Job *report_job(struct cluster *cluster, const struct job *job);
Wire__Jobs *report_jobs(struct cluster *cluster);

/* requests.c */

void request_handle(struct cluster *cluster, struct peer *peer, unsigned rights,
                    const Wire__Request *request);

#endif
