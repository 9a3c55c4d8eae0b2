#include "agent/cuda/elements/ranking.h"

#include "agent/cuda/device/pool.h"

enum {
    /* A thread sifts this many elements for each that it keeps. */
    SIFT_RATIO = 32
};

static int64_t sifted_count(int64_t count, int64_t length)
{
    return divide_up(count, SIFT_RATIO * length) * length;
}

static struct lists first_lists(const struct lines *lines, int64_t wanted)
{
    const struct shape *shape = &lines->view.shape;
    int64_t count = shape->extent[shape->dims - 1];
    return (struct lists){
        .lines = shape_volume(shape) / count,
        .count = wanted <= SIFTED ? sifted_count(count, wanted) : divide_up(count, SIFTED) * SIFTED,
        .length = min64(wanted, SIFTED),
    };
}

/* Stages write to the two halves of the scratch memory in turn, and none writes more than the first
 * stage. */
static int64_t scratch_bytes(const struct lists *first)
{
    return 2 * first->lines * first->count * (int64_t)sizeof(struct entry);
}

bool ranking_fits(const struct lines *lines, int64_t wanted)
{
    struct lists first = first_lists(lines, wanted);
    return scratch_bytes(&first) <= STAGE_BYTES;
}

static struct lists next_lists(struct lists lists, int64_t wanted)
{
    if (wanted <= SIFTED) {
        lists.count = sifted_count(lists.count, wanted);
        return lists;
    }
    int64_t pair = 2 * lists.length;
    lists.length = min64(pair, wanted);
    lists.count = lists.count / pair * lists.length + min64(lists.count % pair, lists.length);
    return lists;
}

bool ranking_run(struct device *device, const struct lines *lines, int64_t wanted,
                 struct lists *result, struct error *error)
{
    struct lists lists = first_lists(lines, wanted);
    struct buffer *scratch = pool_scratch(device, scratch_bytes(&lists), error);
    if (!scratch)
        return false;
    lists.entries = (struct entry *)scratch->data;
    struct entry *spare = lists.entries + lists.lines * lists.count;
    bool ok = kernel_sift(device, lines, &(struct lists){0}, &lists, error);
    while (ok && lists.count > lists.length) {
        struct lists next = next_lists(lists, wanted);
        next.entries = spare;
        ok = wanted <= SIFTED ? kernel_sift(device, lines, &lists, &next, error)
                              : kernel_merge(device, &lists, &next, error);
        spare = lists.entries;
        lists = next;
    }
    *result = lists;
    return ok;
}
