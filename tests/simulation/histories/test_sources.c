/* Fixed histories in which a tensor depends on its files. Each ends with sources_audit(). */
#include "tests/simulation/histories/cases.h"
#include "tests/simulation/histories/history.h"
#include "tests/simulation/model/errands.h"

enum {
    TAKEOVER_MS = HEARTBEAT_TIMEOUT_MS + 3000,
};

static void damage(const char *path, int name, int row)
{
    struct model_file *file = file_find(path);
    file->data.data[file->offsets[name] + row * TENSOR_BYTES / SIDE]++;
}

static void restart_agent(int rank)
{
    agent_kill(&model.agents[rank]);
    world_heal();
}

START_TEST(a_save_over_a_file_costs_only_what_it_leaves_out)
{
    succeed((struct order){ORDER_PROGRAM, "all", "shard(0)", .writes = T0 | T1});
    succeed((struct order){ORDER_PROGRAM, "all", "shard(0)", .writes = T3});
    const char *path = save("all", T0 | T1 | T3, NULL);
    struct model_file *whole = file_find(path);
    save("all", T0 | T1, path);
    restart_agent(1);
    assert_state(T0 | T1, "ready");
    assert_state(T3, "lost");
    file_put_in_place(whole);
}
END_TEST

START_TEST(a_file_that_comes_back_is_found_though_nobody_asks)
{
    struct model_file *file = file_find(load("all", T0));
    file->is_away = true;
    restart_agent(1);
    world_wait(10 * 1000);
    assert_state(T0, "lost");
    file_put_in_place(file);
    world_wait(20 * 1000);
    assert_state(T0, "ready");
}
END_TEST

START_TEST(an_earlier_file_stands_in_for_a_deleted_copy)
{
    load("all", T0);
    file_find(save("all", T0, NULL))->is_away = true;
    daemon_crash(true);
    restart_agent(1);
    assert_state(T0, "ready");
}
END_TEST

/* The program stores t0 as it is, and t1 with 1 added. */
START_TEST(a_moved_tensor_keeps_its_file_and_a_computed_one_has_none)
{
    load("all", T0);
    succeed((struct order){ORDER_PROGRAM, "all", "shard(1)", .reads = T0, .writes = T0 | T1,
                           .has_no_input = true});
    daemon_crash(true);
    restart_agent(1);
    assert_state(T0, "ready");
    assert_state(T1, "lost");
}
END_TEST

/* A load, a load of an equal copy and a reshard all wait for the daemon's disk together. */
START_TEST(files_are_passed_on_between_jobs_that_have_yet_to_commit)
{
    const struct order loading = {ORDER_LOAD, "all", "shard(0)", .writes = T0};
    model.disk.stalled = true;
    const struct ticket *first = client_submit(model.clients[0], loading);
    world_settle();
    struct ticket *copy = client_submit(model.clients[0], loading);
    copy->input = first->input;
    files_make_checkpoint(copy->path, T0, order_sums(&copy->input));
    world_settle();
    const struct ticket *move = client_submit(
        model.clients[0], (struct order){ORDER_PROGRAM, "all", "shard(1)", .reads = T0,
                                         .writes = T0, .has_no_input = true});
    world_settle();
    ck_assert(!first->settled);
    model.disk.stalled = false;
    world_settle();
    ck_assert(first->succeeded && copy->succeeded && move->succeeded);
    file_find(copy->path)->is_away = true;
    daemon_crash(true);
    restart_agent(1);
    assert_state(T0, "ready");
}
END_TEST

START_TEST(a_copy_whose_disk_does_not_answer_is_passed_over)
{
    load("all", T0);
    file_find(save("all", T0, NULL))->silent_agents = ~0U;
    restart_agent(1);
    assert_state(T0, "ready");
}
END_TEST

