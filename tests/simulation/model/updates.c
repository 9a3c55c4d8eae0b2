#include "tests/simulation/model/updates.h"

/* Returns the buffer's shard if it is an output of the deferred steps that the daemon has not
 * freed, or else NULL. */
static struct shard_copy *promised(const struct agent *agent, const struct execution *update,
                                   const Wire__Buffer *buffer)
{
    return buffer->deferred && buffer_outlives_run(buffer)
               ? agent_value(agent, update->run->writes[buffer->index])
               : NULL;
}

static bool has_donor(const struct agent *agent, const struct execution *update,
                      const Wire__Buffer *buffer)
{
    return buffer->kind == WIRE__BUFFER__KIND__DONATED &&
           agent_value(agent, update->run->reads[buffer->donor]);
}

static void finish(struct agent *agent)
{
    struct execution *execution = &agent->execution;
    *execution = agent->update;
    agent->update = (struct execution){0};
    const Wire__Plan *plan = execution->plan;
    for (size_t i = 0; i < plan->n_buffers; i++)
        if (has_donor(agent, execution, plan->buffers[i]) && execution->buffers[i])
            execution->buffers[i] =
                arena_copy(&model.arena, execution->buffers[i], plan->buffers[i]->bytes);
    for (; execution->step < plan->n_steps; execution->step++) {
        const Wire__Step *step = plan->steps[execution->step];
        RULE(deferred_steps_need_no_peer,
             step->action_case != WIRE__STEP__ACTION_COMMUNICATE &&
                 step->action_case != WIRE__STEP__ACTION_EMIT,
             "%s is to defer a step that others wait for", agent->name);
        execution_step(agent, step);
    }
    for (size_t i = 0; i < plan->n_buffers; i++) {
        struct shard_copy *value = promised(agent, execution, plan->buffers[i]);
        if (value) {
            value->data = execution->buffers[i];
            value->is_promised = false;
        }
    }
    execution_end(execution);
}

void update_settle(struct agent *agent, bool is_needed)
{
    const struct execution *update = &agent->update;
    bool holds_an_output = false;
    bool holds_a_donor = false;
    for (size_t i = 0; update->run && i < update->plan->n_buffers; i++) {
        holds_an_output |= promised(agent, update, update->plan->buffers[i]) != NULL;
        holds_a_donor |= has_donor(agent, update, update->plan->buffers[i]);
    }
    if (!holds_an_output)
        execution_end(&agent->update);
    else if (is_needed || !holds_a_donor)
        finish(agent);
}
