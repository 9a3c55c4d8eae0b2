#include "tests/simulation/model/planners.h"

#include "tests/simulation/checks/inside.h"
#include "tests/simulation/model/world.h"

void planners_start(void *context, struct planning *planning)
{
    (void)context;
    int thread = 0;
    while (thread < MAX_PLANNINGS && model.planners.threads[thread].planning)
        thread++;
    RULE(planning_has_a_thread, thread < MAX_PLANNINGS,
         "the daemon has started more plannings than it has threads");
    model.planners.threads[thread] = (struct planner){planning};
    struct ticket *ticket = inside_ticket_of_planning(planning);
    if (ticket)
        ticket->met |= 1U << CAUSE_SLOW_PLANNING;
}

void planners_set_patience(size_t patience)
{
    model.cluster->options.patience = patience;
}

bool planner_step(int thread)
{
    struct planner *planner = &model.planners.threads[thread];
    struct planning *planning = planner->planning;
    if (!planning || model.planners.stalled)
        return false;
    if (!planner->is_done) {
        cluster_plan(planning);
        return planner->is_done = true;
    }
    trace("thread %d hands a planning back", thread);
    planner->planning = NULL;
    cluster_planned(model.cluster, model.now, planning);
    world_end_event();
    return true;
}

bool planners_step(void)
{
    for (int thread = 0; thread < MAX_PLANNINGS; thread++)
        if (planner_step(thread))
            return true;
    return false;
}
