/* A sequence is prepared before its buffers exist, and executed with several. */
#include <stdlib.h>

#include "tests/backend/cases.h"

enum {
    SIDE = 24,
    ELEMENTS = SIDE * SIDE,
    ROOM = 10 * BUFFER_ALIGNMENT, /* for one matrix */
    STEPS = 3,
};

static struct buffer ones, scaled, product;
static struct arena arena;
static struct sequence *sequence;

/* ones = first; scaled = ones * (ones[0, 0] + constant); product = ones x scaled. */
static struct fill fill = {FILL_CONSTANT, {&ones, {DTYPE_F32, 0, {1, {ELEMENTS}}, {1}}}};
static struct instruction instructions[] = {
    {OPERATION_LOAD, DTYPE_F32, .index = 0}, {OPERATION_LOAD, DTYPE_F32, .index = 1},
    {OPERATION_CONSTANT, DTYPE_F32},         {OPERATION_ADD, DTYPE_F32, {1, 2}},
    {OPERATION_MULTIPLY, DTYPE_F32, {0, 3}},
};
static struct operand sources[] = {{&ones, {DTYPE_F32, 0, {1, {ELEMENTS}}, {1}}},
                                   {&ones, {DTYPE_F32, 0, {1, {ELEMENTS}}, {0}}}};
static struct formula_target target = {{&scaled, {DTYPE_F32, 0, {1, {ELEMENTS}}, {1}}}, 4};
static struct formula formula = {{1, {ELEMENTS}}, 0, 2, 5, 1, sources, instructions, &target};
#define MATRIX(buffer)                                                                             \
    {                                                                                              \
        &(buffer),                                                                                 \
        {                                                                                          \
            DTYPE_F32, 0, {3, {1, SIDE, SIDE}},                                                    \
            {                                                                                      \
                0, SIDE, 1                                                                         \
            }                                                                                      \
        }                                                                                          \
    }
static struct gemm gemm = {MATRIX(product), MATRIX(ones), MATRIX(scaled)};
static const struct step steps[STEPS] = {{STEP_FILL, true, .fill = &fill},
                                         {STEP_FORMULA, true, .formula = &formula},
                                         {STEP_GEMM, .gemm = &gemm}};

static void prepare(void)
{
    ones = scaled = product = (struct buffer){NULL, ELEMENTS * sizeof(float)};
    sequence = backend->prepare(device, steps, STEPS, &arena);
}

/* The three matrices lie side by side in one allocation, in an order that depends on `turn`. */
static struct buffer *bind(int turn)
{
    struct buffer *whole = backend->allocate(device, 3 * ROOM, &failure);
    require_success(whole);
    ones.data = whole->data + turn % 3 * ROOM;
    scaled.data = whole->data + (turn + 1) % 3 * ROOM;
    product.data = whole->data + (turn + 2) % 3 * ROOM;
    return whole;
}

static void expect_product(float expected)
{
    float elements[ELEMENTS];
    require_success(
        backend->read(device, LANE_EXECUTOR, &product, 0, elements, sizeof elements, &failure));
    for (int i = 0; i < ELEMENTS; i++)
        require(elements[i] == expected, "element %d is %g, not %g", i, elements[i], expected);
}

START_TEST(each_execution_has_its_own_addresses_and_parameters)
{
    prepare();
    struct buffer *allocations[4];
    for (int turn = 0; turn < COUNT(allocations); turn++) {
        int first = turn + 1, constant = 10 * turn;
        int64_t nanoseconds[STEPS] = {-1, -1, -1};
        struct progress progress = {0, nanoseconds, clock_nanoseconds(), turn % 2};
        allocations[turn] = bind(turn);
        fill.first.real = first;
        instructions[2].constant.real = constant;
        require_success(backend->execute(device, sequence, 0, &progress, &failure));
        expect_product((float)(SIDE * first * first * (first + constant)));
        ck_assert_uint_eq(progress.step, STEPS);
        ck_assert(nanoseconds[0] >= 0 && nanoseconds[1] >= 0 && nanoseconds[2] >= 0);
    }
    for (int turn = 0; turn < COUNT(allocations); turn++)
        backend->release(device, allocations[turn]);
    arena_free(&arena);
}
END_TEST

START_TEST(an_execution_starts_at_the_given_step_unless_it_is_aborted)
{
    prepare();
    struct buffer *allocation = bind(0);
    fill.first.real = 1;
    instructions[2].constant.real = 1;
    require_success(backend->execute(device, sequence, 0, &(struct progress){0}, &failure));
    fill.first.real = instructions[2].constant.real = 5;
    struct progress progress = {1};
    abort_raise();
    ck_assert(!backend->execute(device, sequence, 1, &progress, &failure));
    ck_assert_int_eq(failure.code, ERROR_CANCELLED);
    ck_assert_uint_eq(progress.step, 1);
    require_success(backend->recover(device, &failure));
    abort_lower();
    require_success(backend->execute(device, sequence, 1, &progress, &failure));
    expect_product(SIDE * 6);
    backend->release(device, allocation);
    arena_free(&arena);
}
END_TEST

/* A back end that remembers only so many kinds of product must choose its kernel again. */
START_TEST(a_prepared_product_outlasts_a_thousand_others)
{
    prepare();
    struct buffer *allocation = bind(0);
    fill.first.real = instructions[2].constant.real = 1;
    require_success(backend->execute(device, sequence, 0, &(struct progress){0}, &failure));
    for (int kind = 0; kind < 2 * ELEMENTS; kind++) {
        int64_t m = 1 + kind % SIDE, n = 1 + kind / SIDE % SIDE, k = 1 + kind / ELEMENTS;
        struct gemm other = gemm;
        other.target.view.shape = (struct shape){3, {1, m, n}};
        other.left.view.shape = (struct shape){3, {1, m, k}};
        other.right.view.shape = (struct shape){3, {1, k, n}};
        require_success(PERFORM(GEMM, .gemm = &other));
    }
    require_success(backend->execute(device, sequence, 0, &(struct progress){0}, &failure));
    expect_product(SIDE * 2);
    backend->release(device, allocation);
    arena_free(&arena);
}
END_TEST

void sequence_tests(TCase *tests)
{
    tcase_add_test(tests, each_execution_has_its_own_addresses_and_parameters);
    tcase_add_test(tests, an_execution_starts_at_the_given_step_unless_it_is_aborted);
    tcase_add_test(tests, a_prepared_product_outlasts_a_thousand_others);
}
