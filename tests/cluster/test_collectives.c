/* as_partial, and the reshards that go by the names of collectives. */
#include "tests/cluster/support/calls.h"

static const struct collective {
    const char *name;
    enum {
        TO_ALL,
        TO_ROOT,
        TO_CHUNKS
    } result;
} collectives[] = {
    {"all_reduce", TO_ALL}, {"reduce_scatter", TO_CHUNKS}, {"reduce", TO_ROOT},
    {"all_gather", TO_ALL}, {"gather", TO_ROOT},           {"scatter", TO_CHUNKS},
    {"broadcast", TO_ALL},  {"all_to_all", TO_CHUNKS},
};

static void check_collective(const struct group *group, const struct collective *collective,
                             enum reduction reduction)
{
    struct shape shape = random_shape(collective->result == TO_CHUNKS, 3);
    struct operand x = operand_random(group, "x", random_arithmetic_dtype(), shape, reduction);
    struct layout layout = layout_replicate(group, shape);
    const char *keyword = "";
    if (collective->result == TO_ROOT) {
        int root = (int)random_between(0, group->size - 1);
        layout = layout_on(group, shape, root);
        keyword = TEXT(", root=%d", root);
    } else if (collective->result == TO_CHUNKS) {
        int dim = (int)random_between(0, shape.dims - 1);
        layout = layout_shard(group, shape, dim);
        keyword = TEXT(", dim=%d", dim);
    }
    const char *text = TEXT("keep y = %s(x%s)", collective->name, keyword);
    RUN(text);
    expect_held(TEXT("%s; %s", x.text, text), "y", group, &layout, x.value, x.tolerance);
}

START_TEST(each_collective_takes_any_source_and_fixes_the_placement)
{
    const struct group *groups[2];
    random_seed(500 + _i);
    cluster_share_with_mesh(cluster_size(_i), groups);
    for (int round = 0; round < random_cases(4); round++)
        for (size_t i = 0; i < COUNT_OF(collectives); i++)
            for (enum reduction reduction = 0; reduction < REDUCTION_COUNT; reduction++)
                check_collective(PICK(groups), &collectives[i], reduction);
    ck_assert_uint_eq(RUN("barrier()").result_count, 0);
}
END_TEST

/* Sizes that take a transport past its small-message path, and that no group size divides. */
START_TEST(long_reductions_are_right_in_every_type)
{
    random_seed(510 + _i);
    const struct group *all = cluster_share(cluster_size(_i));
    for (enum dtype dtype = DTYPE_F64; dtype <= DTYPE_I32; dtype++) {
        enum reduction reduction = REDUCTION_SUM + (dtype + _i) % (REDUCTION_COUNT - 1);
        struct shape shape = SHAPE(dtype == DTYPE_F32 ? 300007 : 30011);
        struct operand p =
            operand_partial(all, "p", array_exact(dtype, shape_stacked(all->size, shape)),
                            layout_partial(all, shape, reduction));
        RUN("keep whole = all_reduce(p); keep chunks = reduce_scatter(p); keep one = reduce(p)");
        struct layout layouts[] = {layout_replicate(all, shape), layout_shard(all, shape, 0),
                                   layout_on(all, shape, 0)};
        expect_held(p.text, "whole", all, &layouts[0], p.value, p.tolerance);
        expect_held(p.text, "chunks", all, &layouts[1], p.value, p.tolerance);
        expect_held(p.text, "one", all, &layouts[2], p.value, p.tolerance);
    }
}
END_TEST

START_TEST(as_partial_gives_each_member_its_contribution_from_any_placement)
{
    random_seed(520);
    const struct group *all = cluster_share(3);
    for (int i = 0; i < random_cases(30); i++) {
        struct array stack = array_exact(random_arithmetic_dtype(), SHAPE(3, random_between(1, 9)));
        struct operand x =
            operand_plain(all, "x", stack, layout_random(all, stack.shape, REDUCTION_NONE));
        const char *name = TEXT("p%d", i), *reduction = reduction_name(random_reduction());
        RUN(TEXT("keep %s = as_partial(x, %s)", name, reduction));
        ck_assert_str_eq(describe(name).placement, TEXT("partial(%s)", reduction));
        for (int member = 0; member < 3; member++) {
            struct array row = reference_narrow(stack, 0, member, 1);
            row.shape = SHAPE(stack.shape.extent[1]);
            expect_bytes(x.text, only_result(job_succeed(get_submit(name, member))), row);
        }
    }
}
END_TEST

/* Every replica must have the same bits, or data-parallel weights would drift apart. */
START_TEST(all_members_get_the_same_rounding)
{
    random_seed(530);
    const struct group *all = cluster_share(4);
    struct array stack = array_random(DTYPE_F32, SHAPE(4, 1001));
    RUN("keep total = all_reduce(as_partial(x, sum))", all, {{"x", stack, "shard(0)"}});
    struct array total = get("total");
    expect_close("total", total, DTYPE_F32, reference_reduce(stack, REDUCTION_SUM), 1e-6);
    struct layout layout = layout_replicate(all, total.shape);
    expect_held("total", "total", all, &layout, total, EVERY_BIT);
}
END_TEST

