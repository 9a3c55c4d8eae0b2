/* Programs that would take unbounded time or memory to plan. If one is not refused, its test runs
 * into the suite's time limit. */
#include "daemon/planner/graph.h"
#include "tests/unit/planner/world.h"

START_TEST(text_past_a_limit_is_refused)
{
    world_start(2, GIB);
    plan_of(repeated("1", " ", MAX_PROGRAM_BYTES - 1, ""));
    expect_refusal(repeated("1", " ", MAX_PROGRAM_BYTES, ""), "the limit is 1048576");
    plan_of(repeated("", "-", MAX_NESTING - 1, "1"));
    expect_refusal(repeated("", "-", MAX_NESTING, "1"), "1:201: the expression is nested");
    expect_refusal(repeated("", "f([", 100000, ""), "nested more than 200 deep");
    expect_refusal(repeated("store ", "n", MAX_NAME_BYTES + 1, " = 1"), "the limit is 1024");
}
END_TEST

START_TEST(too_many_ops_are_refused_before_any_is_placed)
{
    world_start(100, GIB);
    run("store x = ones(4)");
    expect_refusal(repeated("x", "+x", MAX_OPS, ""), "over 100000 ops");
    expect_refusal(repeated("all_gather(x", ",x", 400000, ")"), "over 100000 ops");
    expect_refusal(repeated("return x", ",x", MAX_OPS, ""), "over 100000 ops");
    expect_refusal(
        TEXT("%s%s", repeated("l = [x", ",x", 50000, "]"), repeated("", ";cat(l)", 100000, "")),
        "over 100000 ops");
    expect_refusal(repeated("x", "+x", 4000, ""), "4001 ops; on 100 members the limit is 4000");
}
END_TEST

/* Four short lines make a list that stands for a million entries. */
static const char *nested_lists(const char *entry)
{
    return TEXT("a = [%s%s]\nb = [a%s]\nc = [b%s]\n", entry,
                repeated("", TEXT(",%s", entry), 99, ""), repeated("", ",a", 99, ""),
                repeated("", ",b", 99, ""));
}

START_TEST(lists_of_lists_cannot_multiply_without_bound)
{
    world_start(2, GIB);
    expect_refusal(TEXT("%stensor([c, c])", nested_lists("1")), "over 1048576 elements");
    expect_refusal(repeated(nested_lists("1"), "tensor(c);", 50000, ""), "too large to plan");
    expect_refusal(repeated(nested_lists("[]"), "tensor(c);", 50000, ""), "too large to plan");
}
END_TEST

START_TEST(a_shard_that_no_rank_could_hold_is_refused)
{
    world_start(2, 8 * MIB);
    expect_refusal("zeros(4294967296, 4294967296)", "too large; the limit is 256 TiB");
    const struct error made = expect_refusal("all_to_all(zeros(4194304, 4194304))", "32.0 TiB");
    ck_assert_int_eq(made.code, ERROR_MEMORY);
    add_input("x", DTYPE_F32, (struct shape){2, {8192, 1024}});
    const struct error sent =
        expect_refusal("store w = x", "input x: a shard of shape [4096, 1024]");
    ck_assert_int_eq(sent.code, ERROR_MEMORY);
}
END_TEST

START_TEST(the_largest_group_is_planned_where_its_steps_are_few)
{
    world_start(MAX_RANKS, GIB);
    run("store w = ones(8192, 64, placement=shard(0))");
    const struct plan *plan = plan_of("all_reduce(reshard(linear(ones(64), w), partial(sum)))");
    ck_assert_str_eq(launches_of(plan), "all_reduce");
}
END_TEST

START_TEST(millions_of_transfers_are_refused)
{
    world_start(MAX_RANKS, GIB);
    expect_refusal("all_to_all(ones(4096, 4096))", "1:1: all_to_all: the job is too large to plan");
}
END_TEST

Suite *suite_build(void)
{
    Suite *suite = suite_create("planner limits");
    TCase *tests = suite_add_case(suite, "limits");
    tcase_add_test(tests, text_past_a_limit_is_refused);
    tcase_add_test(tests, too_many_ops_are_refused_before_any_is_placed);
    tcase_add_test(tests, lists_of_lists_cannot_multiply_without_bound);
    tcase_add_test(tests, a_shard_that_no_rank_could_hold_is_refused);
    tcase_add_test(tests, the_largest_group_is_planned_where_its_steps_are_few);
    tcase_add_test(tests, millions_of_transfers_are_refused);
    return suite;
}
