#include "daemon/server/planners.h"

#include <malloc.h>
#include <stdlib.h>

enum {
    /* Plannings that follow each other sooner than this reuse each other's memory. */
    TRIM_AFTER_MS = 1000
};

struct assignment {
    uv_work_t request; /* first, so that libuv's pointer leads here */
    struct planners *planners;
    struct planning *planning;
};

/* malloc() has a heap for each thread, and each would stay as large as its largest planning. */
static void trim(uv_work_t *request)
{
    (void)request;
    malloc_trim(0);
}

static void end_trim(uv_work_t *request, int status)
{
    (void)status;
    free(request);
}

static void start_trim(uv_timer_t *timer)
{
    uv_queue_work(timer->loop, heap_allocate(1, sizeof(uv_work_t)), trim, end_trim);
}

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
    if (--planners->busy == 0)
        uv_timer_start(&planners->idle, start_trim, TRIM_AFTER_MS, 0);
    planners->done(planners->idle.loop, planning);
}

void planners_init(struct planners *planners, uv_loop_t *loop,
                   void (*done)(uv_loop_t *loop, struct planning *planning))
{
    *planners = (struct planners){.done = done};
    uv_timer_init(loop, &planners->idle);
}

void planners_start(struct planners *planners, struct planning *planning)
{
    struct assignment *assignment = heap_allocate(1, sizeof *assignment);
    *assignment = (struct assignment){.planners = planners, .planning = planning};
    planners->busy++;
    uv_timer_stop(&planners->idle);
    uv_queue_work(planners->idle.loop, &assignment->request, plan, report);
}