START_TEST(the_loaded_file_outlasts_any_number_of_copies)
{
    load("all", T0);
    for (int i = 0; i < 40; i++)
        file_find(save("all", T0, NULL))->is_away = true;
    restart_agent(1);
    assert_state(T0, "ready");
}
END_TEST

START_TEST(two_damaged_files_make_one_whole_tensor)
{
    damage(load("all", T0), 0, 1);
    damage(save("all", T0, NULL), 0, 2);
    agent_kill(&model.agents[1]);
    restart_agent(2);
    assert_state(T0, "ready");
}
END_TEST

/* The second save leaves t0 out, so t1 and t2 move up in the file, and it adds t3. All four tensors
 * are computed, so they have no other file. */
START_TEST(a_crash_at_any_point_of_a_save_leaves_a_source)
{
    bool was_under_way = true;
    for (int steps = 0; was_under_way; steps++) {
        model.replay = arena_format(&model.arena, " (after %d steps of the save)", steps);
        succeed((struct order){ORDER_PROGRAM, "all", "shard(0)", .writes = T0});
        succeed((struct order){ORDER_PROGRAM, "all", "shard(1)", .writes = T1 | T2});
        const char *path = save("all", T0 | T1 | T2, NULL);
        succeed((struct order){ORDER_PROGRAM, "all", "shard(0)", .writes = T3});
        const struct model_file *old = file_find(path);
        was_under_way = sources_crash_in_save(
            (struct order){ORDER_SAVE, "all", .reads = T1 | T2 | T3, .path = path}, steps, _i);
        world_heal();
        restart_agent(2);
        assert_state(T1 | T2 | (old->is_away ? T3 : T0), "ready");
        assert_state(old->is_away ? T0 : T3, "lost");
    }
}
END_TEST

/* Each member starts with rows of its own, so any mix of old and new terms has a wrong sum. The
 * crash is of the daemon, with its write lost or landed, or else of a second agent. */
START_TEST(a_crash_at_any_point_of_a_rebuild_mixes_no_contributions)
{
    bool was_under_way = true;
    for (int steps = 0; was_under_way; steps++) {
        model.replay = arena_format(&model.arena, " (after %d steps of the rebuild)", steps);
        succeed((struct order){ORDER_PROGRAM, "all", "shard(0)", .writes = T0});
        succeed((struct order){ORDER_PROGRAM, "all", "partial(sum)", .reads = T0, .writes = T1});
        save("all", T1, NULL);
        agent_kill(&model.agents[1]);
        world_settle();
        agent_start(&model.agents[1]);
        for (int step = 0; step < steps && was_under_way; step++)
            was_under_way = sources_take_step();
        if (!was_under_way)
            assert_state(T1, "ready");
        if (_i == CRASH_OF_MEMBER_0)
            agent_kill(&model.agents[0]);
        else
            daemon_crash(_i == CRASH_OF_DAEMON_AS_WRITE_LANDS);
        world_heal();
        assert_state(T1, "ready");
    }
}
END_TEST

/* Rank 1 makes its shard in a rebuild that is then undone, and has yet to act on the order to free
 * it when it registers with the next daemon. */
START_TEST(a_shard_that_waits_to_be_freed_does_not_count_after_a_restart)
{
    struct agent *agent = &model.agents[1];
    load("left", T0);
    agent_kill(agent);
    link_probe(agent->link);
    agent_start(agent);
    while (!agent->values)
        ck_assert(sources_take_step());
    agent->link->up = NULL;
    link_cut(model.agents[0].link);
    link_probe(model.agents[0].link);
    while (agent_receive(agent))
        continue;
    ck_assert(agent->values && agent->work);
    daemon_crash(true);
    agent_redial(agent);
    while (link_deliver(agent->link) || agent_receive(agent))
        continue;
    world_heal();
    assert_state(T0, "ready");
}
END_TEST

START_TEST(a_save_does_not_need_the_disk_of_the_daemon)
{
    succeed((struct order){ORDER_PROGRAM, "all", "shard(0)", .writes = T0});
    model.disk.fails_next_write = true;
    save("all", T0, NULL);
    restart_agent(1);
    assert_state(T0, "ready");
}
END_TEST