START_TEST(several_tensors_in_a_collective_are_one_launch)
{
    random_seed(540);
    const struct group *all = cluster_share(4);
    struct shape shapes[] = {SHAPE(5, 10), SHAPE(8, 3)};
    enum dtype dtypes[] = {DTYPE_F32, DTYPE_I64};
    const char *names[] = {"x", "y"}, *results[] = {"a", "b"};
    for (int partial = 0; partial < 2; partial++) {
        struct operand sources[2];
        for (int i = 0; i < 2; i++)
            sources[i] = partial
                             ? operand_random(all, names[i], dtypes[i], shapes[i], REDUCTION_SUM)
                             : operand_plain(all, names[i], array_noise(dtypes[i], shapes[i]),
                                             layout_shard(all, shapes[i], i));
        const char *text =
            TEXT("p, q = %s(x, y); keep a = p; keep b = q", partial ? "all_reduce" : "all_gather");
        ck_assert_uint_eq(RUN(text).collectives, 1);
        for (int i = 0; i < 2; i++) {
            struct layout layout = layout_replicate(all, shapes[i]);
            expect_held(text, results[i], all, &layout, sources[i].value, EVERY_BIT);
        }
    }
}
END_TEST

START_TEST(on_a_mesh_a_collective_works_along_one_axis)
{
    static const struct {
        const char *source, *call, *result;
    } cases[] = {
        {"[shard(0), partial(sum)]", "all_reduce(x, axis=1)", "[shard(0), replicate]"},
        {"[partial(max), shard(1)]", "reduce_scatter(x, dim=0, axis=0)", "[shard(0), shard(1)]"},
        {"[shard(0), partial(sum)]", "reduce(x, root=2, axis=1)", "[shard(0), on(2)]"},
        {"[partial(sum), partial(sum)]", "all_reduce(x, axis=0)", "[replicate, partial(sum)]"},
        {"[shard(0), shard(1)]", "all_gather(x, axis=0)", "[replicate, shard(1)]"},
        {"[shard(0), shard(1)]", "gather(x, root=1, axis=0)", "[on(1), shard(1)]"},
        {"[shard(0), replicate]", "scatter(x, dim=1, axis=1)", "[shard(0), shard(1)]"},
        {"[on(0), shard(1)]", "broadcast(x, axis=0)", "[replicate, shard(1)]"},
        {"[replicate, shard(0)]", "all_to_all(x, dim=1, axis=1)", "[replicate, shard(1)]"},
    };
    random_seed(550);
    cluster_share(8);
    const struct group *mesh = GROUP("mesh", SHAPE(2, 4), 7, 6, 5, 4, 0, 1, 2, 3);
    struct array value = array_exact(DTYPE_F32, SHAPE(5, 9));
    put(mesh, "value", value, "replicate");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        RUN(TEXT("keep x = reshard(value, %s); keep model = reshard(value, %s)", cases[i].source,
                 cases[i].result));
        RUN(TEXT("keep y = %s", cases[i].call));
        ck_assert_str_eq(describe("y").placement, describe("model").placement);
        expect_equal(cases[i].call, get("y"), value);
    }
}
END_TEST

START_TEST(on_a_mesh_as_partial_takes_one_contribution_for_each_step_of_an_axis)
{
    random_seed(560);
    cluster_share(8);
    const struct group *mesh = GROUP("mesh", SHAPE(2, 4), 0, 1, 2, 3, 4, 5, 6, 7);
    for (int axis = 0; axis < 2; axis++) {
        for (enum reduction reduction = REDUCTION_SUM; reduction < REDUCTION_COUNT; reduction++) {
            struct array stack = array_exact(DTYPE_I32, SHAPE(mesh->mesh.extent[axis], 7, 3));
            struct operand x =
                operand_plain(mesh, "x", stack, layout_random(mesh, stack.shape, REDUCTION_NONE));
            const char *text = TEXT("return all_reduce(as_partial(x, %s, axis=%d), axis=%d)",
                                    reduction_name(reduction), axis, axis);
            expect_equal(TEXT("%s; %s", x.text, text), EVALUATE(text),
                         reference_reduce(stack, reduction));
        }
    }
}
END_TEST

START_TEST(a_barrier_waits_for_every_member)
{
    cluster_share(3);
    RUN("barrier()");
    agent_freeze(2);
    tshard_job *job = SUBMIT("barrier()");
    await_job(job, "running");
    ck_assert_int_eq(tshard_wait(job, 100), TSHARD_PENDING);
    agent_thaw(2);
    job_succeed(job);
}
END_TEST

Suite *suite_build(void)
{
    Suite *suite = suite_create("collectives");
    TCase *tests = cluster_add_case(suite, "collectives");
    cluster_add_sized_test(tests, each_collective_takes_any_source_and_fixes_the_placement);
    cluster_add_sized_test(tests, long_reductions_are_right_in_every_type);
    tcase_add_test(tests, as_partial_gives_each_member_its_contribution_from_any_placement);
    tcase_add_test(tests, all_members_get_the_same_rounding);
    tcase_add_test(tests, several_tensors_in_a_collective_are_one_launch);
    tcase_add_test(tests, on_a_mesh_a_collective_works_along_one_axis);
    tcase_add_test(tests, on_a_mesh_as_partial_takes_one_contribution_for_each_step_of_an_axis);
    tcase_add_test(tests, a_barrier_waits_for_every_member);
    return suite;
}
