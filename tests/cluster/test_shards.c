/* Where shards go: known answers that other sharding libraries have got wrong, auto, and groups. */
#include "tests/cluster/support/calls.h"

static void expect_chunks(const struct group *group, int64_t length, const char *placement,
                          const int64_t *chunks)
{
    struct array x = array_noise(DTYPE_F32, SHAPE(length));
    put(group, "x", x, placement);
    struct layout layout = layout_replicate(group, x.shape);
    for (int member = 0, offset = 0; member < group->size; offset += (int)chunks[member++])
        layout.boxes[member] = (struct box){1, false, {offset}, {chunks[member]}};
    expect_held(placement, "x", group, &layout, x, EVERY_BIT);
    expect_bytes(placement, get("x"), x);
}

START_TEST(chunks_over_four_follow_pytorch)
{
    const struct group *all = cluster_share(4);
    expect_chunks(all, 13, "shard(0)", (int64_t[MOST_RANKS]){4, 4, 4, 1});
    expect_chunks(all, 5, "shard(0)", (int64_t[MOST_RANKS]){2, 2, 1, 0});
    expect_chunks(all, 0, "shard(0)", (int64_t[MOST_RANKS]){0, 0, 0, 0});
    expect_chunks(all, 13, "shard(0, sizes=[5,0,8,0])", (int64_t[MOST_RANKS]){5, 0, 8, 0});
    expect_chunks(GROUP("mesh", SHAPE(2, 2), 0, 1, 2, 3), 5, "[shard(0), shard(0)]",
                  (int64_t[MOST_RANKS]){2, 1, 1, 1});
}
END_TEST

START_TEST(chunks_over_eight_follow_pytorch)
{
    const struct group *all = cluster_share(8);
    expect_chunks(all, 85742, "shard(0)",
                  (int64_t[]){10718, 10718, 10718, 10718, 10718, 10718, 10718, 10716});
    expect_chunks(all, 3, "shard(0)", (int64_t[]){1, 1, 1, 0, 0, 0, 0, 0});
}
END_TEST

START_TEST(order_names_the_member_of_each_chunk)
{
    cluster_share(3);
    RUN("store x = arange(5, placement=shard(0, order=[2, 0, 1]))");
    struct array held[] = {ARRAY(DTYPE_F32, SHAPE(2), 2, 3), ARRAY(DTYPE_F32, SHAPE(1), 4),
                           ARRAY(DTYPE_F32, SHAPE(2), 0, 1)};
    for (int member = 0; member < 3; member++)
        expect_equal("x", only_result(job_succeed(get_submit("x", member))), held[member]);
}
END_TEST

START_TEST(a_member_with_an_empty_shard_takes_part_in_everything)
{
    static const char *const identities[] = {
        "x + x - x",
        "x * 2 / 2",
        "cast(cast(x, f64), f32)",
        "tensor([[1, 0], [0, 1]], placement=shard(1)) @ x",
        "linear(x, tensor([[1, 0, 0], [0, 1, 0], [0, 0, 1]], placement=shard(0)), zeros([3]))",
        "permute(transpose(x, 0, 1), [1, 0])",
        "reshape(reshape(x, [6]), [2, 3])",
        "cat([narrow(x, 0, 0, 1), narrow(x, 0, 1, 1)])",
        "all_gather(x)",
        "broadcast(gather(x, root=3))",
        "scatter(gather(x, root=3), dim=0)",
        "all_to_all(x, dim=1)",
        "all_reduce(reshard(x, partial(sum)))",
        "reduce_scatter(reshard(x, partial(max)), dim=0)",
        "reduce(reshard(x, partial(prod)), root=3)",
    };
    const struct group *all = cluster_share(4);
    struct array x = ARRAY(DTYPE_F32, SHAPE(2, 3), 1, -2, 3, -4, 5, -6);
    put(all, "x", x, "shard(0)");
    ck_assert_int_eq(describe("x").boxes[3].extent[0], 0);
    for (size_t i = 0; i < COUNT_OF(identities); i++)
        expect_equal(identities[i], EVALUATE(TEXT("return %s", identities[i])), x);
    ck_assert_uint_eq(array_bytes(only_result(job_succeed(get_submit("x", 3)))), 0);
}
END_TEST

START_TEST(no_padding_shows_in_what_is_gathered)
{
    const struct group *all = cluster_share(4);
    struct array x = array_noise(DTYPE_F32, SHAPE(5, 10));
    struct layout whole = layout_replicate(all, x.shape);
    for (int dim = 0; dim < 2; dim++) {
        RUN("store y = all_gather(x)", all, {{"x", x, TEXT("shard(%d)", dim)}});
        expect_held("gathered", "y", all, &whole, x, EVERY_BIT);
        await_memory_used(4 * (int64_t)array_bytes(x));
    }
}
END_TEST

START_TEST(groups_on_two_nodes_split_by_their_own_size_and_work_at_once)
{
    CLUSTER_START(4, .nodes = "aabb");
    const struct group *left = GROUP("left", FLAT, 0, 1), *right = GROUP("right", FLAT, 2, 3);
    struct array x = array_noise(DTYPE_F32, SHAPE(3, 8));
    put(left, "l", x, "shard(1)");
    put(right, "r", x, "shard(1)");
    ck_assert_int_eq(describe("r").boxes[1].extent[1], 4);
    expect_sharded("l", left, 1, x);
    expect_sharded("r", right, 1, x);

    expect_group_works(left);
    agent_freeze(0);
    tshard_job *stalled = SUBMIT("return all_gather(l)");
    await_job(stalled, "running");
    expect_bytes("right", EVALUATE("return all_gather(r)"), x);
    agent_thaw(0);
    expect_bytes("left", only_result(job_succeed(stalled)), x);
}
END_TEST

