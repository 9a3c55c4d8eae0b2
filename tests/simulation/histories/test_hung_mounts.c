/* Histories in which a disk does not answer on some nodes, or for some part of a file. */
#include "tests/simulation/histories/cases.h"
#include "tests/simulation/histories/history.h"
#include "tests/simulation/model/errands.h"

enum {
    /* A disk is passed over after 15 s, and a heartbeat has to say so. */
    PASS_OVER_MS = 16 * 1000,
    EVERY_AGENT = (1 << AGENTS) - 1,
};

/* Unlike world_heal(), this leaves the disks as they are. */
static void restart_and_wait(int rank, int64_t milliseconds)
{
    agent_kill(&model.agents[rank]);
    link_probe(model.agents[rank].link);
    agent_start(&model.agents[rank]);
    world_wait(milliseconds);
}

/* The tensor has one file in the first case, and two in the second. */
START_TEST(one_hung_node_does_not_keep_the_others_from_a_rebuild)
{
    load("all", T0);
    if (_i)
        save("all", T0, NULL);
    errands_set_stuck(&model.agents[2], true);
    restart_and_wait(1, PASS_OVER_MS);
    assert_state(T0, "ready");
}
END_TEST

START_TEST(another_node_reads_what_hangs_on_the_node_that_needs_it)
{
    struct model_file *file = file_find(load("all", T0));
    file->silent_agents = 1 << 1;
    file->has_cached_header = true;
    restart_and_wait(1, 2 * PASS_OVER_MS);
    assert_state(T0, "ready");
}
END_TEST

START_TEST(a_rank_outside_the_group_reads_what_hangs_for_every_member)
{
    file_find(load("left", T0))->silent_agents = 1 << 0 | 1 << 1;
    restart_and_wait(1, PASS_OVER_MS);
    assert_state(T0, "ready");
}
END_TEST

/* The rebuild's first read hangs, and then so does its check of the file on each of the three
 * nodes. */
START_TEST(a_copy_whose_data_does_not_answer_is_passed_over)
{
    load("all", T0);
    struct model_file *copy = file_find(save("all", T0, NULL));
    copy->silent_agents = EVERY_AGENT;
    copy->has_cached_header = true;
    restart_and_wait(1, 4 * PASS_OVER_MS);
    assert_state(T0, "ready");
}
END_TEST

/* In the first case all of the file hangs, and in the second only its data does. */
START_TEST(the_only_file_is_waited_for_if_no_node_can_read_it)
{
    struct model_file *file = file_find(load("all", T0));
    file->silent_agents = EVERY_AGENT;
    file->has_cached_header = _i;
    restart_and_wait(1, 0);
    for (int second = 0; second < 100; second++) {
        world_wait(1000);
        assert_state(T0, "unavailable");
    }
    file->silent_agents = 0;
    world_settle();
    assert_state(T0, "ready");
}
END_TEST

START_TEST(a_load_and_a_save_do_without_a_member_whose_disk_hangs)
{
    errands_set_stuck(&model.agents[2], true);
    const struct ticket *loading = client_submit(
        model.clients[0], (struct order){ORDER_LOAD, "all", "shard(0)", .writes = T0});
    world_wait(PASS_OVER_MS);
    ck_assert(loading->succeeded);
    const struct ticket *saving =
        client_submit(model.clients[0], (struct order){ORDER_SAVE, "all", .reads = T0});
    world_wait(PASS_OVER_MS);
    ck_assert(saving->succeeded);
    file_find(loading->path)->is_away = true;
    restart_and_wait(2, 1000);
    assert_state(T0, "ready");
}
END_TEST

START_TEST(a_load_waits_for_the_only_member_that_may_have_the_file)
{
    model.agents[0].sees_no_files = true;
    errands_set_stuck(&model.agents[1], true);
    const struct ticket *loading =
        client_submit(model.clients[0], (struct order){ORDER_LOAD, "left", "on(0)", .writes = T0});
    world_wait(2 * PASS_OVER_MS);
    ck_assert(!loading->ended);
    errands_set_stuck(&model.agents[1], false);
    world_settle();
    ck_assert(loading->succeeded);
}
END_TEST

void hung_mount_cases_add(Suite *suite)
{
    TCase *tests = suite_add_case(suite, "hung_mounts");
    tcase_add_checked_fixture(tests, start, finish);
    tcase_add_loop_test(tests, one_hung_node_does_not_keep_the_others_from_a_rebuild, 0, 2);
    tcase_add_test(tests, another_node_reads_what_hangs_on_the_node_that_needs_it);
    tcase_add_test(tests, a_rank_outside_the_group_reads_what_hangs_for_every_member);
    tcase_add_test(tests, a_copy_whose_data_does_not_answer_is_passed_over);
    tcase_add_loop_test(tests, the_only_file_is_waited_for_if_no_node_can_read_it, 0, 2);
    tcase_add_test(tests, a_load_and_a_save_do_without_a_member_whose_disk_hangs);
    tcase_add_test(tests, a_load_waits_for_the_only_member_that_may_have_the_file);
}
