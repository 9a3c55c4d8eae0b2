/* From rules to boxes, and from boxes back to text. */
#include <string.h>

#include "proto/tensor/placement.h"
#include "tests/suite.h"

#define SHAPE(...) ((struct shape){COUNT_OF(((int64_t[]){__VA_ARGS__})), {__VA_ARGS__}})

static struct arena arena;
static struct error error;
static const struct mesh square = {2, {2, 2}};
static const struct rule rows = {RULE_SHARD, .index = 0};
static const struct rule columns = {RULE_SHARD, .index = 1};
static const struct rule copies = {RULE_REPLICATE};
static const struct rule sums = {RULE_PARTIAL, .reduction = REDUCTION_SUM};

static const struct placement *on_line(struct rule rule, struct shape shape, int members)
{
    return placement_from_rules(&arena, &(struct rules){false, 1, {rule}}, &shape,
                                &(struct mesh){1, {members}}, &error);
}

static const struct placement *on_square(struct rule first, struct rule second, struct shape shape)
{
    return placement_from_rules(&arena, &(struct rules){true, 2, {first, second}}, &shape, &square,
                                &error);
}

/* Each member's box, with its term if the placement is partial. */
static const char *drawn(const struct placement *placement)
{
    ck_assert_msg(placement, "%s", error.message);
    const char *text = "";
    for (int member = 0; member < placement->size; member++) {
        const struct shard *shard = &placement->shards[member];
        text = arena_format(&arena, "%s%s%s", text, member ? " " : "",
                            shard->cell < 0 ? "-" : box_text(&shard->box).text);
        if (placement->partial)
            text = arena_format(&arena, "%s#%d", text, shard->term);
    }
    return text;
}

static void expect_refused(const struct placement *placement, const char *words)
{
    ck_assert_ptr_null(placement);
    ck_assert_msg(strstr(error.message, words), "\"%s\" lacks \"%s\"", error.message, words);
}

static const struct {
    int64_t extent;
    int members;
    int64_t sizes[8];
} chunkings[] = {
    {85742, 8, {10718, 10718, 10718, 10718, 10718, 10718, 10718, 10716}},
    {13, 4, {4, 4, 4, 1}},
    {5, 4, {2, 2, 1, 0}},
    {3, 8, {1, 1, 1}},
    {0, 4, {0}},
    {(1LL << 40) + 1, 2, {(1LL << 39) + 1, 1LL << 39}},
};

START_TEST(chunks_follow_the_rule_of_pytorch)
{
    const struct placement *placement =
        on_line(rows, SHAPE(chunkings[_i].extent), chunkings[_i].members);
    int64_t start = 0;
    for (int member = 0; member < chunkings[_i].members; member++) {
        ck_assert_int_eq(placement->shards[member].box.offset[0], start);
        ck_assert_int_eq(placement->shards[member].box.extent[0], chunkings[_i].sizes[member]);
        start += chunkings[_i].sizes[member];
    }
}
END_TEST

START_TEST(chunks_take_sizes_and_an_order)
{
    const struct rule rule = {RULE_SHARD,
                              .index = -1,
                              .sizes = (int64_t[]){5, 0, 8},
                              .order = (int64_t[]){2, 0, 1},
                              .size_count = 3,
                              .order_count = 3};
    ck_assert_str_eq(drawn(on_line(rule, SHAPE(2, 13), 3)), "- [0:2, 5:13] [0:2, 0:5]");
    expect_refused(on_line(rule, SHAPE(12), 3), "the sizes add up to 13, but dim 0 has 12");
    expect_refused(on_line(rule, SHAPE(13), 4), "order has 3 entries, but there are 4 members");
    expect_refused(on_line(rule, (struct shape){0}, 3), "has no dim -1; use replicate or on(I)");
    const struct rule twice = {RULE_SHARD, .order = (int64_t[]){1, 1}, .order_count = 2};
    expect_refused(on_line(twice, SHAPE(4), 2), "1 cannot be its entry 1");
}
END_TEST

START_TEST(only_one_member_holds_a_number_that_is_placed_on_it)
{
    ck_assert_str_eq(drawn(on_line((struct rule){RULE_ON, .index = 1}, (struct shape){0}, 3)),
                     "- [] -");
    expect_refused(on_line((struct rule){RULE_ON, .index = 3}, SHAPE(2), 3),
                   "no member 3; they are 0 to 2");
}
END_TEST

