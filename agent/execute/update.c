#include "agent/execute/update.h"

#include "agent/data/memory.h"

static bool holds_an_output(const struct run *run)
{
    for (size_t i = 0; i < run->plan->n_buffers; i++) {
        const Wire__Buffer *buffer = run->plan->buffers[i];
        if (buffer->deferred && buffer_outlives_run(buffer) &&
            memory_holds(run->agent->memory, run->request->writes[buffer->index]))
            return true;
    }
    return false;
}

static bool holds_a_donor(const struct run *run)
{
    for (size_t i = 0; i < run->plan->n_buffers; i++) {
        const Wire__Buffer *buffer = run->plan->buffers[i];
        if (buffer->kind == WIRE__BUFFER__KIND__DONATED &&
            memory_holds(run->agent->memory, run->request->reads[buffer->donor]))
            return true;
    }
    return false;
}

void update_drop(struct update *update, bool device_is_spoiled)
{
    if (update->run)
        (device_is_spoiled ? run_abandon : run_destroy)(update->run);
    update->run = NULL;
    arena_free(&update->arena);
}

bool update_settle(struct update *update, struct mailbox *mailbox, bool is_needed,
                   struct error *error)
{
    if (update->run && holds_an_output(update->run)) {
        if (!is_needed && holds_a_donor(update->run))
            return true;
        mailbox_hold_aborts(mailbox, true);
        bool finished = run_finish(update->run, error);
        mailbox_hold_aborts(mailbox, false);
        if (!finished)
            return fail_within(error, "an earlier job's update of donated tensors is waiting");
    }
    update_drop(update, false);
    return true;
}
