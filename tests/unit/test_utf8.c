/* What counts as UTF-8, against jansson, which must be able to write any name that passes. */
#include <jansson.h>

#include "proto/base/arena.h"
#include "proto/base/utf8.h"
#include "tests/suite.h"

/* Both sides of each edge in the encoding. The 0 makes the shorter texts. */
static const unsigned char edges[] = {0,    0x7f, 0x80, 0x8f, 0x90, 0x9f, 0xa0, 0xbf, 0xc0, 0xc1,
                                      0xc2, 0xdf, 0xe0, 0xed, 0xef, 0xf0, 0xf4, 0xf5, 0xf8, 0xff};

START_TEST(valid_text_is_what_jansson_takes)
{
    size_t count = COUNT_OF(edges), disagreements = 0;
    for (size_t number = 0; number < count * count * count * count; number++) {
        char text[5] = "";
        for (size_t i = 0, rest = number; i < 4; i++, rest /= count)
            text[i] = (char)edges[rest % count];
        json_t *string = json_string(text);
        disagreements += utf8_is_valid(text) != (string != NULL);
        json_decref(string);
    }
    ck_assert_uint_eq(disagreements, 0);
}
END_TEST

Suite *suite_build(void)
{
    Suite *suite = suite_create("utf8");
    tcase_add_test(suite_add_case(suite, "utf8"), valid_text_is_what_jansson_takes);
    return suite;
}
