/* Plans the reading of stored tensors by a client. */
#include <inttypes.h>

#include "daemon/planner/fusion/finish.h"
#include "daemon/planner/planner.h"
#include "daemon/planner/traffic/reshard.h"
#include "daemon/planner/traffic/results.h"

struct plan *plan_get(const struct world *world, const char *const *names, size_t count,
                      int64_t member, struct error *error)
{
    struct builder *builder = builder_create(world, error);
    struct planner *planner = builder->planner;
    struct exchange exchange = {.builder = builder};
    struct placed **tensors = ARENA_ARRAY(builder->arena, struct placed *, count);
    builder_begin(builder, "get", 0);
    for (size_t i = 0; i < count && planner_spend(planner, 0); i++) {
        struct reference lookup;
        const struct layout *layout = planner_look_up(planner, names[i], SCOPE_VISIBLE, &lookup);
        if (member >= layout->placement->size)
            (void)planner_fail(planner, ERROR_INVALID,
                               "\"%s\" has no member %" PRId64 "; its members are 0 to %d",
                               names[i], member, layout->placement->size - 1);
        planner->plan->group = layout->group;
        tensors[i] = placed_of_value(builder, layout, lookup);
        if (member < 0 && layout->placement->partial) {
            const struct layout reduced = layout_for_client(planner, layout);
            const struct placed *partial = tensors[i];
            tensors[i] = reshard_target(planner, partial, &reduced);
            reshard_into(&exchange, tensors[i], partial);
        }
    }
    exchange_run(&exchange);
    emit_results(builder, tensors, names, count, (int)member);
    return builder_finish(builder, true);
}
