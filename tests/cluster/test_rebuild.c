/* Shards that an agent loses come back from a replica or a file, or the tensor says why not. */
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "tests/cluster/support/checkpoint.h"

static void crash(int rank)
{
    agent_kill(rank);
    await_rank(rank, "down");
    agent_restart(rank);
}

static struct array member_shard(const char *name, int member)
{
    return only_result(job_succeed(get_submit(name, member)));
}

/* Every member's own bytes, of which a `get` of the whole would see only one replica. */
static struct model shards_of(struct model model, int members)
{
    struct model shards = {0};
    for (size_t i = 0; i < model.count; i++)
        for (int member = 0; member < members; member++)
            model_add(&shards, TEXT("%s on %d", model.entries[i].name, member),
                      member_shard(model.entries[i].name, member));
    return shards;
}

START_TEST(replicas_and_terms_are_copied_and_the_rest_is_lost)
{
    CLUSTER_START(4, .communicators = 2);
    const struct group *mesh = GROUP("mesh", SHAPE(2, 2), 2, 0, 3, 1);
    struct model model = {0};
    static const char *const placements[] = {"replicate", "[shard(0), replicate]",
                                             "[replicate, shard(1)]", "[partial(sum), replicate]"};
    for (size_t i = 0; i < COUNT_OF(placements); i++) {
        model_add(&model, TEXT("t%zu", i), array_exact(DTYPE_F32, SHAPE(301, 257)));
        put(mesh, model.entries[i].name, model.entries[i].value, placements[i]);
    }
    RUN("keep mine = reshard(t1, replicate)");
    put(mesh, "only", model.entries[0].value, "shard(0)");
    struct model before = shards_of(model, 4);
    for (int rank = 0; rank < 4; rank += 3) {
        crash(rank);
        /* These do not wait for the state: they queue behind the rebuild. */
        expect_model(shards_of(model, 4), before);
        expect_bytes("kept", member_shard("mine", rank ? 2 : 1), model.entries[1].value);
    }
    EXPECT_FAILURE(TRY("return only"), TSHARD_LOST, "only", "no replica and no file");
}
END_TEST

START_TEST(a_loaded_checkpoint_comes_back_in_any_placement)
{
    static const char *const placements[] = {"shard(0)", "shard(1)", "on(1)",
                                             "shard(0, order=[2,0,1])"};
    const struct group *all = CLUSTER_START(3, .nodes = "abb", .private_data = true);
    struct model model = model_random();
    for (size_t i = 0; i < COUNT_OF(placements); i++)
        model_add(&model, TEXT("placed%zu", i), array_random(DTYPE_F32, SHAPE(77, 31, 5)));
    model_add(&model, "placed_long", array_random(DTYPE_F32, SHAPE(3, 1100003)));
    for (int i = 0; i < 20; i++)
        model_add(&model, TEXT("small%d", i), array_random(DTYPE_F32, SHAPE(i + 1)));
    /* With _i, rank 1 cannot see the files, and rank 0 reads them for it. */
    const char *path = test_path(_i & 1 ? "data-a/model" : "data-b/model");
    folder_write(path, model, 2);
    job_succeed(
        LOAD(path, all, .dtype = _i & 2 ? "f64" : NULL, .place_count = 5,
             .place_patterns = STRINGS("placed0", "placed1", "placed2", "placed3", "placed_long"),
             .placements =
                 STRINGS(placements[0], placements[1], placements[2], placements[3], "shard(0)")));
    struct model before = shards_of(model, 3);
    crash(1);
    expect_model(shards_of(model, 3), before);

    /* A power cut. */
    daemon_stop(SIGKILL);
    for (int rank = 0; rank < 3; rank++)
        agent_kill(rank);
    daemon_start("state");
    for (int rank = 0; rank < 3; rank++)
        agent_restart(rank);
    expect_model(shards_of(model, 3), before);
}
END_TEST

