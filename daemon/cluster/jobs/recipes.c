#include "daemon/cluster/jobs/recipes.h"

#include <stdlib.h>

struct recipe *recipe_hold(struct recipe *recipe)
{
    if (recipe)
        recipe->references++;
    return recipe;
}

void recipe_release(struct recipe *recipe)
{
    if (recipe && --recipe->references == 0)
        plan_destroy(recipe->plan);
}

struct plan *plan_of_task(const struct group *group, struct rank_list ranks)
{
    struct plan *plan = heap_allocate(1, sizeof *plan);
    plan->group = group;
    struct rank_set set = {0};
    for (int i = 0; i < ranks.count; i++)
        rank_set_add(&set, ranks.ranks[i]);
    for (uint32_t rank = 0; plan->rank_count < (size_t)ranks.count; rank++)
        if (rank_set_has(&set, rank))
            ARENA_APPEND(&plan->arena, plan->ranks, plan->rank_count)->rank = rank;
    return plan;
}

static int compare_rank_plans(const void *rank, const void *rank_plan)
{
    return (int)*(const uint32_t *)rank - (int)((const struct rank_plan *)rank_plan)->rank;
}

ptrdiff_t plan_position(const struct plan *plan, uint32_t rank)
{
    const struct rank_plan *found = plan->rank_count ? bsearch(&rank, plan->ranks, plan->rank_count,
                                                               sizeof *found, compare_rank_plans)
                                                     : NULL;
    return found ? found - plan->ranks : -1;
}
