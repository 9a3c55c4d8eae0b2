/* Boxes, against the sets of elements that they stand for. */
#include <string.h>

#include "proto/tensor/box.h"
#include "tests/suite.h"

/* With at most 64 elements, so that a set of them is one word. */
static struct shape random_shape(void)
{
    struct shape shape = {.dims = (int)random_between(0, 3)};
    for (int d = 0; d < shape.dims; d++)
        shape.extent[d] = random_between(1, 4);
    return shape;
}

static struct box random_box(const struct shape *shape)
{
    if (random_between(0, 9) == 0)
        return box_absent(shape->dims);
    struct box box = {.dims = shape->dims};
    for (int d = 0; d < shape->dims; d++) {
        box.extent[d] = random_between(0, shape->extent[d]);
        box.offset[d] = random_between(0, shape->extent[d] - box.extent[d]);
    }
    return box;
}

/* A bit for each position in row-major order. */
static uint64_t elements_of(const struct box *box, const struct shape *shape)
{
    uint64_t elements = 0;
    for (int position = 0; position < shape_volume(shape); position++) {
        bool inside = !box->absent;
        int64_t rest = position;
        for (int d = shape->dims - 1; d >= 0; rest /= shape->extent[d--]) {
            int64_t index = rest % shape->extent[d] - box->offset[d];
            inside &= index >= 0 && index < box->extent[d];
        }
        elements |= (uint64_t)inside << position;
    }
    return elements;
}

static uint64_t run_of(int64_t start, int64_t count)
{
    return UINT64_MAX >> (64 - count) << start;
}

START_TEST(boxes_behave_as_their_sets_of_elements)
{
    random_seed(1);
    for (int round = 0; round < 5000; round++) {
        const struct shape shape = random_shape();
        const struct box a = random_box(&shape), b = random_box(&shape);
        const struct box both = box_intersect(&a, &b);
        uint64_t in_a = elements_of(&a, &shape), in_b = elements_of(&b, &shape);
        ck_assert_int_eq(box_volume(&a), __builtin_popcountll(in_a));
        ck_assert_uint_eq(elements_of(&both, &shape), in_a & in_b);
        ck_assert_int_eq(box_contains(&a, &b), (in_b & ~in_a) == 0);
        ck_assert_int_eq(box_equal(&a, &b), in_a == in_b);
        if (in_a == 0)
            continue;
        int first = __builtin_ctzll(in_a);
        ck_assert_int_eq(box_start(&a, &shape), first);
        ck_assert_int_eq(box_is_run(&a, &shape), in_a == run_of(first, box_volume(&a)));
    }
}
END_TEST

START_TEST(any_range_is_cut_into_few_boxes)
{
    random_seed(2);
    for (int round = 0; round < 2000; round++) {
        const struct shape shape = random_shape();
        int64_t start = random_between(0, shape_volume(&shape) - 1);
        int64_t end = random_between(start + 1, shape_volume(&shape));
        int boxes = 0;
        for (; start < end; boxes++) {
            const struct box box = box_of_run(&shape, start, end - start);
            ck_assert_int_gt(box_volume(&box), 0);
            ck_assert_uint_eq(elements_of(&box, &shape), run_of(start, box_volume(&box)));
            start += box_volume(&box);
        }
        ck_assert_int_eq(start, end);
        ck_assert_int_le(boxes, max64(2 * shape.dims - 1, 1));
    }
}
END_TEST

static const struct {
    size_t dims;
    int64_t extent[MAX_DIMS + 1];
    const char *words; /* NULL if it is a shape */
} shapes[] = {
    {0, {0}, NULL},
    {2, {1 << 23, 1 << 23}, NULL},
    {2, {1 << 23, (1 << 23) + 1}, "[8388608, 8388609] is too large"},
    {2, {1LL << 32, 1LL << 32}, "too large"},
    {3, {0, 1LL << 40, 1LL << 40}, "too large"},
    {2, {3, -1}, "[3, -1] has a negative size"},
    {9, {0}, "9 dims; the limit is 8"},
};

START_TEST(a_shape_that_could_overflow_is_refused)
{
    struct shape shape;
    struct error error;
    bool made = shape_make(&shape, DTYPE_F32, shapes[_i].dims, shapes[_i].extent, &error);
    ck_assert_int_eq(made, !shapes[_i].words);
    if (shapes[_i].words)
        ck_assert_msg(strstr(error.message, shapes[_i].words), "%s", error.message);
}
END_TEST

Suite *suite_build(void)
{
    Suite *suite = suite_create("box");
    TCase *tests = suite_add_case(suite, "box");
    tcase_add_test(tests, boxes_behave_as_their_sets_of_elements);
    tcase_add_test(tests, any_range_is_cut_into_few_boxes);
    tcase_add_loop_test(tests, a_shape_that_could_overflow_is_refused, 0,
                        sizeof shapes / sizeof *shapes);
    return suite;
}
