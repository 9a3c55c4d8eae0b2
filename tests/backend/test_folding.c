/* Formulas that reduce. */
#include <math.h>
#include <stdlib.h>

#include "tests/backend/cases.h"
#include "tests/backend/recipe.h"

static const enum reduction reductions[] = {REDUCTION_SUM, REDUCTION_MAX, REDUCTION_MIN};

struct layout {
    struct shape shape;
    unsigned reduced;
};

static struct shape kept_shape(struct layout layout)
{
    for (int d = 0; d < layout.shape.dims; d++)
        if (layout.reduced >> d & 1)
            layout.shape.extent[d] = 1;
    return layout.shape;
}

static int64_t kept_index(const struct shape *all, const struct shape *kept, int64_t index)
{
    int64_t result = 0, stride = 1;
    for (int d = all->dims - 1; d >= 0; index /= all->extent[d], stride *= kept->extent[d--])
        if (kept->extent[d] > 1)
            result += index % all->extent[d] * stride;
    return result;
}

/* Builds a formula with each reduction of a source. If `copied`, the source itself is a fourth
 * target. */
static void build(struct recipe *recipe, struct layout layout, struct tensor source, bool copied)
{
    enum dtype stored = source.operand.view.dtype;
    enum dtype dtype = dtype_is_float(stored) ? number_working_type(stored) : DTYPE_I64;
    struct shape kept = kept_shape(layout);
    harness_describe("dims %#x of %s %s", layout.reduced, dtype_name(stored),
                     shape_text(&layout.shape).text);
    *recipe = (struct recipe){.formula = {layout.shape, layout.reduced}};
    int x = recipe_load(recipe, dtype, source);
    for (int r = 0; r < COUNT(reductions); r++) {
        struct view view =
            random_view(reductions[r] == REDUCTION_SUM ? dtype : stored, &kept, false);
        recipe_store(recipe, x, reductions[r], tensor_poisoned(view));
    }
    if (copied)
        recipe_store(recipe, x, REDUCTION_NONE,
                     tensor_poisoned(random_view(dtype, &layout.shape, false)));
}

struct tally {
    int64_t count;
    number sum, lost, magnitude, max, min;
};

static void tally_add(struct tally *tally, enum dtype dtype, number x)
{
    bool first = tally->count++ == 0;
    tally->max = first ? x : number_combine(dtype, REDUCTION_MAX, tally->max, x);
    tally->min = first ? x : number_combine(dtype, REDUCTION_MIN, tally->min, x);
    tally->magnitude += fabsl(x);
    number before = tally->sum;
    tally->sum = dtype == DTYPE_I64 ? number_combine(dtype, REDUCTION_SUM, before, x) : before + x;
    /* A million terms would wear even a long double down to an f64's digits. */
    if (dtype != DTYPE_I64 && isfinite(tally->sum))
        tally->lost += x - (tally->sum - before);
}

static void check_folding(struct layout layout, struct tensor source, bool copied)
{
    struct recipe recipe;
    build(&recipe, layout, source, copied);
    recipe_run(&recipe);
    enum dtype dtype = recipe.formula.instructions->dtype;
    struct shape kept = kept_shape(layout);
    struct tally *tallies = host_allocate(shape_volume(&kept) * (int64_t)sizeof *tallies);
    for (int64_t i = 0; i < source.count; i++) {
        number x = number_convert(dtype, source.operand.view.dtype, tensor_get(&source, i));
        tally_add(&tallies[kept_index(&layout.shape, &kept, i)], dtype, x);
        if (copied)
            tensor_expect(&recipe.targets[3], i, (struct answer){x});
    }
    for (int64_t i = 0; i < shape_volume(&kept); i++) {
        const struct tally *tally = &tallies[i];
        number tolerance = EITHER_ZERO;
        if (dtype != DTYPE_I64 && isfinite(tally->sum))
            tolerance += (16 + sqrtl(tally->count) / 4) * number_roundoff(dtype) * tally->magnitude;
        tensor_expect(&recipe.targets[0], i, (struct answer){tally->sum + tally->lost, tolerance});
        tensor_expect(&recipe.targets[1], i, (struct answer){tally->max, EITHER_ZERO});
        tensor_expect(&recipe.targets[2], i, (struct answer){tally->min, EITHER_ZERO});
    }
    free(tallies);
    recipe_destroy(&recipe);
}

static number draw_rarely_special(enum dtype dtype)
{
    static const number specials[] = {NAN, INFINITY, -INFINITY};
    bool special = dtype_is_float(dtype) && random_bits() % 100 == 0;
    return special ? specials[random_bits() % 3] : number_random(dtype);
}

START_TEST(any_dims_of_any_type_are_reduced)
{
    random_seed(240 + _i);
    for (int round = 0; round < 30; round++) {
        struct layout layout = {random_shape(3000)};
        layout.reduced = (unsigned)random_bits() % (1U << layout.shape.dims);
        struct view view = random_view(stored_types[_i], &layout.shape, true);
        check_folding(layout, tensor_random(view, round % 3 ? number_random : draw_rarely_special),
                      round % 2);
    }
}
END_TEST

static const struct layout long_layouts[] = {
    {{1, {200003}}, 1},    {{2, {2, 70001}}, 2},    {{2, {70001, 3}}, 1},
    {{2, {130, 1100}}, 1}, {{3, {140, 3, 330}}, 5}, {{3, {9, 2100, 3}}, 4},
};

/* Adding one number over and over is what makes a running sum drift most. */
static number draw_mostly_a_tenth(enum dtype dtype)
{
    return random_bits() % 1000 ? number_round(dtype, 0.1L) : number_random(dtype);
}

START_TEST(a_long_sum_does_not_drift)
{
    random_seed(250 + _i);
    struct layout layout = long_layouts[_i / 2];
    struct view view = view_dense(_i % 2 ? DTYPE_F64 : DTYPE_F32, &layout.shape);
    check_folding(layout, tensor_random(view, draw_mostly_a_tenth), false);
}
END_TEST

START_TEST(threads_and_addresses_change_no_bit)
{
    enum {
        THREADS = 3
    };
    struct layout layout = long_layouts[_i];
    struct shape kept = kept_shape(layout);
    int64_t count = shape_volume(&kept);
    number *sums = host_allocate(count * (int64_t)sizeof *sums);
    for (int threads = 1; threads <= THREADS; threads += THREADS - 1) {
        harness_close();
        harness_open(threads, NULL);
        random_seed(270);
        struct tensor source = tensor_random(view_dense(DTYPE_F64, &layout.shape), number_random);
        random_seed(270 + threads);
        struct recipe recipe = {.formula = {layout.shape, layout.reduced}};
        recipe_store(&recipe, recipe_load(&recipe, DTYPE_F64, source), REDUCTION_SUM,
                     tensor_poisoned(view_dense(DTYPE_F64, &kept)));
        recipe_run(&recipe);
        for (int64_t i = 0; i < count; i++) {
            if (threads == 1)
                sums[i] = tensor_get(recipe.targets, i);
            else
                tensor_expect(recipe.targets, i, (struct answer){sums[i]});
        }
        recipe_destroy(&recipe);
    }
    free(sums);
}
END_TEST

void folding_tests(TCase *tests)
{
    tcase_add_loop_test(tests, any_dims_of_any_type_are_reduced, 0, STORED_TYPES);
    tcase_add_loop_test(tests, a_long_sum_does_not_drift, 0, 2 * COUNT(long_layouts));
    tcase_add_loop_test(tests, threads_and_addresses_change_no_bit, 0, 4);
}
