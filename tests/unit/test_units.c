/* Sizes and durations as people write them. */
#include <string.h>

#include "proto/base/arena.h"
#include "proto/base/units.h"
#include "tests/suite.h"

static const struct {
    bool (*parse)(const char *text, int64_t *value, struct error *error);
    const char *text;
    int64_t value; /* -1 if it is refused */
} quantities[] = {
    {size_parse, "4096", 4096},      {size_parse, "100MiB", 104857600},
    {size_parse, "5GB", 5000000000}, {size_parse, "1.5 gib", 1610612736},
    {size_parse, ".5K", 512},        {size_parse, "", -1},
    {size_parse, "-1", -1},          {size_parse, "nan", -1},
    {size_parse, "1,5GB", -1},       {size_parse, "3 parsecs", -1},
    {size_parse, "1e30TB", -1},      {duration_parse, "30", 30000},
    {duration_parse, "500ms", 500},  {duration_parse, "1.5 s", 1500},
    {duration_parse, "10m", 600000}, {duration_parse, "2H", 7200000},
    {duration_parse, "0.1ms", 1}, /* never down to 0 */
    {duration_parse, "inf", -1},     {duration_parse, "1m30s", -1},
};

START_TEST(a_quantity_is_read_or_quoted_in_its_refusal)
{
    int64_t value;
    struct error error;
    bool parsed = quantities[_i].parse(quantities[_i].text, &value, &error);
    ck_assert_int_eq(parsed ? value : -1, quantities[_i].value);
    if (!parsed)
        ck_assert_msg(strstr(error.message, quantities[_i].text) && strstr(error.message, "like"),
                      "%s", error.message);
}
END_TEST

static void expect_text(struct units_text text, const char *expected)
{
    ck_assert_str_eq(text.text, expected);
}

START_TEST(a_quantity_is_written_in_its_largest_unit)
{
    expect_text(size_text(0), "0 B");
    expect_text(size_text(1023), "1023 B");
    expect_text(size_text(1536), "1.5 KiB");
    expect_text(size_text(154389504), "147.2 MiB");
    expect_text(size_text(INT64_MAX), "8.0 EiB");
    expect_text(duration_text(3.5e-6), "3.5 us");
    expect_text(duration_text(0.00125), "1.25 ms");
    expect_text(duration_text(0.9999), "1 s");
    expect_text(duration_text(90), "1.5 min");
}
END_TEST

Suite *suite_build(void)
{
    Suite *suite = suite_create("units");
    TCase *tests = suite_add_case(suite, "units");
    tcase_add_loop_test(tests, a_quantity_is_read_or_quoted_in_its_refusal, 0,
                        COUNT_OF(quantities));
    tcase_add_test(tests, a_quantity_is_written_in_its_largest_unit);
    return suite;
}
