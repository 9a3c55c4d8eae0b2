#include "daemon/cluster/queue/dependents.h"

#include <string.h>

enum {
    LOOKS_UP = 1,
    STORES = 2,
    KEEPS = 4,
};

/* How the discarded run uses one name. */
struct use {
    unsigned ways;
    UT_hash_handle hh;
};

static void add_use(struct arena *arena, struct use **uses, const char *name, unsigned way)
{
    struct use *use;
    HASH_FIND_STR(*uses, name, use);
    if (!use) {
        use = ARENA_NEW(arena, struct use);
        HASH_ADD_KEYPTR(hh, *uses, name, strlen(name), use);
    }
    use->ways |= way;
}

/* Returns those of the discarded run's uses of a name that can affect a later run. No client sees
 * what another one keeps. */
static unsigned uses_met(struct use *uses, const char *name, enum scope scope, bool is_same_client)
{
    const struct use *use;
    HASH_FIND_STR(uses, name, use);
    if (!use || scope == SCOPE_JOB || (scope == SCOPE_KEPT && !is_same_client))
        return 0;
    return is_same_client ? use->ways : use->ways & ~KEEPS;
}

static void mark(struct run *later, const struct run *run, struct use *uses, bool runs_again)
{
    const struct plan *plan = later->recipe->plan;
    bool is_same_client = later->peer == run->peer;
    /* The lookups do not show which names a pattern could have matched. */
    later->is_misplanned |=
        later->job->selects && later->job->uncommitted && run->recipe->plan->write_count > 0;
    /* A run that saw only committed values is not marked, even if it looked up the same names.
     * Otherwise two jobs could send each other back to the queue for ever. */
    for (size_t i = 0; later->job->uncommitted && i < plan->lookup_count; i++) {
        const struct lookup *lookup = &plan->lookups[i];
        if (!(uses_met(uses, lookup->name, lookup->scope, is_same_client) & (STORES | KEEPS)))
            continue;
        later->is_misplanned = true;
        later->is_spoiled |= lookup->read || lookup->scope == SCOPE_VISIBLE;
    }
    /* A job that runs again must not find what a later run wrote, or write over that. The exception
     * is a run of an earlier job that was itself discarded: it belongs before this job in any
     * case. */
    bool is_ahead = later->job->is_wary && later->job->id < run->job->id;
    for (size_t i = 0; runs_again && !is_ahead && i < plan->write_count; i++)
        later->is_spoiled |=
            uses_met(uses, plan->writes[i].name, plan->writes[i].scope, is_same_client) != 0;
}

void dependents_mark(struct cluster *cluster, const struct run *run, bool runs_again)
{
    const struct plan *plan = run->recipe->plan;
    if (plan->write_count == 0 && !runs_again)
        return;
    struct use *uses = NULL;
    for (size_t i = 0; i < plan->lookup_count; i++)
        if (plan->lookups[i].scope != SCOPE_JOB)
            add_use(cluster->arena, &uses, plan->lookups[i].name, LOOKS_UP);
    for (size_t i = 0; i < plan->write_count; i++)
        if (plan->writes[i].scope != SCOPE_JOB)
            add_use(cluster->arena, &uses, plan->writes[i].name,
                    plan->writes[i].scope == SCOPE_KEPT ? KEEPS : STORES);
    for (struct run *later = run->next; later; later = later->next)
        if (later->job && !later->is_spoiled && rank_sets_meet(&later->footprint, &run->footprint))
            mark(later, run, uses, runs_again);
    HASH_CLEAR(hh, uses);
}
