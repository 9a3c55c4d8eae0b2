/* Fixed histories about what the disk holds, and what a daemon that starts from it makes of that.
 */
#include <string.h>

#include "tests/simulation/histories/cases.h"
#include "tests/simulation/model/world.h"

enum {
    T0 = 1,
    HISTORY_JOBS = 1000,
    LAZY_WRITE_MS = 1500,
};

static const uint32_t pair[] = {0, 3};

static void start(void)
{
    world_start(0, 1 << 30, 0);
}

static const struct ticket *run(struct order order)
{
    const struct ticket *ticket = client_submit(model.clients[0], order);
    world_settle();
    return ticket;
}

/* Returns the rank of the group's last member, or -1 if there is no such group. */
static int64_t last_rank(struct cluster *cluster, const char *name)
{
    struct error error;
    const struct group_entry *entry = group_find(cluster, name, &error);
    return entry ? (int64_t)entry->group.members.ranks[entry->group.members.count - 1] : -1;
}

static void fail_the_stalled_write(void)
{
    model.disk.stalled = false;
    model.disk.fails_next_write = true;
    ck_assert(disk_finish());
}

START_TEST(a_group_that_could_not_be_deleted_and_made_anew_is_as_it_was)
{
    model.disk.stalled = true;
    world_delete_group("left");
    world_create_group("left", 2, pair);
    world_settle();
    ck_assert_int_eq(last_rank(model.cluster, "left"), 3);
    fail_the_stalled_write();
    world_wait(LAZY_WRITE_MS);
    struct cluster *restarted = disk_restart();
    ck_assert_int_eq(last_rank(model.cluster, "left"), 1);
    ck_assert_int_eq(last_rank(restarted, "left"), 1);
    cluster_destroy(restarted);
}
END_TEST

START_TEST(the_maker_of_an_unsaved_group_hears_if_it_stays)
{
    model.disk.stalled = true;
    world_create_group("pair", 2, pair);
    run((struct order){.group = "pair", .writes = T0 << NAMES});
    fail_the_stalled_write();
    const Wire__Reply *reply = letter_take(&model.clients[0]->link->down);
    ck_assert_int_eq(last_rank(model.cluster, "pair"), 3);
    ck_assert(strstr(reply->failure->message, "\"pair\" was created"));
}
END_TEST

START_TEST(the_default_group_waits_for_its_ranks_after_a_restart)
{
    struct cluster *restarted = disk_restart();
    struct arena arena = {0};
    restarted->arena = &arena;
    groups_refresh_default(restarted);
    ck_assert_int_eq(last_rank(restarted, "default"), AGENTS - 1);
    cluster_destroy(restarted);
    arena_free(&arena);
}
END_TEST

START_TEST(a_failed_write_leaves_no_forgotten_job_on_the_disk)
{
    for (int round = 0; round < 2; round++) {
        world_wait(LAZY_WRITE_MS);
        for (int i = 0; i < HISTORY_JOBS + 2; i++)
            run((struct order){ORDER_DELETE});
    }
    model.disk.stalled = true;
    world_wait(LAZY_WRITE_MS);
    fail_the_stalled_write();
    world_create_group("pair", 2, pair);
    world_wait(2 * LAZY_WRITE_MS);
    struct cluster *restarted = disk_restart();
    ck_assert_int_eq(HASH_COUNT(restarted->jobs), HISTORY_JOBS);
    cluster_destroy(restarted);
}
END_TEST

START_TEST(stores_that_the_disk_fails_leave_nothing_to_pile_up)
{
    const struct order store = {.group = "left", .writes = T0};
    for (int i = 0; i < HISTORY_JOBS + 100; i++) {
        model.disk.fails_next_write = true;
        ck_assert(!run(store)->succeeded);
    }
    model.disk.stalled = true;
    world_wait(LAZY_WRITE_MS);
    ck_assert(model.disk.busy);
    ck_assert_uint_lt(model.disk.pending_count, 10);
    model.disk.stalled = false;
    ck_assert(run(store)->succeeded);
}
END_TEST

START_TEST(a_disk_that_is_slow_to_fail_does_not_hold_up_a_stop)
{
    model.disk.stalled = true;
    run((struct order){ORDER_DELETE});
    world_wait(3 * LAZY_WRITE_MS);
    fail_the_stalled_write();
    ck_assert(!model.disk.busy);
}
END_TEST

