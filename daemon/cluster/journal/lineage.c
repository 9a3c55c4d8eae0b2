#include "daemon/cluster/journal/lineage.h"

static struct revision *end_of(const struct lineage *lineage, uint64_t epoch)
{
    for (size_t i = lineage->count; i-- > 0;)
        if (lineage->ends[i].epoch == epoch)
            return &lineage->ends[i];
    return NULL;
}

void lineage_add(struct lineage *lineage, struct revision revision)
{
    struct revision *end = end_of(lineage, revision.epoch);
    *(end ? end : ARENA_APPEND(&lineage->arena, lineage->ends, lineage->count)) = revision;
    if (revision.number > lineage->latest.number) {
        lineage->latest = revision;
        lineage->last_number = revision.number;
    }
}

bool lineage_includes(const struct lineage *lineage, struct revision revision)
{
    const struct revision *end = end_of(lineage, revision.epoch);
    return revision.number == 0 || (end && end->number >= revision.number);
}

uint64_t lineage_begin(struct lineage *lineage)
{
    lineage->is_being_written = true;
    return ++lineage->last_number;
}

bool lineage_advance(struct lineage *lineage, uint64_t epoch)
{
    if (!lineage->is_being_written)
        return false;
    lineage->is_being_written = false;
    lineage->previous_number = lineage->latest.number;
    lineage_add(lineage, (struct revision){epoch, lineage->last_number});
    return true;
}
