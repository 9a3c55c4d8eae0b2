#include <stdlib.h>

#include "tests/backend/cases.h"
#include "tests/backend/tensor.h"

enum {
    NEITHER = -1
};

/* Which operand, if any, is a scalar, and which is the target itself. */
struct form {
    int scalar, in_place;
};

static const struct form forms[] = {
    {NEITHER, NEITHER}, {0, NEITHER}, {1, NEITHER}, {NEITHER, 0}, {NEITHER, 1}, {0, 1}, {1, 0},
};

static number apply(enum map_function function, enum dtype dtype, number a, number b)
{
    if (!dtype_is_float(dtype)) {
        __int128 x = (int64_t)a, y = (int64_t)b;
        const __int128 results[] = {
            [MAP_ADD] = x + y, [MAP_SUBTRACT] = x - y, [MAP_MULTIPLY] = x * y};
        return number_wrap(dtype, results[function]);
    }
    /* f64 has more than twice f32's digits, so rounding its result again gives f32's own. */
    double x = (double)a, y = (double)b;
    const double results[] = {
        [MAP_ADD] = x + y, [MAP_SUBTRACT] = x - y, [MAP_MULTIPLY] = x * y, [MAP_DIVIDE] = x / y};
    return number_round(dtype, results[function]);
}

static void check_map(enum map_function function, struct view view, struct form form)
{
    enum dtype dtype = view.dtype;
    harness_describe("map %d of %s %s, scalar %d, in place %d", function, dtype_name(dtype),
                     shape_text(&view.shape).text, form.scalar, form.in_place);
    struct tensor target =
        form.in_place == NEITHER ? tensor_poisoned(view) : tensor_random(view, number_awkward);
    struct map map = {.function = function, .target = target.operand};
    struct tensor inputs[MAX_MAP_OPERANDS] = {0};
    number scalar = number_awkward(number_working_type(dtype));
    for (int o = 0; o < MAX_MAP_OPERANDS; o++) {
        if (o == form.scalar && dtype_is_float(dtype))
            map.scalars[o].real = (double)scalar;
        else if (o == form.scalar)
            map.scalars[o].integer = (int64_t)scalar;
        else if (o == form.in_place)
            inputs[o] = target;
        else
            inputs[o] = tensor_random(random_view(dtype, &view.shape, true), number_awkward);
        map.operands[o] = inputs[o].operand;
    }
    number *answers = host_allocate(target.count * (int64_t)sizeof *answers);
    for (int64_t i = 0; i < target.count; i++)
        answers[i] = apply(function, dtype, form.scalar == 0 ? scalar : tensor_get(&inputs[0], i),
                           form.scalar == 1 ? scalar : tensor_get(&inputs[1], i));

    require_success(backend->map(device, &map, &failure));
    tensor_download(&target);
    for (int64_t i = 0; i < target.count; i++)
        tensor_expect(&target, i, (struct answer){answers[i]});
    free(answers);
    for (int o = 0; o < MAX_MAP_OPERANDS; o++)
        if (o != form.scalar && o != form.in_place)
            tensor_destroy(&inputs[o]);
    tensor_destroy(&target);
}

START_TEST(every_function_is_exact_in_every_form)
{
    enum dtype dtype = _i;
    random_seed(20 + _i);
    for (enum map_function function = 0; function < MAP_FUNCTION_COUNT; function++) {
        if (function == MAP_DIVIDE && !dtype_is_float(dtype))
            continue;
        for (int round = 0; round < 3 * COUNT(forms); round++) {
            struct shape shape = random_shape(2000);
            check_map(function, random_view(dtype, &shape, false), forms[round % COUNT(forms)]);
        }
        check_map(function, view_flat(dtype, 0, 20011), forms[function]);
    }
}
END_TEST

void map_tests(TCase *tests)
{
    tcase_add_loop_test(tests, every_function_is_exact_in_every_form, 0, ARITHMETIC_TYPES);
}
