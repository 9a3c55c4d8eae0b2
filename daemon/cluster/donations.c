/* Runs that overwrite the values which they replace.
 *
 * The agents overwrite a value only once it has been freed, which is after the commit. So such a
 * run is committed or undone like any other. It only has its ranks to itself, since a later run
 * would need the new values before then, and an earlier one may be holding the old. */
#include "daemon/cluster/repair.h"

bool survey_is_unshared(struct survey *survey, const char *name, enum scope scope)
{
    const struct resident *value = survey_find(survey, name, scope);
    /* Runs hold it too. The job waits for them, and asks again. */
    return value->references == 1 ||
           has_run_within(survey->cluster, &group_entry_of(value->layout.group)->ranks);
}

const char *donation_obstacle(const struct cluster *cluster, const struct plan *plan,
                              const struct rank_set *footprint)
{
    for (const struct run *run = cluster->runs; run; run = run->next) {
        if (plan->overwrites && rank_sets_meet(&run->footprint, footprint))
            return "earlier jobs on its ranks, since it donates";
        if (run->prepared->plan->overwrites && rank_sets_meet(&run->footprint, footprint))
            return "an earlier job that donates";
    }
    return NULL;
}
