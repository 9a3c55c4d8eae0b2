/* A formula may write a result over a source that it reads element for element, and last of all.
 * An output may also take the memory of a donated value that no later step reads. */
#include "daemon/planner/draft.h"
#include "daemon/planner/optimize.h"

static bool may_overwrite(const struct optimizer *optimizer, const struct step *step, int target,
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
            !may_overwrite(optimizer, step, target, source->buffer))
            continue;
        record->successor = final_buffer(optimizer, result) + 1;
        return;
    }
}

static bool may_inherit(const struct optimizer *optimizer, uint32_t heir, uint32_t donor)
{
    const struct buffer_record *records = optimizer->rank->buffers;
    int last_use = optimizer->usages[donor].last_use;
    int first_write = optimizer->usages[heir].first_write;
    if (records[heir].message->kind != WIRE__BUFFER__KIND__OUTPUT ||
        records[heir].message->bytes != records[donor].message->bytes || first_write < 0)
        return false;
    if (last_use != first_write)
        return last_use < first_write;
    const struct step *step = optimizer->rank->steps[first_write];
    int target = 0;
    while (step_targets(step)[target].buffer != heir)
        target++;
    return may_overwrite(optimizer, step, target, donor);
}

static void take_donations(struct optimizer *optimizer)
{
    struct rank_builder *rank = optimizer->rank;
    struct plan *plan = optimizer->builder->plan;
    /* 1 + the buffer of each output, or 0. */
    uint32_t *outputs = ARENA_ARRAY(optimizer->arena, uint32_t, plan->output_count);
    for (uint32_t i = 0; i < rank->buffer_count; i++)
        if (rank->buffers[i].message->kind == WIRE__BUFFER__KIND__OUTPUT)
            outputs[rank->buffers[i].message->index] = i + 1;
    for (uint32_t i = 0; i < rank->buffer_count; i++) {
        const Wire__Buffer *donor = rank->buffers[i].message;
        if (donor->kind != WIRE__BUFFER__KIND__VALUE)
            continue;
        struct reference output = optimizer->builder->heirs[donor->index];
        uint32_t heir = output.kind == REFERENCE_OUTPUT ? outputs[output.index] : 0;
        if (!heir || !may_inherit(optimizer, heir - 1, i))
            continue;
        rank->buffers[i].successor = heir;
        rank->buffers[heir - 1].message->kind = WIRE__BUFFER__KIND__DONATED;
        rank->buffers[heir - 1].message->donor = donor->index;
        plan->lookups[donor->index].donation = DONATION_TAKEN;
        plan->overwrites = true;
    }
}

/* From the last step to the first, so that a result's own successor is known. */
void steps_reuse_buffers(struct optimizer *optimizer)
{
    if (optimizer->builder->heirs)
        take_donations(optimizer);
    for (int position = (int)optimizer->rank->step_count - 1; position >= 0; position--) {
        const struct step *step = optimizer->rank->steps[position];
        for (int t = 0; step->action == WIRE__STEP__ACTION_FORMULA && t < step->target_count; t++)
            if (buffer_of(optimizer, &step_targets(step)[t])->kind != WIRE__BUFFER__KIND__DONATED)
                overwrite_source(optimizer, position, t);
    }
}