START_TEST(unfetched_results_do_not_crowd_out_the_history)
{
    /* A model client releases only the results of its odd requests. */
    for (int i = 0; i < 2 * HISTORY_JOBS + 2; i++)
        run((struct order){ORDER_BIG_RESULT, "left"});
    uint64_t id = run((struct order){ORDER_DELETE})->outcome->id;
    const struct job *job;
    HASH_FIND(hh, model.cluster->jobs, &id, sizeof id, job);
    ck_assert(job);
}
END_TEST

/* The tensor is not partial while its group has one member. It keeps the file that it had then. */
START_TEST(a_tensor_that_an_undrain_makes_partial_is_restored)
{
    const struct order orders[] = {
        {ORDER_DRAIN, .node = "one"},
        {ORDER_LOAD, "left", "partial(sum)", .writes = T0},
        {ORDER_UNDRAIN, .node = "one"},
    };
    for (size_t i = 0; i < COUNT_OF(orders); i++)
        ck_assert(run(orders[i])->succeeded);
    ck_assert(audit_find(model.cluster, 0)->layout.placement->partial);
    if (_i)
        daemon_crash(true);
    agent_kill(&model.agents[0]);
    world_heal();
    ck_assert_str_eq(audit_state(audit_find(model.cluster, 0)), "ready");
    audit_catalog();
}
END_TEST

static const char *const odd_values[] = {
    "ones([])",
    "ones([0, 3])",
    "reshard(ones([1, 3]), shard(0))",
    "reshard(ones([5, 3]), on(2))",
    "reshard(ones([5, 3]), partial(sum))",
    "transpose(reshard(ones([1, 3]), shard(0)))",
    "reshape(reshard(ones([2, 6]), shard(0)), [4, 3])",
    "reshape(reshard(ones([2, 6]), shard(0)), [12])",
    "reshape(reshard(ones([1, 6]), shard(0)), [6])",
    "narrow(reshard(ones([8, 8]), shard(0)), 0, 1, 2)",
    "narrow(reshard(ones([8, 8]), shard(0)), 0, 7, 0)",
    "narrow(reshard(ones([8, 8]), partial(sum)), 0, 5, 2)",
    "cat([reshard(ones([1, 3]), shard(0)), reshard(ones([1, 2]), shard(0))], 1)",
    "reshard(ones([1, 3]), shard(0)) + ones([5, 3])",
    "reshard(ones([2, 1]), shard(1)) @ reshard(ones([1, 2]), shard(0))",
};

START_TEST(a_tensor_with_empty_shards_is_restored)
{
    const char *text = arena_format(&model.arena, "store t0 = %s", odd_values[_i]);
    const struct ticket *ticket = run((struct order){.group = "all", .text = text, .writes = T0});
    ck_assert(ticket->ended && ticket->code == ERROR_NONE);
    struct cluster *restarted = disk_restart();
    ck_assert(placement_equal(name_find(restarted->stored, "t0")->committed->layout.placement,
                              name_find(model.cluster->stored, "t0")->committed->layout.placement));
    cluster_destroy(restarted);
}
END_TEST

void restart_cases_add(Suite *suite)
{
    TCase *cases = suite_add_case(suite, "restart");
    tcase_add_checked_fixture(cases, start, world_finish);
    tcase_add_test(cases, a_group_that_could_not_be_deleted_and_made_anew_is_as_it_was);
    tcase_add_test(cases, the_maker_of_an_unsaved_group_hears_if_it_stays);
    tcase_add_test(cases, the_default_group_waits_for_its_ranks_after_a_restart);
    tcase_add_test(cases, a_failed_write_leaves_no_forgotten_job_on_the_disk);
    tcase_add_test(cases, stores_that_the_disk_fails_leave_nothing_to_pile_up);
    tcase_add_test(cases, a_disk_that_is_slow_to_fail_does_not_hold_up_a_stop);
    tcase_add_test(cases, unfetched_results_do_not_crowd_out_the_history);
    tcase_add_loop_test(cases, a_tensor_that_an_undrain_makes_partial_is_restored, 0, 2);
    tcase_add_loop_test(cases, a_tensor_with_empty_shards_is_restored, 0, COUNT_OF(odd_values));
}