START_TEST(a_save_does_not_wait_for_a_disk_of_the_daemon_that_hangs)
{
    succeed((struct order){ORDER_PROGRAM, "all", "shard(0)", .writes = T0});
    model.disk.stalled = true;
    const struct ticket *saving =
        client_submit(model.clients[0], (struct order){ORDER_SAVE, "all", .reads = T0});
    world_wait(2 * RECORDING_MS);
    ck_assert_ptr_nonnull(file_find(saving->path));
    restart_agent(1);
    assert_state(T0, "ready");
}
END_TEST

/* If the drain did not wait, the load would go on with readers that are no longer in its group. */
START_TEST(a_drain_waits_for_a_load_that_is_looking_for_its_file)
{
    errands_set_stuck(&model.agents[1], true);
    const struct ticket *loading =
        client_submit(model.clients[0], (struct order){ORDER_LOAD, "left", "on(0)", .writes = T0});
    world_settle();
    const struct ticket *drain =
        client_submit(model.clients[1], (struct order){ORDER_DRAIN, .node = "one"});
    world_settle();
    ck_assert(!drain->ended);
    errands_set_stuck(&model.agents[1], false);
    world_wait(1000);
    ck_assert(loading->succeeded && drain->succeeded);
}
END_TEST

/* The first case has no spare, and the second has one. Rank 2 is alone on its node. */
START_TEST(a_frozen_node_is_drained_only_from_a_file_that_holds_its_shards)
{
    world_start(0, 1 << 30, _i);
    struct model_file *file = file_find(load("all", T0));
    file->is_away = true;
    const struct ticket *refused = sources_drain_frozen("three");
    world_settle();
    ck_assert_int_eq(refused->code, ERROR_UNAVAILABLE);
    daemon_crash(true);
    world_heal();
    assert_state(T0, "ready");

    file_put_in_place(file);
    const struct ticket *drain = sources_drain_frozen("three");
    world_settle();
    ck_assert(drain->succeeded);
    assert_state(T0, "ready");
    finish();
}
END_TEST

START_TEST(a_spare_waits_for_a_silent_rank_whose_file_is_gone)
{
    world_start(0, 1 << 30, 1);
    struct model_file *file = file_find(load("all", T0));
    file->is_away = model.agents[2].frozen = true;
    world_wait(TAKEOVER_MS);
    assert_state(T0, "unavailable");
    if (_i) {
        file_put_in_place(file);
        world_wait(TAKEOVER_MS);
        assert_state(T0, "ready");
    }
    daemon_crash(true);
    finish();
}
END_TEST

static void disconnect_until_replaced(int rank)
{
    link_cut(model.agents[rank].link);
    link_probe(model.agents[rank].link);
    world_wait(TAKEOVER_MS);
}

START_TEST(a_replaced_rank_that_was_only_disconnected_gives_its_shards_to_a_later_daemon)
{
    world_start(0, 1 << 30, 1);
    succeed((struct order){ORDER_PROGRAM, "all", "shard(0)", .writes = T0});
    disconnect_until_replaced(2);
    assert_state(T0, "lost");
    daemon_crash(true);
    finish();
}
END_TEST

/* The first spare gets rank 2's shard of t0 from that rank, while the daemon's disk hangs. */
static void move_to_a_spare_unrecorded(int spares)
{
    world_start(0, 1 << 30, spares);
    succeed((struct order){ORDER_PROGRAM, "all", "shard(0)", .writes = T0});
    world_wait(TAKEOVER_MS);
    model.disk.stalled = true;
    disconnect_until_replaced(2);
    assert_state(T0, "lost");
    agent_redial(&model.agents[2]);
    world_wait(TAKEOVER_MS);
    assert_state(T0, "ready");
}

