#include "agent/execute/update.h"

#include "agent/data/memory.h"

enum verdict update_verdict(const struct run *update)
{
    const Wire__Plan *plan = update->plan->message;
    const struct memory *memory = update->agent->memory;
    bool holds_output = false, holds_donor = false;
    for (size_t i = 0; i < plan->n_buffers && !(holds_output && holds_donor); i++) {
        const Wire__Buffer *buffer = plan->buffers[i];
        if (!holds_output && buffer->deferred && buffer_outlives_run(buffer))
            holds_output = memory_holds(memory, update->request->writes[buffer->index]);
        if (!holds_donor && buffer->kind == WIRE__BUFFER__KIND__DONATED)
            holds_donor = memory_holds(memory, update->request->reads[buffer->donor]);
    }
    return !holds_output ? VERDICT_UNDONE : holds_donor ? VERDICT_AWAITED : VERDICT_COMMITTED;
}
