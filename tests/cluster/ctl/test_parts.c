/* That bench and doctor notice wrong values, and that doctor blames the right ranks. */
#include <math.h>
#include <string.h>

#include "client/ctl/bench/sample.h"
#include "client/ctl/doctor/narrow.h"
#include "client/ctl/render/terminal.h"
#include "proto/tensor/half.h"
#include "tests/suite.h"

static struct arena arena;

static void free_arena(void)
{
    arena_free(&arena);
}

START_TEST(each_wrong_element_is_counted)
{
    struct sample sample = {TSHARD_F32, .rows = 3, .length = 40, .period = 7};
    sample_fill(&arena, &sample, REDUCTION_NONE, 1);
    float data[2][10];
    for (int row = 0; row < 2; row++)
        for (int column = 0; column < 10; column++)
            data[row][column] = (float)sample.table[(1 + row) * 7 + (20 + column) % 7];
    struct sample_box box = {1, 20, 2, 10};
    ck_assert_int_eq(sample_count_wrong(&sample, box, data, sizeof data), 0);
    ck_assert_int_eq(sample_count_wrong(&sample, box, data, sizeof data - 4), 20);
    ck_assert_int_gt(sample_count_wrong(&sample, (struct sample_box){1, 16, 2, 10}, data, 80), 15);
    ck_assert_int_gt(sample_count_wrong(&sample, (struct sample_box){0, 20, 2, 10}, data, 80), 15);
    data[0][3] += 1;
    data[1][9] = NAN;
    ck_assert_int_eq(sample_count_wrong(&sample, box, data, sizeof data), 2);
}
END_TEST

START_TEST(an_average_may_be_rounded_but_an_integer_may_not)
{
    struct sample sample = {TSHARD_BF16, 3, 2, 2, (double[]){1, 200, 0, 200, 0, 200}};
    struct sample average = sample_reduce(&arena, &sample, REDUCTION_AVG);
    struct sample_box box = {0, 0, 1, 2};
    uint16_t right[] = {bf16_from_f32(1.0F / 3), bf16_from_f32(200)};
    uint16_t wrong[] = {bf16_from_f32(0.34F), bf16_from_f32(201)};
    ck_assert_int_eq(sample_count_wrong(&average, box, right, sizeof right), 0);
    ck_assert_int_eq(sample_count_wrong(&average, box, wrong, sizeof wrong), 2);
}
END_TEST

START_TEST(a_wrong_product_is_counted)
{
    /* [[1, 2], [3, 1]] times the transpose of [[4, 5], [6, 7]]. */
    struct sample left = {TSHARD_I32, 1, 4, 3, (double[]){1, 2, 3}};
    struct sample right = {TSHARD_I32, 1, 4, 4, (double[]){4, 5, 6, 7}};
    int32_t product[] = {14, 20, 17, 25}, transposed[] = {14, 17, 20, 25};
    ck_assert_int_eq(sample_count_wrong_products(&left, &right, 2, product, 16), 0);
    ck_assert_int_eq(sample_count_wrong_products(&left, &right, 2, transposed, 16), 2);
}
END_TEST

/* A cluster of 8 ranks, as masks of those that are bad in each way. */
static const struct fault {
    unsigned broken, cut_off;
    size_t too_many;
    const char *blamed, *words;
} faults[] = {
    {.broken = 1 << 5, .blamed = "rank 5", .words = "even alone"},
    {.cut_off = 1 << 0, .blamed = "rank 0", .words = "fails with rank 1"},
    {.cut_off = 1 << 1 | 1 << 6, .blamed = "ranks 1,6", .words = "fails with rank 2"},
    {.cut_off = 0xff, .blamed = "ranks 0-7", .words = "no two neighbours"},
    {.too_many = 5, .blamed = "ranks 0-4", .words = "once rank 4 makes them 5"},
    {.too_many = 8, .blamed = "ranks 0-7", .words = "once rank 7 makes them 8"},
    {.blamed = "ranks 0-7", .words = "not at others: the first failure"},
};

static const char *probe_faulty(void *argument, struct numbers ranks)
{
    const struct fault *fault = argument;
    unsigned mask = 0;
    for (size_t i = 0; i < ranks.count; i++)
        mask |= 1U << ranks.items[i];
    bool fails = mask & fault->broken || (mask & fault->cut_off && ranks.count > 1) ||
                 (fault->too_many && ranks.count >= fault->too_many);
    return fails ? "it failed" : NULL;
}

START_TEST(narrowing_blames_the_ranks_at_fault)
{
    struct findings findings = {&arena};
    struct fault fault = faults[_i];
    narrow_failure(&findings, "g", (struct numbers){(uint32_t[]){0, 1, 2, 3, 4, 5, 6, 7}, 8},
                   "the first failure", probe_faulty, &fault);
    ck_assert_uint_eq(findings.count, 1);
    ck_assert_int_eq(findings.items[0].severity, SEVERITY_PROBLEM);
    ck_assert_str_eq(ranks_text(&arena, findings.items[0].ranks), fault.blamed);
    ck_assert_msg(strstr(findings.items[0].text, fault.words), "%s", findings.items[0].text);
    ck_assert_str_ne(findings.items[0].fix, "");
}
END_TEST

START_TEST(text_cannot_drive_a_terminal)
{
    ck_assert_str_eq(text_safe(&arena, "a\033[2J\n\t\x7f"), "a\\x1b[2J\\n\\t\\x7f");
    ck_assert_str_eq(text_safe(&arena, "\xc2\x9b \x9b \xc0\x80"), "\\u009b \\x9b \\xc0\\x80");
    ck_assert_str_eq(text_safe(&arena, "gr\xc3\xb6\xc3\x9f \xe9"), "gr\xc3\xb6\xc3\x9f \\xe9");
}
END_TEST

Suite *suite_build(void)
{
    Suite *suite = suite_create("ctl");
    TCase *tests = suite_add_case(suite, "parts");
    tcase_add_checked_fixture(tests, NULL, free_arena);
    tcase_add_test(tests, each_wrong_element_is_counted);
    tcase_add_test(tests, an_average_may_be_rounded_but_an_integer_may_not);
    tcase_add_test(tests, a_wrong_product_is_counted);
    tcase_add_loop_test(tests, narrowing_blames_the_ranks_at_fault, 0, COUNT_OF(faults));
    tcase_add_test(tests, text_cannot_drive_a_terminal);
    return suite;
}