/* In the first case the write never ends, and in the second it fails. */
START_TEST(a_replaced_rank_keeps_its_shards_until_the_disk_names_the_spare)
{
    move_to_a_spare_unrecorded(1);
    if (_i) {
        model.disk.stalled = false;
        model.disk.fails_next_write = true;
        world_settle();
    }
    daemon_crash(false);
    world_heal();
    assert_state(T0, "ready");
    finish();
}
END_TEST

START_TEST(a_replaced_rank_is_emptied_once_the_disk_names_the_spare)
{
    world_start(0, 1 << 30, 1);
    succeed((struct order){ORDER_PROGRAM, "all", "shard(0)", .writes = T0});
    disconnect_until_replaced(2);
    model.disk.stalled = true;
    agent_redial(&model.agents[2]);
    world_wait(TAKEOVER_MS);
    model.disk.stalled = false;
    world_wait(TAKEOVER_MS);
    ck_assert_ptr_null(model.agents[2].values);
    daemon_crash(false);
    world_heal();
    assert_state(T0, "ready");
    finish();
}
END_TEST

START_TEST(a_replaced_rank_keeps_its_shards_if_the_spare_dies_before_the_disk_names_it)
{
    move_to_a_spare_unrecorded(2);
    agent_kill(&model.agents[AGENTS]);
    link_probe(model.agents[AGENTS].link);
    model.disk.stalled = false;
    world_wait(TAKEOVER_MS);
    assert_state(T0, "ready");
    finish();
}
END_TEST

void source_cases_add(Suite *suite)
{
    TCase *files = suite_add_case(suite, "sources");
    tcase_add_checked_fixture(files, start, finish);
    tcase_add_test(files, a_save_over_a_file_costs_only_what_it_leaves_out);
    tcase_add_test(files, a_file_that_comes_back_is_found_though_nobody_asks);
    tcase_add_test(files, an_earlier_file_stands_in_for_a_deleted_copy);
    tcase_add_test(files, a_moved_tensor_keeps_its_file_and_a_computed_one_has_none);
    tcase_add_test(files, files_are_passed_on_between_jobs_that_have_yet_to_commit);
    tcase_add_test(files, a_copy_whose_disk_does_not_answer_is_passed_over);
    tcase_add_test(files, the_loaded_file_outlasts_any_number_of_copies);
    tcase_add_test(files, two_damaged_files_make_one_whole_tensor);
    tcase_add_loop_test(files, a_crash_at_any_point_of_a_save_leaves_a_source, 0, SAVE_CRASH_COUNT);
    tcase_add_loop_test(files, a_crash_at_any_point_of_a_rebuild_mixes_no_contributions, 0,
                        SAVE_CRASH_COUNT);
    tcase_add_test(files, a_shard_that_waits_to_be_freed_does_not_count_after_a_restart);
    tcase_add_test(files, a_save_does_not_need_the_disk_of_the_daemon);
    tcase_add_test(files, a_save_does_not_wait_for_a_disk_of_the_daemon_that_hangs);
    tcase_add_test(files, a_drain_waits_for_a_load_that_is_looking_for_its_file);
    TCase *silence = suite_add_case(suite, "silence");
    tcase_add_loop_test(silence, a_frozen_node_is_drained_only_from_a_file_that_holds_its_shards, 0,
                        2);
    tcase_add_loop_test(silence, a_spare_waits_for_a_silent_rank_whose_file_is_gone, 0, 2);
    tcase_add_test(silence,
                   a_replaced_rank_that_was_only_disconnected_gives_its_shards_to_a_later_daemon);
    tcase_add_loop_test(silence, a_replaced_rank_keeps_its_shards_until_the_disk_names_the_spare, 0,
                        2);
    tcase_add_test(silence, a_replaced_rank_is_emptied_once_the_disk_names_the_spare);
    tcase_add_test(silence,
                   a_replaced_rank_keeps_its_shards_if_the_spare_dies_before_the_disk_names_it);
}
