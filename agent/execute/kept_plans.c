#include "agent/execute/kept_plans.h"

static void keep_only(struct kept_plans *kept, size_t count)
{
    while (kept->count > count) {
        struct plan *plan = kept->plans[--kept->count];
        kept->prepared_steps -= plan->is_whole ? plan->message->n_steps : 0;
        plan_destroy(plan);
    }
}

struct plan *kept_plans_find(struct kept_plans *kept, const Wire__Run *request, struct error *error)
{
    size_t number = request->plan_number;
    bool carried = request->plan.len > 0;
    if (number > kept->count + carried || number > MAX_KEPT_PLANS) {
        error_set(error, ERROR_PROTOCOL, "plan %zu is named, but %zu are kept", number,
                  kept->count);
        return NULL;
    }
    if (number && !carried)
        return kept->plans[number - 1];
    struct plan *plan = plan_create(request, error);
    if (!plan || !plan->is_kept)
        return plan;
    keep_only(kept, number - 1);
    plan->is_whole = kept->prepared_steps + plan->message->n_steps <= MAX_PREPARED_STEPS;
    kept->prepared_steps += plan->is_whole ? plan->message->n_steps : 0;
    return kept->plans[kept->count++] = plan;
}

void kept_plans_clear(struct kept_plans *kept)
{
    keep_only(kept, 0);
}
