/* docs/ops.md agrees with the op table. An op is listed as `name(parameters)` in the first column
 * of one of its tables. */
#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "daemon/planner/ops/ops.h"
#include "tests/unit/planner/world.h"

struct listing {
    const char *name;
    const char *parameters; /* their names, each followed by a space */
};

static struct listing *listings;
static size_t listing_count;

static size_t word_length(const char *text)
{
    size_t length = 0;
    while (isalnum((unsigned char)text[length]) || text[length] == '_')
        length++;
    return length;
}

/* From just after "(" to the matching ")". */
static const char *parameter_names(const char *text)
{
    const char *names = "";
    int depth = 0;
    for (bool starts = true; *text && *text != ')'; text++) {
        if (starts && word_length(text) > 0)
            names = TEXT("%s%.*s ", names, (int)word_length(text), text);
        depth += (*text == '[') - (*text == ']');
        starts = (*text == ',' && depth == 0) || (starts && *text == ' ');
    }
    return names;
}

static void read_manual(void)
{
    world_start(1, MIB);
    listings = NULL;
    listing_count = 0;
    FILE *file = fopen(MANUAL_PATH, "r");
    ck_assert_ptr_nonnull(file);
    char line[2048];
    while (fgets(line, sizeof line, file)) {
        const char *end = line[0] == '|' ? strchr(line + 1, '|') : NULL;
        for (const char *at = line; end && at < end; at++) {
            int length = (int)word_length(at + 1);
            if (*at == '`' && length > 0 && at[length + 1] == '(')
                *ARENA_APPEND(&scratch, listings, listing_count) = (struct listing){
                    TEXT("%.*s", length, at + 1), parameter_names(at + length + 2)};
        }
    }
    fclose(file);
}

static bool is_callable(const struct op *op)
{
    return !op->is_internal && word_length(op->name) > 0;
}

static const char *names_of(const struct op *op)
{
    const char *names = "";
    for (int p = 0; p < MAX_PARAMETERS && op->parameters[p].name; p++)
        names = TEXT("%s%s ", names, op->parameters[p].name);
    return names;
}

static bool is_listing_of(const struct listing *listing, const struct op *op)
{
    return strcmp(listing->name, op->name) == 0 && strcmp(listing->parameters, names_of(op)) == 0;
}

START_TEST(every_op_is_listed_once_with_its_parameters)
{
    read_manual();
    for (const struct op *const *table = all_ops; *table; table++) {
        for (const struct op *op = *table; op->name; op++) {
            int found = 0;
            for (size_t i = 0; i < listing_count; i++)
                found += is_listing_of(&listings[i], op);
            ck_assert_msg(found == is_callable(op), "docs/ops.md lists %s( %s) %d times", op->name,
                          names_of(op), found);
        }
    }
}
END_TEST

START_TEST(everything_listed_is_an_op)
{
    read_manual();
    for (size_t i = 0; i < listing_count; i++) {
        int found = 0;
        for (const struct op *const *table = all_ops; *table; table++)
            for (const struct op *op = *table; op->name; op++)
                found += is_callable(op) && strcmp(listings[i].name, op->name) == 0;
        ck_assert_msg(found > 0, "no op is named %s", listings[i].name);
    }
}
END_TEST

Suite *suite_build(void)
{
    Suite *suite = suite_create("planner manual");
    TCase *tests = suite_add_case(suite, "manual");
    tcase_add_test(tests, every_op_is_listed_once_with_its_parameters);
    tcase_add_test(tests, everything_listed_is_an_op);
    return suite;
}
