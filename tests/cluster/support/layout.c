#include "tests/cluster/support/layout.h"

#include <string.h>

/* The line of members that one entry of a placement applies to: a mesh axis, or the flat group. */
struct axis {
    int members; /* of the whole group */
    int size;
    int stride;
};

static struct axis flat(const struct group *group)
{
    return (struct axis){group->size, group->size, 1};
}

static int coordinate(struct axis axis, int member)
{
    return member / axis.stride % axis.size;
}

static const char *apply_on(struct layout *layout, struct axis axis, int holder)
{
    for (int member = 0; member < axis.members; member++)
        if (coordinate(axis, member) != holder)
            layout->boxes[member].absent = true;
    return TEXT("on(%d)", holder);
}

static const char *apply_partial(struct layout *layout, struct axis axis, enum reduction reduction)
{
    for (int member = 0; member < axis.members; member++)
        layout->contribution[member] =
            layout->contribution[member] * axis.size + coordinate(axis, member);
    layout->contributions *= axis.size;
    layout->reduction = reduction;
    return TEXT("partial(%s)", reduction_name(reduction));
}

/* `sizes` and `order` may be NULL. */
static const char *apply_shard(struct layout *layout, struct axis axis, int dim,
                               const int64_t *sizes, const int64_t *order)
{
    for (int member = 0; member < axis.members; member++) {
        struct box *box = &layout->boxes[member];
        int64_t left = box->extent[dim], ceiling = (left + axis.size - 1) / axis.size;
        for (int chunk = 0; chunk < axis.size; chunk++) {
            box->extent[dim] = sizes ? sizes[chunk] : min64(ceiling, left);
            if ((order ? order[chunk] : chunk) == coordinate(axis, member))
                break;
            box->offset[dim] += box->extent[dim];
            left -= box->extent[dim];
        }
    }
    return TEXT("shard(%d%s%s)", dim, sizes ? TEXT(", sizes=%s", list_text(axis.size, sizes)) : "",
                order ? TEXT(", order=%s", list_text(axis.size, order)) : "");
}

static const char *apply_random_shard(struct layout *layout, struct axis axis, int dim)
{
    int64_t sizes[MOST_RANKS] = {0}, order[MOST_RANKS] = {0};
    int64_t left = layout->boxes[0].extent[dim];
    /* One list of sizes cannot describe the unequal chunks of an earlier axis. */
    bool explicit_sizes = random_between(0, 2) == 0;
    for (int member = 0; member < axis.members; member++)
        explicit_sizes &= layout->boxes[member].extent[dim] == left;
    random_permutation(axis.size, order);
    for (int i = 0; i < axis.size; i++) {
        sizes[order[i]] = i == axis.size - 1 ? left : random_between(0, (left + 1) / 2);
        left -= sizes[order[i]];
    }
    random_permutation(axis.size, order);
    return apply_shard(layout, axis, dim, explicit_sizes ? sizes : NULL,
                       random_between(0, 2) == 0 ? order : NULL);
}

static const char *apply_random_entry(struct layout *layout, struct axis axis, int dims)
{
    int64_t choice = random_between(0, dims ? 6 : 1);
    if (choice == 0)
        return "replicate";
    if (choice == 1)
        return apply_on(layout, axis, (int)random_between(0, axis.size - 1));
    return apply_random_shard(layout, axis, (int)random_between(0, dims - 1));
}

/* Cuts a box in two, until each member has one. */
static const char *apply_random_boxes(struct layout *layout, int members, int dims)
{
    int64_t order[MOST_RANKS] = {0};
    random_permutation(members, order);
    for (int i = 1; i < members; i++) {
        struct box *old = &layout->boxes[order[random_between(0, i - 1)]];
        struct box *new = &layout->boxes[order[i]];
        int64_t dim = random_between(0, dims - 1), cut = random_between(0, old->extent[dim]);
        *new = *old;
        old->extent[dim] = cut;
        new->offset[dim] += cut;
        new->extent[dim] -= cut;
    }
    const char *offsets = "", *sizes = "";
    for (int member = 0; member < members; member++) {
        const char *comma = member ? ", " : "";
        offsets = TEXT("%s%s%s", offsets, comma, list_text(dims, layout->boxes[member].offset));
        sizes = TEXT("%s%s%s", sizes, comma, list_text(dims, layout->boxes[member].extent));
    }
    return TEXT("boxes(offsets=[%s], sizes=[%s])", offsets, sizes);
}

static const char *apply_random_mesh(struct layout *layout, const struct group *group, int dims,
                                     enum reduction reduction)
{
    const char *text = "";
    struct axis axis = {.members = group->size, .stride = group->size};
    int64_t surely_partial = random_between(0, group->mesh.dims - 1);
    for (int i = 0; i < group->mesh.dims; i++) {
        axis.size = (int)group->mesh.extent[i];
        axis.stride /= axis.size;
        bool partial = reduction && (i == surely_partial || random_between(0, 3) == 0);
        text = TEXT("%s%s%s", text, i ? ", " : "",
                    partial ? apply_partial(layout, axis, reduction)
                            : apply_random_entry(layout, axis, dims));
    }
    return TEXT("[%s]", text);
}

struct layout layout_replicate(const struct group *group, struct shape shape)
{
    struct layout layout = {.text = "replicate", .contributions = 1};
    for (int member = 0; member < group->size; member++)
        layout.boxes[member] = box_whole(&shape);
    return layout;
}

struct layout layout_on(const struct group *group, struct shape shape, int member)
{
    struct layout layout = layout_replicate(group, shape);
    layout.text = apply_on(&layout, flat(group), member);
    return layout;
}

struct layout layout_shard(const struct group *group, struct shape shape, int dim)
{
    struct layout layout = layout_replicate(group, shape);
    layout.text = apply_shard(&layout, flat(group), dim, NULL, NULL);
    return layout;
}

struct layout layout_partial(const struct group *group, struct shape shape,
                             enum reduction reduction)
{
    struct layout layout = layout_replicate(group, shape);
    layout.text = apply_partial(&layout, flat(group), reduction);
    return layout;
}

struct layout layout_random(const struct group *group, struct shape shape, enum reduction reduction)
{
    struct layout layout = layout_replicate(group, shape);
    if (group->mesh.dims && random_between(0, 3) > 0)
        layout.text = apply_random_mesh(&layout, group, shape.dims, reduction);
    else if (reduction)
        layout.text = apply_partial(&layout, flat(group), reduction);
    else if (shape.dims && random_between(0, 4) == 0)
        layout.text = apply_random_boxes(&layout, group->size, shape.dims);
    else
        layout.text = apply_random_entry(&layout, flat(group), shape.dims);
    return layout;
}

static int64_t shared_elements(const struct box *a, const struct box *b)
{
    int64_t count = !a->absent && !b->absent;
    for (int dim = 0; dim < a->dims; dim++) {
        int64_t end = min64(a->offset[dim] + a->extent[dim], b->offset[dim] + b->extent[dim]);
        count *= max64(0, end - max64(a->offset[dim], b->offset[dim]));
    }
    return count;
}

int64_t layout_elements_gained(const struct group *source_group, const struct layout *source,
                               const struct group *target_group, const struct layout *target)
{
    int64_t count = 0;
    for (int member = 0; member < target_group->size; member++) {
        const struct box *box = &target->boxes[member];
        count += shared_elements(box, box);
        for (int old = 0; old < source_group->size; old++)
            if (source_group->ranks[old] == target_group->ranks[member])
                count -= shared_elements(box, &source->boxes[old]);
    }
    return count;
}
