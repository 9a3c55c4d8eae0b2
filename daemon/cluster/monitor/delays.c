#include "daemon/cluster/monitor/delays.h"

/* These bounds are far above real times, and far from overflow. */
#define MAX_RUN_NANOSECONDS (1LL << 56)
#define MAX_DATE_NANOSECONDS (1LL << 62)

struct visit {
    size_t position; /* among the plan's ranks */
    int node;
    int64_t arrived, stayed;
};

struct meeting {
    struct visit waiter;
    size_t latest;
    int64_t delay;
};

struct visitor {
    struct visit *visits; /* the first launch of each collective stage, and then the end */
    size_t *stages;
    size_t count;
};

static bool report_is_timed(const Wire__Done *done, size_t step_count)
{
    int64_t total = done->finish_nanoseconds;
    bool possible = done->n_step_nanoseconds == step_count && done->started >= 0 &&
                    done->started <= MAX_DATE_NANOSECONDS && total >= 0;
    for (size_t i = 0; possible && i < step_count; i++)
        possible = done->step_nanoseconds[i] >= 0 &&
                   !__builtin_add_overflow(total, done->step_nanoseconds[i], &total);
    return possible && total <= MAX_RUN_NANOSECONDS;
}

bool run_is_timed(const struct run *run)
{
    const struct plan *plan = run->recipe->plan;
    for (size_t r = 0; r < plan->rank_count; r++)
        if (!report_is_timed(run->reports[r], plan->ranks[r].step_count))
            return false;
    return plan->rank_count > 0;
}

bool run_times_are_exact(const struct cluster *cluster, const struct run *run)
{
    const struct plan *plan = run->recipe->plan;
    bool on_gpus = false;
    for (size_t r = 0; r < plan->rank_count; r++)
        on_gpus |= cluster->rank_facts[plan->ranks[r].rank].is_gpu;
    return !on_gpus || run->job->request->trace;
}

/* `seen` has, for each stage, one more than the last position that visited it. */
static struct visitor follow_rank(struct cluster *cluster, const struct run *run, size_t position,
                                  size_t *seen)
{
    const struct plan *plan = run->recipe->plan;
    const struct rank_plan *rank = &plan->ranks[position];
    const Wire__Done *done = run->reports[position];
    struct visitor visitor = {0};
    struct visit visit = {position, cluster->rank_facts[rank->rank].node, done->started};
    int64_t last_parted = done->started;
    for (size_t step = 0; step <= rank->step_count; step++) {
        bool is_end = step == rank->step_count;
        size_t stage = is_end ? plan->stage_count : rank->stage_of[step];
        bool meets = is_end || plan->stages[stage].launches > 0;
        visit.arrived += is_end ? done->finish_nanoseconds : 0;
        /* At the end a rank waits until the job is over. So the longer its last stretch of steps
         * took, the shorter it stays. */
        visit.stayed = is_end ? MAX_RUN_NANOSECONDS - (visit.arrived - last_parted)
                              : done->step_nanoseconds[step];
        if (meets && seen[stage] <= position) {
            size_t count = visitor.count;
            *ARENA_APPEND(cluster->arena, visitor.stages, count) = stage;
            *ARENA_APPEND(cluster->arena, visitor.visits, visitor.count) = visit;
            seen[stage] = position + 1;
        }
        visit.arrived += visit.stayed;
        last_parted = meets ? visit.arrived : last_parted;
    }
    return visitor;
}

static void offer_waiter(struct meeting *meeting, const struct visit *visit, bool is_end)
{
    if (meeting->waiter.stayed == 0 || (is_end ? visit->arrived < meeting->waiter.arrived
                                               : visit->stayed > meeting->waiter.stayed))
        meeting->waiter = *visit;
}

static void offer_latest(struct meeting *meeting, const struct visit *visit)
{
    const struct visit *waiter = &meeting->waiter;
    int64_t confirmed = waiter->stayed - (visit->node == waiter->node ? 0 : visit->stayed);
    int64_t delay = min64(visit->arrived - waiter->arrived, confirmed);
    if (delay > meeting->delay) {
        meeting->delay = delay;
        meeting->latest = visit->position;
    }
}

void delays_record(struct cluster *cluster, struct job *job, const struct run *run)
{
    const struct plan *plan = run->recipe->plan;
    if (plan->rank_count < 2 || (plan->launches > 0 && !run_times_are_exact(cluster, run)))
        return;
    size_t *seen = ARENA_ARRAY(cluster->arena, size_t, plan->stage_count + 1);
    struct meeting *meetings = ARENA_ARRAY(cluster->arena, struct meeting, plan->stage_count + 1);
    struct visitor *visitors = ARENA_ARRAY(cluster->arena, struct visitor, plan->rank_count);
    for (size_t r = 0; r < plan->rank_count; r++) {
        const struct visitor *visitor = &visitors[r];
        visitors[r] = follow_rank(cluster, run, r, seen);
        for (size_t i = 0; i < visitor->count; i++)
            offer_waiter(&meetings[visitor->stages[i]], &visitor->visits[i],
                         visitor->stages[i] == plan->stage_count);
    }
    for (size_t r = 0; r < plan->rank_count; r++)
        for (size_t i = 0; i < visitors[r].count; i++)
            offer_latest(&meetings[visitors[r].stages[i]], &visitors[r].visits[i]);

    int64_t *delays = ARENA_ARRAY(cluster->arena, int64_t, plan->rank_count);
    for (size_t stage = 0; stage <= plan->stage_count; stage++) {
        int64_t *delay = &delays[meetings[stage].latest];
        *delay = min64(*delay + meetings[stage].delay, MAX_RUN_NANOSECONDS);
    }
    for (size_t r = 0; r < plan->rank_count; r++) {
        cluster->ranks[plan->ranks[r].rank]->counters.delay_seconds += (double)delays[r] / 1e9;
        if (delays[r] > job->record.delay_nanoseconds) {
            job->record.delay_nanoseconds = delays[r];
            job->record.slowest_rank = plan->ranks[r].rank;
        }
    }
}
