/* Saving checkpoints: exact, at any group size, and never at the cost of the previous one. */
#include <unistd.h>

#include "tests/cluster/support/checkpoint.h"

static const char *const targets[] = {"data/model.safetensors", "data/model"};

static struct model read_target(int target)
{
    return (target == 0 ? safetensors_read : folder_read)(test_path(targets[target]));
}

static struct model put_random_model(const struct group *group)
{
    struct model model = model_random();
    model_put(group, model);
    return model;
}

START_TEST(what_is_saved_is_what_was_stored)
{
    const struct group *groups[2];
    random_seed(1000 + _i);
    cluster_share_with_mesh(cluster_size(_i), groups);
    /* The second round replaces the first round's checkpoints. */
    for (int round = 0; round < 2; round++) {
        struct model model = put_random_model(groups[round]);
        struct operand p =
            operand_random(groups[round], "p", DTYPE_I32, SHAPE(9, 4), REDUCTION_SUM);
        RUN("store partial = reshard(p, partial(sum))");
        model_add(&model, "partial", p.value);
        for (int target = 0; target < 2; target++) {
            job_succeed(SAVE(test_path(targets[target])));
            expect_model(read_target(target), model);
        }
    }
    ck_assert_uint_eq(folder_count(test_path("data")), 2);
}
END_TEST

START_TEST(saved_from_eight_ranks_it_loads_on_three)
{
    random_seed(1010);
    struct model model = put_random_model(cluster_share(8));
    job_succeed(SAVE(test_path("data/model"), .max_file_bytes = 4 * KIB));
    delete_tensors("*");
    const struct group *three = GROUP("three", FLAT, 6, 1, 4);
    job_succeed(LOAD(test_path("data/model"), three, .place_patterns = STRINGS("layers.*"),
                     .placements = STRINGS("shard(0)"), .place_count = 1));
    expect_stored(model);
    expect_sharded("layers.0.weight", three, 0, model_find(model, "layers.0.weight"));
}
END_TEST

START_TEST(a_split_save_has_an_index_and_leaves_no_stale_file)
{
    const struct group *all = cluster_share(3);
    const char *path = test_path("data/model");
    struct model model = {0};
    for (int i = 0; i < 6; i++)
        model_add(&model, TEXT("w%d", i), array_noise(DTYPE_U8, SHAPE(100, 100)));
    model_put(all, model);
    job_succeed(SAVE(path, .max_file_bytes = 25000));
    ck_assert_uint_eq(folder_count(path), 4);
    ck_assert_uint_eq(safetensors_read(TEXT("%s/model-00002-of-00003.safetensors", path)).count, 2);
    expect_model(folder_read(path), model);

    job_succeed(SAVE(path, .patterns = STRINGS("w[01]", "w2"), .pattern_count = 2));
    ck_assert_uint_eq(folder_count(path), 1);
    model.count = 3;
    expect_model(folder_read(path), model);
}
END_TEST

START_TEST(tensors_of_several_groups_are_saved_together_through_a_named_one)
{
    random_seed(1020);
    cluster_share(3);
    struct model model = {0};
    model_add(&model, "l", array_noise(DTYPE_F32, SHAPE(5, 7)));
    model_add(&model, "r", array_noise(DTYPE_F16, SHAPE(3, 9)));
    put(GROUP("left", FLAT, 0, 1), "l", model.entries[0].value, "shard(1)");
    const struct group *right = GROUP("right", FLAT, 2, 1);
    put(right, "r", model.entries[1].value, "shard(1)");
    EXPECT_FAILURE(job_finish(SAVE(test_path(targets[0]))), TSHARD_INVALID, "left", "right");
    tshard_job_options options = job_options(right);
    MUST(tshard_save(client, test_path(targets[0]), NULL, &options, NULL));
    expect_model(read_target(0), model);
    expect_stored(model);
}
END_TEST

START_TEST(shards_are_streamed_to_the_node_of_member_zero)
{
    random_seed(1030);
    CLUSTER_START(4, .nodes = "abbc", .private_data = true, .memory = 4 * MIB);
    struct model model = put_random_model(GROUP("turned", FLAT, 3, 0, 1, 2));
    job_succeed(SAVE(test_path("data-c/model"), .max_file_bytes = 4 * KIB));
    expect_model(folder_read(test_path("data-c/model")), model);
    EXPECT_FAILURE(job_finish(SAVE(test_path("data-a/model"))), TSHARD_DENIED, "--data-dir");
    ck_assert_uint_eq(folder_count(test_path("data-a")), 0);
}
END_TEST