START_TEST(each_axis_of_a_mesh_has_its_rule)
{
    ck_assert_str_eq(drawn(on_square(rows, rows, SHAPE(5))), "[0:2] [2:3] [3:4] [4:5]");
    ck_assert_str_eq(drawn(on_square(columns, rows, SHAPE(2, 3))),
                     "[0:1, 0:2] [1:2, 0:2] [0:1, 2:3] [1:2, 2:3]");
    ck_assert_str_eq(drawn(on_square(copies, rows, SHAPE(3))), "[0:2] [2:3] [0:2] [2:3]");
    ck_assert_str_eq(drawn(on_square(sums, rows, SHAPE(3))), "[0:2]#0 [2:3]#0 [0:2]#1 [2:3]#1");
    ck_assert_str_eq(drawn(on_square((struct rule){RULE_ON, .index = 1}, rows, SHAPE(3))),
                     "- - [0:2] [2:3]");
    ck_assert_str_eq(drawn(placement_from_rule(&arena, rows, &SHAPE(5), &square)),
                     "[0:2] [2:4] [4:5] -");
    expect_refused(
        on_square(sums, (struct rule){RULE_PARTIAL, .reduction = REDUCTION_MAX}, SHAPE(3)),
        "not both sum and max");
    expect_refused(on_square(rows, (struct rule){RULE_AUTO}, SHAPE(3)), "auto is for the whole");
}
END_TEST

/* The first box is the top half of a [10, 10] tensor, and this is the second. */
static const struct placement *under_top_half(int64_t row, int64_t height, int64_t width)
{
    const struct box boxes[] = {{2, false, {0, 0}, {5, 10}}, {2, false, {row, 0}, {height, width}}};
    return on_line((struct rule){RULE_BOXES, .boxes = boxes, .box_count = 2}, SHAPE(10, 10), 2);
}

START_TEST(boxes_that_do_not_tile_are_refused_naming_the_place)
{
    ck_assert_str_eq(drawn(under_top_half(5, 5, 10)), "[0:5, 0:10] [5:10, 0:10]");
    expect_refused(under_top_half(4, 6, 10), "boxes 0 and 1 overlap at [4:5, 0:10]");
    expect_refused(under_top_half(5, 5, 7), "a gap: none holds the element at [5, 7]");
    expect_refused(under_top_half(5, 6, 10), "box 1 sticks out of the tensor [10, 10]: in dim 0");
    expect_refused(under_top_half(INT64_MAX, INT64_MAX, 10), "box 1 sticks out");
    expect_refused(under_top_half(-1, 0, 0), "box 1 sticks out");
}
END_TEST

/* The text that the boxes alone lead to. */
static const char *derived_text(const struct placement *placement, struct shape shape)
{
    struct placement bare = *placement;
    bare.text = NULL;
    return placement_text(&arena, &bare, &shape, &square);
}

START_TEST(the_text_of_a_placement_is_found_again_from_its_boxes)
{
    const struct rule rules[] = {
        rows,
        columns,
        copies,
        sums,
        {RULE_ON, .index = 1},
        {RULE_SHARD, .index = 2, .order = (int64_t[]){1, 0}, .order_count = 2},
    };
    const struct shape shape = SHAPE(9, 13, 12);
    for (size_t i = 0; i < COUNT_OF(rules); i++) {
        for (size_t j = 0; j < COUNT_OF(rules); j++) {
            const struct placement *placement = on_square(rules[i], rules[j], shape);
            struct rules found;
            ck_assert(placement_to_rules(&arena, placement, &shape, &square, &found));
            ck_assert_str_eq(rules_text(&arena, &found), placement->text);
        }
    }
    const struct rule sized = {RULE_SHARD, .index = 1, .sizes = (int64_t[]){5, 0, 8, 0},
                               .size_count = 4};
    ck_assert_str_eq(derived_text(on_line(sized, shape, 4), shape), "shard(1, sizes=[5, 0, 8, 0])");
    ck_assert_str_eq(derived_text(on_square(copies, copies, shape), shape), "replicate");
    ck_assert_str_eq(derived_text(on_square(rows, sums, shape), shape), "[shard(0), partial(sum)]");
}
END_TEST

START_TEST(boxes_that_no_rule_gives_are_written_out)
{
    const struct box boxes[] = {{2, false, {0, 0}, {1, 3}},
                                {2, false, {1, 0}, {1, 1}},
                                {2, false, {1, 1}, {1, 1}},
                                {2, false, {1, 2}, {1, 1}}};
    const struct rule rule = {RULE_BOXES, .boxes = boxes, .box_count = 4};
    ck_assert_str_eq(derived_text(on_line(rule, SHAPE(2, 3), 4), SHAPE(2, 3)),
                     "boxes(offsets=[[0, 0], [1, 0], [1, 1], [1, 2]], "
                     "sizes=[[1, 3], [1, 1], [1, 1], [1, 1]])");
}
END_TEST

Suite *suite_build(void)
{
    Suite *suite = suite_create("placement");
    TCase *tests = suite_add_case(suite, "placement");
    tcase_add_loop_test(tests, chunks_follow_the_rule_of_pytorch, 0, COUNT_OF(chunkings));
    tcase_add_test(tests, chunks_take_sizes_and_an_order);
    tcase_add_test(tests, only_one_member_holds_a_number_that_is_placed_on_it);
    tcase_add_test(tests, each_axis_of_a_mesh_has_its_rule);
    tcase_add_test(tests, boxes_that_do_not_tile_are_refused_naming_the_place);
    tcase_add_test(tests, the_text_of_a_placement_is_found_again_from_its_boxes);
    tcase_add_test(tests, boxes_that_no_rule_gives_are_written_out);
    return suite;
}
