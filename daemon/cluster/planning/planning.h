/* Calls the planner: at once for a small job, and off the loop for a large one.
 *
 * The planner first tries on the live catalog, with a small bound on its effort. If it gives up,
 * the job waits while a *planning* makes the plan from a snapshot, on whatever thread the core's
 * caller chooses. The result is used if the catalog still gives the answers that the snapshot gave.
 *
 * A job that has never had a plan holds back only its own client meanwhile. If its result is
 * outdated, it also holds the ranks of its tensors during the second planning, so that no later job
 * changes them. The third is on the loop, where nothing can outdate it. */
#ifndef DAEMON_CLUSTER_PLANNING_PLANNING_H
#define DAEMON_CLUSTER_PLANNING_PLANNING_H

#include "daemon/cluster/planning/survey.h"

/* A brief describes one call of the planner. Whatever the call reads is in the job's request arena
 * and does not change, or has been copied with brief_keep(). */
struct brief {
    /* Makes the plan, or returns NULL. It may run on any thread. */
    struct plan *(*make)(struct brief *brief, const struct world *world, struct error *error);
    const void *subject;
    size_t count;       /* of the subject's items, if it is an array */
    const void *result; /* anything else that `make` gives, in the plan's arena */
    bool plans_often;   /* `make` tries out many plans, so each gets less patience */
    /* The groups that the subject points to. The snapshot keeps them in memory, since no name or
     * value may refer to them yet. */
    const struct group **groups;
    size_t group_count;
    struct arena arena;
    uint64_t digest; /* a hash of all that may differ between two briefs of one job */
};

/* The cluster owns a planning while it is under way. Then its job does, until that starts a run. */
struct planning {
    struct brief brief;
    struct snapshot *snapshot;
    struct plan *plan; /* NULL if the request is refused */
    struct error error;

    /* The thread that plans touches none of these. */
    struct recipe *recipe;      /* takes the plan over when that is first used */
    struct job *job;            /* NULL if the job has ended, or there never was one */
    struct arena request_arena; /* in that case the request is here */
    struct waiter waiter;       /* whom to answer, if it only checks a program */
    bool is_done, was_used;
    struct planning *prev, *next;
};

/* Adds some bytes to the digest. */
void brief_note(struct brief *brief, const void *data, size_t size);
/* These add to the digest too, and return a copy that lasts as long as the brief, or NULL for
 * NULL. */
void *brief_keep(struct brief *brief, const void *data, size_t size);
const char *brief_keep_text(struct brief *brief, const char *text);

/* Gives the caller a reference to the brief's plan, and frees or takes over the brief's arena.
 * NULL is a refusal, unless the job's `awaits_plan` is set: then ask again with a new brief. */
struct recipe *planning_ask(struct survey *survey, struct brief *brief, struct error *error);
/* Frees the job's planning, or leaves it the job's request if it is still under way. */
void planning_drop(struct job *job);

/* Whether one more planning may start. */
bool planning_has_room(const struct cluster *cluster);
/* Hands a new planning to the core's caller. */
void planning_start(struct cluster *cluster, struct planning *planning);
/* Does the planning. This is the core's only function that may run on another thread. */
void planning_run(struct planning *planning);
/* Takes a planning back from the core's caller, and gives it to its job or frees it. */
void planning_finish(struct cluster *cluster, struct planning *planning);

#endif