START_TEST(a_rank_uses_its_own_device_and_not_the_one_of_its_number)
{
    CLUSTER_START(2, .nodes = "ab");
    const tshard_cluster_info *info;
    MUST(tshard_cluster_show(client, &info));
    ck_assert_str_eq(info->ranks[1]->node, "node-b");
    ck_assert_str_eq(info->ranks[1]->device, backend_is_cuda() ? "cuda:0" : "cpu");
    tshard_free(info);
    expect_equal("sum", EVALUATE("return all_reduce(as_partial(tensor([1, 2]), sum))"),
                 ARRAY(DTYPE_F32, SCALAR, 3));
}
END_TEST

static struct outcome try_boxes(int second_offset, int first_rows, int second_rows)
{
    return TRY(TEXT("store x = zeros([10, 5], placement=boxes(offsets=[[0, 0], [%d, 0]], "
                    "sizes=[[%d, 5], [%d, 5]]))",
                    second_offset, first_rows, second_rows));
}

START_TEST(boxes_that_do_not_tile_are_refused_by_place)
{
    cluster_share(2);
    EXPECT_FAILURE(try_boxes(4, 7, 6), TSHARD_INVALID, "overlap", "4:7");
    EXPECT_FAILURE(try_boxes(7, 4, 3), TSHARD_INVALID, "gap", "[4");
    EXPECT_FAILURE(try_boxes(5, 5, 7), TSHARD_INVALID, "box 1", "dim 0", "[10, 5]");
    ck_assert_uint_eq(tensor_count(), 0);
}
END_TEST

START_TEST(auto_replicates_small_tensors_and_splits_large_ones)
{
    const struct group *all = CLUSTER_START(4, .memory = 8 * MIB);
    struct array small = array_noise(DTYPE_F32, SHAPE(10, 10));
    struct array large = array_noise(DTYPE_F32, SHAPE(3, 1024, 1024));
    put(all, "small", small, NULL);
    put(all, "large", large, NULL);
    ck_assert_str_eq(describe("small").placement, "replicate");
    expect_bytes("large", get("large"), large);
    await_memory_used((int64_t)(4 * array_bytes(small) + array_bytes(large)));
}
END_TEST

START_TEST(auto_gives_less_to_a_rank_with_less_free_memory)
{
    const struct group *all = CLUSTER_START(3, .memory = 16 * MIB);
    RUN("store ballast = zeros([13, 1024, 256], placement=on(1))");
    struct array large = array_noise(DTYPE_F32, SHAPE(6 * 1024, 1024));
    put(all, "large", large, NULL);
    expect_bytes("large", get("large"), large);
}
END_TEST

static int nodes_of_new_group(const char *nodes, size_t size)
{
    const tshard_group_info *group;
    tshard_group_options options = {sizeof options, .rank_count = size};
    MUST(tshard_group_create(client, TEXT("size%zu", size), &options, &group));
    ck_assert_uint_eq(group->rank_count, size);
    unsigned used = 0, ranks = 0;
    for (size_t member = 0; member < size; member++) {
        used |= 1U << (nodes[group->ranks[member]] - 'a');
        ranks |= 1U << group->ranks[member];
    }
    tshard_free(group);
    ck_assert_int_eq(__builtin_popcount(ranks), (int)size);
    return __builtin_popcount(used);
}

START_TEST(a_group_of_a_size_takes_the_fewest_nodes)
{
    static const char nodes[] = "abcbccdc";
    static const int fewest[] = {1, 1, 1, 1, 2, 2, 3, 4};
    CLUSTER_START(8, .nodes = nodes);
    for (size_t size = 1; size <= 8; size++)
        ck_assert_int_eq(nodes_of_new_group(nodes, size), fewest[size - 1]);
}
END_TEST

Suite *suite_build(void)
{
    Suite *suite = suite_create("shards");
    TCase *tests = cluster_add_case(suite, "shards");
    tcase_add_test(tests, chunks_over_four_follow_pytorch);
    tcase_add_test(tests, chunks_over_eight_follow_pytorch);
    tcase_add_test(tests, order_names_the_member_of_each_chunk);
    tcase_add_test(tests, a_member_with_an_empty_shard_takes_part_in_everything);
    tcase_add_test(tests, no_padding_shows_in_what_is_gathered);
    tcase_add_test(tests, groups_on_two_nodes_split_by_their_own_size_and_work_at_once);
    tcase_add_test(tests, a_rank_uses_its_own_device_and_not_the_one_of_its_number);
    tcase_add_test(tests, boxes_that_do_not_tile_are_refused_by_place);
    tcase_add_test(tests, auto_replicates_small_tensors_and_splits_large_ones);
    tcase_add_test(tests, auto_gives_less_to_a_rank_with_less_free_memory);
    tcase_add_test(tests, a_group_of_a_size_takes_the_fewest_nodes);
    return suite;
}
