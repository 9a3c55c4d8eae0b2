#include "daemon/planner/cost/rates.h"

#include <stdlib.h>

enum {
    REPEATS = 5
};

/* Each probe is numbered as the line of the program that measures it. */
enum probe {
    PROBE_GEMM = 2,
    PROBE_MEMORY,
    PROBE_LINK,
    PROBE_LATENCY,
};

/* The product is of x[rows, depth] and w[columns, depth]. The other probes use w's size. */
struct sizes {
    int rows, depth, columns;
};

static struct sizes sizes_for(const struct group *group)
{
    return group->on_gpus ? (struct sizes){2048, 4096, 4096} : (struct sizes){64, 512, 2048};
}

const char *rates_program(struct arena *arena, const struct group *group)
{
    static const char *const statements[] = {"linear(x, w)", "w + w", "all_reduce(p)",
                                             "all_reduce(q)"};
    const struct sizes sizes = sizes_for(group);
    const char *text = arena_format(
        arena,
        "x = rand([%d, %d], placement=replicate); w = rand([%d, %d], placement=replicate); "
        "p = reshard(w, partial(sum)); q = ones([1], placement=partial(sum)); barrier()",
        sizes.rows, sizes.depth, sizes.columns, sizes.depth);
    for (size_t i = 0; i < COUNT_OF(statements); i++)
        for (int repeat = 0; repeat < REPEATS; repeat++)
            text = arena_format(arena, "%s%s%s", text, repeat ? "; " : "\n", statements[i]);
    return text;
}

/* Gives the slowest rank's median time, or 0 if the probe has no steps, as on a group of one. */
static double probe_seconds(const struct plan *plan, Wire__Done *const *profiles, enum probe probe)
{
    int64_t slowest = 0;
    for (size_t r = 0; r < plan->rank_count; r++) {
        const struct rank_plan *rank = &plan->ranks[r];
        int64_t times[REPEATS] = {0};
        size_t count = 0;
        for (size_t s = 0; s < rank->step_count && s < profiles[r]->n_step_nanoseconds; s++)
            if (plan->stages[rank->stage_of[s]].line == (int)probe && count < REPEATS)
                times[count++] = profiles[r]->step_nanoseconds[s];
        qsort(times, count, sizeof *times, compare64);
        slowest = max64(slowest, times[count / 2]);
    }
    return (double)slowest * 1e-9;
}

void rates_assume(const struct group *group, Wire__Rates *rates)
{
    wire__rates__init(rates);
    rates->flops = group->on_gpus ? 2e13 : 5e10;
    rates->memory_bytes_per_second = group->on_gpus ? 1e12 : 1e10;
    rates->link_bytes_per_second = group->on_gpus ? 2e10 : 3e9;
    rates->link_latency_seconds = 2e-5;
}

void rates_from_profile(const struct plan *plan, Wire__Done *const *profiles, Wire__Rates *rates)
{
    const struct sizes sizes = sizes_for(plan->group);
    double bytes = 4.0 * sizes.columns * sizes.depth;
    double members = plan->group->members.count;
    double gemm = probe_seconds(plan, profiles, PROBE_GEMM);
    double memory = probe_seconds(plan, profiles, PROBE_MEMORY);
    double link = probe_seconds(plan, profiles, PROBE_LINK);
    rates_assume(plan->group, rates);
    rates->measured = gemm > 0 && memory > 0;
    if (rates->measured) {
        rates->flops = 2.0 * sizes.rows * sizes.depth * sizes.columns / gemm;
        rates->memory_bytes_per_second = 2 * bytes / memory;
    }
    if (link > 0) {
        rates->link_bytes_per_second = 2 * (members - 1) / members * bytes / link;
        rates->link_latency_seconds = probe_seconds(plan, profiles, PROBE_LATENCY);
    }
}
