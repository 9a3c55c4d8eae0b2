/* Programs that would take unbounded time or memory to plan. If one is not refused, its test runs
 * into the suite's time limit. */
#include <string.h>
#include <sys/resource.h>

#include "daemon/planner/graph/graph.h"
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

START_TEST(names_cannot_nest_lists_without_bound)
{
    world_start(2, GIB);
    plan_of(repeated("a = 1", ";a = [a]", MAX_NESTING, ""));
    expect_refusal(repeated("a = 1", ";a = [a]", MAX_NESTING + 1, ""),
                   "the list is nested more than 200 deep");
}
END_TEST

START_TEST(thousands_of_training_steps_fit_in_one_program)
{
    world_start(1, GIB);
    plan_of(repeated("w = ones(4)", "; w = w - grad(sum(square(w)), w) * 0.1", 4000, "; return w"));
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

/* Each stands for gigabytes, and passes the limit in another part of the planner. */
static const struct {
    int ranks;
    const char *start, *line;
    size_t count;
} short_programs[] = {
    {2, "x = ones(4); y = sum(tanh(x) * gelu(x))", "; y = sum(tanh(grad(y, x)))", 25},
    {16, "x = ones(16, placement=shard(0)); y = sum(tanh(x) * gelu(x))",
     "; y = sum(tanh(grad(y, x))); y", 7},
    {2,
     "a = [1, 1, 1, 1, 1, 1, 1, 1]; a = [a, a, a, a, a, a, a, a]; a = [a, a, a, a, a, a, a, a];"
     "a = [a, a, a, a, a, a, a, a]; a = [a, a, a, a, a, a, a, a]; a = [a, a, a, a, a, a, a, a]",
     "; tensor(a)", 40},
    {64, "x = ones(64, 64, placement=shard(0))", "; all_to_all(x)", 300},
};

/* check runs each test in a process of its own, so the peak is that of this one program. */
START_TEST(a_short_program_is_refused_before_it_takes_much_memory)
{
    int ranks = short_programs[_i].ranks;
    world_start(ranks, GIB);
    const char *text =
        repeated(short_programs[_i].start, short_programs[_i].line, short_programs[_i].count, "");
    expect_refusal(text, "MiB of the daemon's memory, which is the limit");
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
    struct rusage usage;
    ck_assert_int_eq(getrusage(RUSAGE_SELF, &usage), 0);
    int64_t limit = 128 * MIB + 4 * KIB * (int64_t)strlen(text) + 2 * MIB * ranks;
    ck_assert_int_lt(usage.ru_maxrss * KIB, limit + 16 * MIB);
#endif
}
END_TEST

START_TEST(a_program_with_as_many_ops_as_are_allowed_is_planned)
{
    world_start(MAX_MEMBER_OPS / MAX_OPS, GIB);
    plan_of(repeated("x = ones(4, placement=shard(0)); x", "+x", 99,
                     repeated("", repeated(";x", "+x", 99, ""), 1000, "")));
}
END_TEST

Suite *suite_build(void)
{
    Suite *suite = suite_create("planner limits");
    TCase *tests = suite_add_case(suite, "limits");
    tcase_add_test(tests, text_past_a_limit_is_refused);
    tcase_add_test(tests, too_many_ops_are_refused_before_any_is_placed);
    tcase_add_test(tests, lists_of_lists_cannot_multiply_without_bound);
    tcase_add_test(tests, names_cannot_nest_lists_without_bound);
    tcase_add_test(tests, thousands_of_training_steps_fit_in_one_program);
    tcase_add_test(tests, a_shard_that_no_rank_could_hold_is_refused);
    tcase_add_test(tests, the_largest_group_is_planned_where_its_steps_are_few);
    tcase_add_test(tests, millions_of_transfers_are_refused);
    tcase_add_loop_test(tests, a_short_program_is_refused_before_it_takes_much_memory, 0,
                        COUNT_OF(short_programs));
    tcase_add_test(tests, a_program_with_as_many_ops_as_are_allowed_is_planned);
    return suite;
}
