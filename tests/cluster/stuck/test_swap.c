/* A crash beside a save's swap leaves every tensor that the checkpoint holds rebuildable from it.
 * disk.c holds member 0 just before the swap, or just after it. */
#include <signal.h>
#include <unistd.h>

#include "tests/cluster/stuck/preload.h"

START_TEST(a_crash_beside_the_swap_leaves_a_source)
{
    bool is_swapped = _i & 1, ends_daemon = _i & 2;
    preload_stuck_disk();
    const struct group *all = CLUSTER_START(2);
    const char *path = test_path("data/m.safetensors");
    struct array a = array_noise(DTYPE_F32, SHAPE(6, 50)), b = array_noise(DTYPE_F32, SHAPE(6, 50)),
                 c = array_noise(DTYPE_F32, SHAPE(6, 50));
    put(all, "a", a, "shard(0)");
    put(all, "b", b, "shard(1)");
    job_succeed(SAVE(path, 0));
    put(all, "c", c, "shard(0)");

    const char *call = is_swapped ? "renamed" : "rename";
    file_write_text(test_path(TEXT("%s.stuck", call)), "");
    tshard_job *job = save(path, (tshard_save_options){0, STRINGS("b", "c"), 2});
    while (access(test_path(TEXT("%s.reached", call)), F_OK) != 0)
        keep_waiting("the save to reach its swap");
    if (ends_daemon)
        daemon_stop(SIGKILL);
    agent_kill(0);
    ck_assert_int_eq(unlink(test_path(TEXT("%s.stuck", call))), 0);
    if (ends_daemon)
        daemon_start("state");
    ck_assert_int_ne(job_finish(job).status, TSHARD_OK);
    agent_restart(0);
    await_rank(1, "ready");
    expect_sharded("b", all, 1, b);
    expect_sharded(is_swapped ? "c" : "a", all, 0, is_swapped ? c : a);
    EXPECT_FAILURE(TRY(is_swapped ? "return a" : "return c"), TSHARD_LOST, path, "has changed");
}
END_TEST

static const char *const final_names[] = {"model-00001-of-00002.safetensors",
                                          "model-00002-of-00002.safetensors", "model.safetensors"};

/* By then the folder's index lists interim names, which the daemon has never been told. */
START_TEST(a_crash_between_a_folders_renames_leaves_a_source)
{
    preload_stuck_disk();
    const struct group *all = CLUSTER_START(2);
    const char *folder = test_path("data/model");
    struct model models[2] = {0};
    for (int i = 0; i < 4; i++)
        model_add(&models[i / 2], TEXT("w%d", i % 2), array_noise(DTYPE_F32, SHAPE(4, 100)));
    folder_write(folder, models[0], 2);
    for (int i = 0; i < 2; i++)
        put(all, models[1].entries[i].name, models[1].entries[i].value, "shard(0)");
    const char *stuck = test_path(TEXT("%s.stuck", final_names[_i]));
    file_write_text(stuck, "");
    tshard_job *job = SAVE(folder, .max_file_bytes = _i < 2 ? KIB : 0);
    while (access(test_path(TEXT("%s.reached", final_names[_i])), F_OK) != 0)
        keep_waiting("the disk to block a rename");
    agent_kill(0);
    EXPECT_FAILURE(job_finish(job), ANY_FAILURE, "rank 0");
    ck_assert_int_eq(unlink(stuck), 0);
    agent_restart(0);
    await_tensor("w0", "ready");
    await_tensor("w1", "ready");
    expect_stored(models[1]);
    expect_model(folder_read(folder), models[1]);
}
END_TEST

Suite *suite_build(void)
{
    Suite *suite = suite_create("swap");
    TCase *tests = cluster_add_case(suite, "swap");
    tcase_add_loop_test(tests, a_crash_beside_the_swap_leaves_a_source, 0, 4);
    tcase_add_loop_test(tests, a_crash_between_a_folders_renames_leaves_a_source, 0,
                        COUNT_OF(final_names));
    return suite;
}