START_TEST(the_last_save_is_the_source_and_outlasts_the_daemon)
{
    const struct group *all = CLUSTER_START(2);
    struct model model = {0};
    model_add(&model, "a", array_noise(DTYPE_BF16, SHAPE(40, 9)));
    model_add(&model, "b", array_noise(DTYPE_I64, SHAPE(7, 30)));
    const char *first = test_path("data/first.safetensors");
    safetensors_write(first, model);
    job_succeed(LOAD(first, all, .place_count = 2, .place_patterns = STRINGS("a", "b"),
                     .placements = STRINGS("shard(0)", "shard(1)")));
    RUN("store sum = as_partial(ones([2, 5], placement=shard(0)), sum)");
    job_succeed(
        SAVE(test_path(_i ? "data/saved" : "data/saved.safetensors"), .max_file_bytes = 100));
    RUN("store newer = b + b");
    ck_assert_int_eq(unlink(first), 0);
    daemon_stop(SIGKILL);
    agent_kill(0);
    daemon_start("state");
    agent_restart(0);
    await_rank(1, "ready");
    expect_sharded("a", all, 0, model_find(model, "a"));
    expect_sharded("b", all, 1, model_find(model, "b"));
    EXPECT_FAILURE(TRY("return newer"), TSHARD_LOST, "no replica and no file");
    expect_bytes("sum", get("sum"), ARRAY(DTYPE_F32, SHAPE(5), 2, 2, 2, 2, 2));
}
END_TEST

static struct model load_three(const char *path, const struct group *group)
{
    struct model model = {0};
    for (int i = 0; i < 3; i++)
        model_add(&model, TEXT("t%d", i), array_noise(DTYPE_U8, SHAPE(2, 5000)));
    safetensors_write(path, model);
    job_succeed(LOAD(path, group, .place_count = 1, .place_patterns = STRINGS("*"),
                     .placements = STRINGS("shard(0)")));
    return model;
}

START_TEST(one_changed_bit_loses_that_tensor_alone)
{
    const struct group *all = CLUSTER_START(2);
    const char *path = test_path("data/m.safetensors");
    struct model model = load_three(path, all);
    struct model changed = safetensors_read(path);
    /* Of t1 in rank 1's shard, and of t2 in the shard that survives. */
    ((char *)model_find(changed, "t1").data)[7777] ^= 1;
    ((char *)model_find(changed, "t2").data)[77] ^= 1;
    safetensors_write(path, changed);
    crash(1);
    EXPECT_FAILURE(TRY("return t1"), TSHARD_LOST, "t1", path, "has changed");
    expect_sharded("t0", all, 0, model_find(model, "t0"));
    expect_sharded("t2", all, 0, model_find(model, "t2"));
    await_memory_used(25000);
    while (rank_info(1).memory_allocated != 10000)
        keep_waiting("rank 1 to hold just the two shards");
}
END_TEST

START_TEST(a_file_that_is_gone_or_short_is_named_and_may_come_back)
{
    const struct group *all = CLUSTER_START(2);
    const char *path = test_path("data/m.safetensors");
    struct model model = load_three(path, all);
    if (_i)
        safetensors_write(path, (struct model){model.entries, 0});
    else
        ck_assert_int_eq(unlink(path), 0);
    crash(0);
    ck_assert_ptr_nonnull(strstr(await_tensor("t2", "lost"), path));
    EXPECT_FAILURE(TRY("return t0"), TSHARD_LOST, path, _i ? "has changed" : "no such file");
    expect_group_works(all);
    safetensors_write(path, model);
    crash(0);
    expect_stored(model);
}
END_TEST

START_TEST(a_rebuild_that_has_no_room_waits_for_it)
{
    CLUSTER_START(3, .memory = MIB);
    const struct group *all = GROUP("all", FLAT, 0, 1, 2), *one = GROUP("one", FLAT, 1);
    struct array w = array_noise(DTYPE_U8, SHAPE(600 * KIB));
    put(all, "w", w, "replicate");
    agent_kill(2);
    await_rank(2, "down");
    crash(1);
    put(one, "squatter", w, "replicate");
    agent_restart(2);
    while (!strstr(await_tensor("w", "unavailable"), "does not fit"))
        keep_waiting("the rebuild to be refused");
    delete_tensors("squatter");
    await_tensor("w", "ready");
    expect_bytes("w", member_shard("w", 1), w);
    expect_bytes("w", member_shard("w", 2), w);
}
END_TEST

Suite *suite_build(void)
{
    Suite *suite = suite_create("rebuild");
    TCase *tests = cluster_add_case(suite, "rebuild");
    tcase_add_test(tests, replicas_and_terms_are_copied_and_the_rest_is_lost);
    tcase_add_loop_test(tests, a_loaded_checkpoint_comes_back_in_any_placement, 1, 3);
    tcase_add_loop_test(tests, the_last_save_is_the_source_and_outlasts_the_daemon, 0, 2);
    tcase_add_test(tests, one_changed_bit_loses_that_tensor_alone);
    tcase_add_loop_test(tests, a_file_that_is_gone_or_short_is_named_and_may_come_back, 0, 2);
    tcase_add_test(tests, a_rebuild_that_has_no_room_waits_for_it);
    return suite;
}
