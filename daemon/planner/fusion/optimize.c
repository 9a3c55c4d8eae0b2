/* The order of the passes, and what they know of buffers. */
#include "daemon/planner/fusion/optimize.h"

bool part_is_private(const struct optimizer *optimizer, const struct part *part)
{
    return buffer_of(optimizer, part)->kind == WIRE__BUFFER__KIND__TEMPORARY &&
           !optimizer->rank->buffers[part->buffer].is_wanted;
}

bool target_is_whole(const struct optimizer *optimizer, const struct part *target)
{
    return optimizer->usages[target->buffer].writers == 1 && view_is_dense(&target->view) &&
           view_bytes(&target->view) == buffer_of(optimizer, target)->bytes;
}

bool step_may_wait(const struct optimizer *optimizer, int position)
{
    const struct step *step = optimizer->rank->steps[position];
    for (int i = 0; i < step->source_count; i++)
        if (optimizer->usages[step->parts[i].buffer].last_write >= position)
            return false;
    return true;
}

int64_t step_prolonged_bytes(const struct optimizer *optimizer, const struct step *step, int later)
{
    int64_t bytes = 0;
    for (int i = 0; i < step->source_count; i++) {
        const struct part *source = &step->parts[i];
        bool counts = buffer_of(optimizer, source)->kind == WIRE__BUFFER__KIND__TEMPORARY &&
                      optimizer->usages[source->buffer].last_use < later;
        for (int earlier = 0; earlier < i; earlier++)
            counts &= step->parts[earlier].buffer != source->buffer;
        bytes += counts ? buffer_of(optimizer, source)->bytes : 0;
    }
    return bytes;
}

static bool is_needed(const struct optimizer *optimizer, const struct step *step)
{
    bool needed = step->target_count == 0 || step->action == WIRE__STEP__ACTION_COMMUNICATE ||
                  step->action == WIRE__STEP__ACTION_READ;
    for (int i = 0; i < step->target_count && !needed; i++) {
        const struct part *target = &step_targets(step)[i];
        needed = !part_is_private(optimizer, target) || optimizer->usages[target->buffer].readers;
    }
    return needed;
}

/* Drops the steps whose results nothing reads, closes the gaps, and finds every buffer's usage. */
static void survey(struct optimizer *optimizer)
{
    struct rank_builder *rank = optimizer->rank;
    struct usage *usages = optimizer->usages;
    for (size_t i = 0; i < rank->buffer_count; i++)
        usages[i] = (struct usage){0, 0, -1, -1, -1};
    for (size_t position = rank->step_count; position-- > 0;) {
        const struct step *step = rank->steps[position];
        if (!step || !is_needed(optimizer, step)) {
            rank->steps[position] = NULL;
            continue;
        }
        for (int i = 0; i < step->source_count; i++)
            usages[step->parts[i].buffer].readers++;
    }
    int count = 0;
    for (size_t position = 0; position < rank->step_count; position++) {
        struct step *step = rank->steps[position];
        if (!step)
            continue;
        for (int i = 0; i < step_part_count(step); i++) {
            struct usage *usage = &usages[step->parts[i].buffer];
            usage->last_use = count;
            if (i < step->source_count)
                continue;
            usage->last_write = count;
            if (usage->writers++ == 0)
                usage->first_write = count;
        }
        rank->steps[count++] = step;
    }
    rank->step_count = count;
}

void steps_optimize(struct arena *scratch, struct builder *builder, uint32_t number)
{
    static void (*const passes[])(struct optimizer *) = {
        steps_inline,         steps_merge,         steps_place_results, steps_pair_products,
        steps_take_donations, steps_reuse_buffers, steps_tile_products};
    struct rank_builder *rank = builder->ranks[number];
    struct optimizer optimizer = {scratch, builder, rank, builder->world->ranks[number].is_gpu,
                                  ARENA_ARRAY(scratch, struct usage, rank->buffer_count)};
    for (size_t i = 0; i < COUNT_OF(passes); i++) {
        survey(&optimizer);
        passes[i](&optimizer);
    }
}
