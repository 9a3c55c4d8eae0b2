#include <math.h>
#include <stdlib.h>

#include "tests/backend/cases.h"
#include "tests/backend/tensor.h"

struct entry {
    number value;
    int64_t index;
};

static int compare(const void *first, const void *second, void *context)
{
    const struct entry *a = first, *b = second;
    enum preference preference = *(enum preference *)context;
    int order = (a->value > b->value) - (a->value < b->value);
    if (isnan(a->value) != isnan(b->value))
        order = !isnan(a->value) == (preference == PREFERENCE_NAN_OR_SMALLEST) ? 1 : -1;
    if (order == 0)
        return a->index < b->index ? -1 : 1;
    return preference == PREFERENCE_LARGEST ? -order : order;
}

static void check_select(struct tensor source, int64_t k, enum preference preference)
{
    const struct view *view = &source.operand.view;
    int64_t rows = view->shape.extent[0], n = view->shape.extent[1];
    harness_describe("the best %d of %s %s by preference %d", (int)k, dtype_name(view->dtype),
                     shape_text(&view->shape).text, preference);
    struct shape best = {2, {rows, k}};
    struct tensor values = tensor_poisoned(view_dense(view->dtype, &best));
    struct tensor indices = tensor_poisoned(view_dense(DTYPE_I64, &best));
    struct selection selection = {source.operand, values.operand, indices.operand, preference};
    require_success(PERFORM(SELECT, .selection = &selection));
    tensor_download(&values);
    tensor_download(&indices);
    struct entry *entries = host_allocate(n * (int64_t)sizeof *entries);
    for (int64_t row = 0; row < rows; row++) {
        for (int64_t i = 0; i < n; i++)
            entries[i] = (struct entry){tensor_get(&source, row * n + i), i};
        qsort_r(entries, n, sizeof *entries, compare, &preference);
        for (int64_t i = 0; i < k; i++) {
            tensor_expect(&indices, row * k + i, (struct answer){entries[i].index});
            tensor_expect(&values, row * k + i, (struct answer){entries[i].value});
        }
    }
    free(entries);
    tensor_destroy(&indices);
    tensor_destroy(&values);
    tensor_destroy(&source);
}

static number draw_tie(enum dtype dtype)
{
    static const number few[] = {0.0, -0.0, 1, -1};
    return number_convert(dtype, DTYPE_F64, few[random_bits() % 4]);
}

static number draw_rarely_nan(enum dtype dtype)
{
    return dtype_is_float(dtype) && random_bits() % 2000 == 0 ? NAN : number_random(dtype);
}

START_TEST(the_best_come_first_and_ties_in_order)
{
    number (*const draws[])(enum dtype) = {number_random, number_awkward, draw_tie};
    enum dtype dtype = _i;
    random_seed(330 + _i);
    for (int round = 0; round < 27; round++) {
        struct shape shape = {2, {random_between(1, 5), random_between(1, round % 2 ? 300 : 9)}};
        int64_t n = shape.extent[1];
        const int64_t counts[] = {1, n, random_between(1, n)};
        check_select(tensor_random(random_view(dtype, &shape, true), draws[round / 3 % 3]),
                     counts[round / 9], round % PREFERENCE_COUNT);
    }
}
END_TEST

START_TEST(long_rows_are_searched_and_sorted)
{
    enum dtype dtype = _i;
    random_seed(340 + _i);
    struct view view = view_dense(dtype, &(struct shape){2, {2, 5003}});
    for (enum preference preference = 0; preference < PREFERENCE_COUNT; preference++)
        check_select(tensor_random(view, draw_rarely_nan), 5, preference);
    view.shape = (struct shape){2, {1, 2500}};
    check_select(tensor_random(view, draw_rarely_nan), 2499, _i % PREFERENCE_COUNT);
}
END_TEST

START_TEST(threads_share_the_rows)
{
    harness_close();
    harness_open(2, NULL);
    random_seed(350);
    struct view view = view_dense(DTYPE_F32, &(struct shape){2, {131, 1001}});
    check_select(tensor_random(view, number_random), 7, PREFERENCE_LARGEST);
}
END_TEST

void select_tests(TCase *tests)
{
    tcase_add_loop_test(tests, the_best_come_first_and_ties_in_order, 0, ARITHMETIC_TYPES);
    tcase_add_loop_test(tests, long_rows_are_searched_and_sorted, 0, ARITHMETIC_TYPES);
    tcase_add_test(tests, threads_share_the_rows);
}
