#include <string.h>

#include "tests/backend/cases.h"
#include "tests/backend/tensor.h"

static void check_copy(struct view to, struct view from)
{
    harness_describe("copy %s %s", dtype_name(to.dtype), shape_text(&to.shape).text);
    size_t size = (size_t)dtype_size(to.dtype);
    struct tensor source = tensor_poisoned(from), target = tensor_poisoned(to);
    for (int64_t i = 0; i < source.count; i++) {
        uint64_t bits = random_bits();
        memcpy(tensor_element(&source, i), &bits, size);
    }
    tensor_upload(&source);
    require_success(PERFORM(COPY, .copy = &(struct copy){target.operand, source.operand}));
    for (int64_t i = 0; i < source.count; i++)
        memcpy(tensor_element(&target, i), tensor_element(&source, i), size);
    tensor_destroy(&target);
    tensor_destroy(&source);
}

static void check_cast(struct view to, struct view from)
{
    harness_describe("cast %s %s to %s", dtype_name(from.dtype), shape_text(&to.shape).text,
                     dtype_name(to.dtype));
    struct tensor source = tensor_random(from, number_awkward), target = tensor_poisoned(to);
    require_success(PERFORM(COPY, .copy = &(struct copy){target.operand, source.operand}));
    tensor_download(&target);
    for (int64_t i = 0; i < source.count; i++) {
        number value = number_convert(to.dtype, from.dtype, tensor_get(&source, i));
        tensor_expect(&target, i, (struct answer){value});
    }
    tensor_destroy(&target);
    tensor_destroy(&source);
}

START_TEST(every_type_is_copied_bit_for_bit)
{
    random_seed(10);
    for (int round = 0; round < 16 * DTYPE_COUNT; round++) {
        enum dtype dtype = round % DTYPE_COUNT;
        struct shape shape = random_shape(3000);
        struct view to = random_view(dtype, &shape, false);
        check_copy(to, random_view(dtype, &shape, true));
    }
}
END_TEST

START_TEST(every_pair_of_arithmetic_types_converts)
{
    random_seed(11);
    for (int round = 0; round < 8 * ARITHMETIC_TYPES * ARITHMETIC_TYPES; round++) {
        enum dtype to = round % ARITHMETIC_TYPES;
        enum dtype from = round / ARITHMETIC_TYPES % ARITHMETIC_TYPES;
        if (to == from)
            continue;
        if (round < ARITHMETIC_TYPES * ARITHMETIC_TYPES)
            check_cast(view_flat(to, 0, 9001), view_flat(from, 0, 9001));
        struct shape shape = random_shape(2000);
        struct view target = random_view(to, &shape, false);
        check_cast(target, random_view(from, &shape, true));
    }
}
END_TEST

START_TEST(matrices_of_many_tiles_are_transposed)
{
    static const enum dtype dtypes[] = {DTYPE_U8, DTYPE_BF16, DTYPE_F32, DTYPE_I64};
    const struct shape shape = {3, {2, 203, 331}};
    random_seed(12);
    for (int i = 0; i < COUNT(dtypes); i++) {
        struct view turned = {dtypes[i], 0, shape, {331 * 205, 1, 205}};
        check_copy(view_dense(dtypes[i], &shape), turned);
        check_copy(turned, view_dense(dtypes[i], &shape));
        if (dtypes[i] != DTYPE_U8)
            check_cast(view_dense(DTYPE_F16, &shape), turned);
    }
}
END_TEST

/* A GPU's grid has at most 65535 blocks in its second and third dims. */
START_TEST(very_many_short_rows_are_copied)
{
    const struct shape shape = {2, {70001, 3}};
    random_seed(13);
    check_copy(view_dense(DTYPE_F32, &shape), (struct view){DTYPE_F32, 0, shape, {5, 1}});
    check_copy(view_flat(DTYPE_U16, 0, 700001), view_flat(DTYPE_U16, 0, 700001));
}
END_TEST

void copy_tests(TCase *tests)
{
    tcase_add_test(tests, every_type_is_copied_bit_for_bit);
    tcase_add_test(tests, every_pair_of_arithmetic_types_converts);
    tcase_add_test(tests, matrices_of_many_tiles_are_transposed);
    tcase_add_test(tests, very_many_short_rows_are_copied);
}
