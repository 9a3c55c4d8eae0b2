#include "daemon/server/planners.h"

#include <stdlib.h>

struct assignment {
    uv_work_t request; /* first, so that libuv's pointer leads here */
    struct planners *planners;
    struct planning *planning;
};

static void plan(uv_work_t *request)
{
    cluster_plan(((struct assignment *)request)->planning);
}

static void report(uv_work_t *request, int status)
{
    (void)status;
    struct planners *planners = ((struct assignment *)request)->planners;
    struct planning *planning = ((struct assignment *)request)->planning;
    free(request);
    planners->busy--;
    planners->done(planners->loop, planning);
}

void planners_start(struct planners *planners, struct planning *planning)
{
    struct assignment *assignment = heap_allocate(1, sizeof *assignment);
    *assignment = (struct assignment){.planners = planners, .planning = planning};
    planners->busy++;
    uv_queue_work(planners->loop, &assignment->request, plan, report);
}
