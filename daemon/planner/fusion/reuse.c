/* A formula may write a result over a source that it reads element for element, and last of all. */
#include "daemon/planner/fusion/draft.h"
#include "daemon/planner/fusion/optimize.h"

bool step_may_overwrite(const struct optimizer *optimizer, const struct step *step, int target,
                        uint32_t buffer)
{
    const struct part *result = &step_targets(step)[target];
    if (step->action != WIRE__STEP__ACTION_FORMULA ||
        step->outlets[target].reduction != REDUCTION_NONE || !target_is_whole(optimizer, result))
        return false;
    for (int i = 0; i < step->source_count; i++)
        if (step->parts[i].buffer == buffer && !views_equal(&step->parts[i].view, &result->view))
            return false;
    return true;
}

static void overwrite_source(struct optimizer *optimizer, int position, int target)
{
    const struct step *step = optimizer->rank->steps[position];
    const struct part *result = &step_targets(step)[target];
    for (const struct part *source = step->parts; source < step_targets(step); source++) {
        struct buffer_record *record = &optimizer->rank->buffers[source->buffer];
        const struct usage *usage = &optimizer->usages[source->buffer];
        if (record->message->kind != WIRE__BUFFER__KIND__TEMPORARY || record->successor ||
            usage->last_use != position || usage->last_write == position ||
            record->message->bytes != buffer_of(optimizer, result)->bytes ||
            !step_may_overwrite(optimizer, step, target, source->buffer))
            continue;
        record->successor = final_buffer(optimizer, result) + 1;
        return;
    }
}

/* From the last step to the first, so that a result's own successor is known. */
void steps_reuse_buffers(struct optimizer *optimizer)
{
    for (int position = (int)optimizer->rank->step_count - 1; position >= 0; position--) {
        const struct step *step = optimizer->rank->steps[position];
        for (int t = 0; step->action == WIRE__STEP__ACTION_FORMULA && t < step->target_count; t++)
            if (buffer_of(optimizer, &step_targets(step)[t])->kind != WIRE__BUFFER__KIND__DONATED)
                overwrite_source(optimizer, position, t);
    }
}