START_TEST(unrelated_files_are_never_replaced)
{
    cluster_share(2);
    RUN("store w = ones([4])");
    make_folder(test_path("data/thesis"));
    const char *notes = test_path("data/thesis/notes.txt");
    file_write_text(notes, "years of work");
    job_succeed(SAVE(test_path("data/thesis")));
    EXPECT_FAILURE(job_finish(SAVE(notes)), ANY_FAILURE, "notes.txt");
    ck_assert_str_eq(file_read(notes).data, "years of work");
    ck_assert_uint_eq(folder_count(test_path("data/thesis")), 2);
    ck_assert_uint_eq(folder_count(test_path("data")), 1);
}
END_TEST

START_TEST(nothing_outside_the_data_folder_is_written)
{
    static const char *const paths[] = {"data-other/w.safetensors", "data/../data-other/w",
                                        "data/link/w.safetensors"};
    cluster_share(2);
    RUN("store w = ones([4])");
    make_folder(test_path("data-other"));
    ck_assert_int_eq(symlink("../data-other", test_path("data/link")), 0);
    for (size_t i = 0; i < COUNT_OF(paths); i++)
        EXPECT_FAILURE(job_finish(SAVE(test_path(paths[i]))), TSHARD_DENIED, "--data-dir");
    ck_assert_uint_eq(folder_count(test_path("data-other")), 0);
}
END_TEST

/* A save is staged beside a file, and inside a folder. */
static bool is_staged(int target)
{
    return folder_count(test_path(target == 0 ? "data" : targets[target])) > 1;
}

static void expect_only_the_old_checkpoint(int target, struct model old)
{
    expect_model(read_target(target), old);
    while (is_staged(target))
        keep_waiting("the unfinished checkpoint to be removed");
}

START_TEST(a_full_disk_leaves_the_old_checkpoint)
{
    random_seed(1040);
    make_folder(test_path("data"));
    mount_private_tmpfs(test_path("data"), "2m");
    struct model old = put_random_model(CLUSTER_START(3));
    job_succeed(SAVE(test_path(targets[_i])));
    RUN("store big = ones([1024, 1024], placement=shard(0))");
    EXPECT_FAILURE(job_finish(SAVE(test_path(targets[_i]))), TSHARD_SYSTEM, "space");
    expect_only_the_old_checkpoint(_i, old);
    delete_tensors("big");
    job_succeed(SAVE(test_path(targets[_i])));
}
END_TEST

START_TEST(a_killed_agent_leaves_the_old_checkpoint)
{
    random_seed(1050);
    struct model old = put_random_model(CLUSTER_START(3));
    job_succeed(SAVE(test_path(targets[_i])));
    RUN("store new = ones([300, 300], placement=shard(0))");
    agent_freeze(2);
    tshard_job *job = SAVE(test_path(targets[_i]));
    while (!is_staged(_i))
        keep_waiting("the save to begin writing");
    agent_kill(2);
    EXPECT_FAILURE(job_finish(job), ANY_FAILURE, "rank 2");
    expect_only_the_old_checkpoint(_i, old);
}
END_TEST

START_TEST(a_tensor_bigger_than_any_agent_is_loaded_saved_and_fetched)
{
    random_seed(1060);
    /* With its communicator, an agent on the CPU has 100 MiB. */
    CLUSTER_START(4, .memory = 98 * MIB);
    struct model model = {0};
    model_add(&model, "w", array_noise(DTYPE_F32, SHAPE(8192, 8192)));
    const char *path = test_path(targets[0]);
    safetensors_write(path, model);
    job_succeed(LOAD(path, NULL));
    ck_assert_int_eq(unlink(path), 0);
    job_succeed(SAVE(path));
    expect_model(read_target(0), model);
    expect_stored(model);
}
END_TEST

Suite *suite_build(void)
{
    Suite *suite = suite_create("save");
    TCase *tests = cluster_add_case(suite, "save");
    cluster_add_sized_test(tests, what_is_saved_is_what_was_stored);
    tcase_add_test(tests, saved_from_eight_ranks_it_loads_on_three);
    tcase_add_test(tests, a_split_save_has_an_index_and_leaves_no_stale_file);
    tcase_add_test(tests, tensors_of_several_groups_are_saved_together_through_a_named_one);
    tcase_add_test(tests, shards_are_streamed_to_the_node_of_member_zero);
    tcase_add_test(tests, unrelated_files_are_never_replaced);
    tcase_add_test(tests, nothing_outside_the_data_folder_is_written);
    tcase_add_loop_test(tests, a_full_disk_leaves_the_old_checkpoint, 0, COUNT_OF(targets));
    tcase_add_loop_test(tests, a_killed_agent_leaves_the_old_checkpoint, 0, COUNT_OF(targets));
    tcase_add_test(tests, a_tensor_bigger_than_any_agent_is_loaded_saved_and_fetched);
    return suite;
}
