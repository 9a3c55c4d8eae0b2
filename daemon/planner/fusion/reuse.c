/* A formula may write a result over a source that it reads element for element, if no later step
 * reads that source. */
#include "daemon/planner/fusion/draft.h"
#include "daemon/planner/fusion/rewrites.h"

bool step_may_overwrite(const struct fuser *fuser, const struct step *step, int target,
                        uint32_t buffer)
{
    const struct part *result = &step_targets(step)[target];
    if (step->action != WIRE__STEP__ACTION_FORMULA ||
        step->outlets[target].reduction != REDUCTION_NONE || !target_is_whole(fuser, result))
        return false;
    for (int i = 0; i < step->source_count; i++)
        if (step->parts[i].buffer == buffer && !views_equal(&step->parts[i].view, &result->view))
            return false;
    return true;
}

static void overwrite_source(struct fuser *fuser, int position, int target)
{
    const struct step *step = fuser->rank->steps[position];
    const struct part *result = &step_targets(step)[target];
    for (const struct part *source = step->parts; source < step_targets(step); source++) {
        struct buffer_record *record = &fuser->rank->buffers[source->buffer];
        const struct usage *usage = &fuser->usages[source->buffer];
        if (record->message->kind != WIRE__BUFFER__KIND__TEMPORARY || record->successor ||
            usage->last_use != position || usage->last_write == position ||
            record->message->bytes != buffer_of(fuser, result)->bytes ||
            !step_may_overwrite(fuser, step, target, source->buffer))
            continue;
        record->successor = final_buffer(fuser, result) + 1;
        return;
    }
}

/* Steps are visited from the last to the first, so that a result's own successor is known. */
void steps_reuse_buffers(struct fuser *fuser)
{
    for (int position = (int)fuser->rank->step_count - 1; position >= 0; position--) {
        const struct step *step = fuser->rank->steps[position];
        for (int t = 0; step->action == WIRE__STEP__ACTION_FORMULA && t < step->target_count; t++)
            if (buffer_of(fuser, &step_targets(step)[t])->kind != WIRE__BUFFER__KIND__DONATED)
                overwrite_source(fuser, position, t);
    }
}
