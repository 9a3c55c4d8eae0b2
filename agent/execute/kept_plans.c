#include "agent/execute/kept_plans.h"

static void keep_only(struct plans *plans, size_t count)
{
    while (plans->count > count)
        arena_free(&plans->kept[--plans->count].arena);
}

const Wire__Plan *plans_get(struct plans *plans, const Wire__Run *request, struct arena *arena,
                            struct error *error)
{
    size_t number = request->plan_number;
    bool carried = request->plan.len > 0;
    if (number > plans->count + carried || number > MAX_KEPT_PLANS) {
        error_set(error, ERROR_PROTOCOL, "plan %zu is named, but %zu are kept", number,
                  plans->count);
        return NULL;
    }
    if (number && !carried)
        return plans->kept[number - 1].plan;
    if (number) {
        keep_only(plans, number - 1);
        arena = &plans->kept[plans->count++].arena;
    }
    const Wire__Plan *plan =
        wire_unpack(arena, &wire__plan__descriptor, request->plan.data, request->plan.len);
    if (!plan)
        error_set(error, ERROR_PROTOCOL, "the plan is malformed");
    if (number) {
        plans->kept[number - 1].plan = plan;
        keep_only(plans, plan ? number : number - 1);
    }
    return plan;
}

void plans_clear(struct plans *plans)
{
    keep_only(plans, 0);
}
