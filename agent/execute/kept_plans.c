#include "agent/execute/kept_plans.h"

static void keep_only(struct kept_plans *kept, size_t count)
{
    while (kept->count > count) {
        struct kept_plan *entry = &kept->entries[--kept->count];
        if (entry->plan && entry->plan->is_whole)
            kept->prepared_steps -= entry->plan->message->n_steps;
        arena_free(&entry->arena);
    }
}

struct plan *kept_plans_find(struct kept_plans *kept, const Wire__Run *request, struct arena *arena,
                             struct error *error)
{
    size_t number = request->plan_number;
    bool carried = request->plan.len > 0;
    if (number > kept->count + carried || number > MAX_KEPT_PLANS) {
        error_set(error, ERROR_PROTOCOL, "plan %zu is named, but %zu are kept", number,
                  kept->count);
        return NULL;
    }
    if (number == 0)
        return plan_create(arena, &kept->scratch, request, error);
    struct kept_plan *entry = &kept->entries[number - 1];
    if (!carried)
        return entry->plan;
    keep_only(kept, number - 1);
    kept->count++;
    struct plan *plan = entry->plan = plan_create(&entry->arena, &kept->scratch, request, error);
    if (!plan) {
        keep_only(kept, number - 1);
    } else if (kept->prepared_steps + plan->message->n_steps <= MAX_PREPARED_STEPS) {
        kept->prepared_steps += plan->message->n_steps;
        plan_make_whole(plan, &entry->arena);
    }
    return plan;
}

void kept_plans_clear(struct kept_plans *kept)
{
    keep_only(kept, 0);
    arena_free(&kept->scratch);
}
