/* Fixed histories with a copy of the state folder. */
#include <string.h>

#include "tests/simulation/histories/cases.h"
#include "tests/simulation/model/copies.h"

enum {
    T0 = 1,
    T1 = 2,
    TAKEOVER_MS = 2 * HEARTBEAT_TIMEOUT_MS,
};

static void start(void)
{
    world_start(0, 1 << 30, 1);
}

static void run(struct order order)
{
    const struct ticket *ticket = client_submit(model.clients[0], order);
    world_settle();
    ck_assert_msg(ticket->succeeded, "%s", ticket->complaint);
}

static const char *state_of(int name)
{
    return audit_state(audit_find(model.cluster, name));
}

static void replace_by_spare(struct agent *agent)
{
    agent_kill(agent);
    link_probe(agent->link);
    world_wait(TAKEOVER_MS);
    agent_start(agent);
    world_wait(TAKEOVER_MS);
}

START_TEST(agents_that_missed_the_last_revision_join_the_daemon_that_has_it)
{
    model.disk.stalled = true;
    client_submit(model.clients[0], (struct order){.group = "all", .writes = T0});
    world_settle();
    model.disk.stalled = false;
    daemon_crash(true);
    world_heal();
    ck_assert_str_eq(state_of(0), "ready");
}
END_TEST

/* Otherwise a save on a backup would part the agents from the real folder, though it has changed no
 * record. The tensor that is saved is an empty one, and then a kept one. */
START_TEST(a_save_that_gives_no_stored_tensor_a_file_is_no_revision)
{
    run(_i ? (struct order){.group = "all", .writes = T0 << NAMES}
           : (struct order){.group = "all", .text = "store t0 = ones([0, 3])", .writes = T0});
    uint64_t before = model.cluster->lineage.latest.number;
    run((struct order){ORDER_SAVE, "all", .reads = T0});
    ck_assert_uint_eq(model.cluster->lineage.latest.number, before);
}
END_TEST

START_TEST(a_revision_awaits_each_agent_until_that_has_stalled)
{
    run((struct order){.group = "left", .writes = T0});
    ck_assert(!cluster_is_announcing(model.cluster));
    model.agents[3].frozen = true;
    run((struct order){.group = "left", .writes = T0});
    ck_assert(cluster_is_announcing(model.cluster));
    run((struct order){.group = "left", .writes = T0});
    ck_assert(!cluster_is_announcing(model.cluster));
}
END_TEST

START_TEST(an_agent_that_was_away_may_visit_a_copy_and_return)
{
    run((struct order){.group = "all", .writes = T0});
    copy_take();
    link_cut(model.agents[3].link);
    run((struct order){.group = "left", .writes = T1});
    daemon_end(false);
    copy_enter();
    /* The spare is free, but it must not replace a rank that refuses the copy. */
    world_wait(TAKEOVER_MS);
    ck_assert(model.agents[3].welcomed && !model.agents[0].welcomed);
    ck_assert(model.cluster->ranks[AGENTS]->role.spare);
    copy_leave();
    world_heal();
    ck_assert_str_eq(state_of(0), "ready");
    ck_assert_str_eq(state_of(1), "ready");
}
END_TEST

/* Rank 0 has member 0's shard of the value in the copy, and member 1's in the real folder. */
START_TEST(a_shard_that_a_copy_rebuilt_for_another_seat_does_not_count)
{
    run((struct order){ORDER_LOAD, "all", "shard(0)", .writes = T0});
    copy_take();
    replace_by_spare(&model.agents[0]);
    replace_by_spare(&model.agents[1]);
    ck_assert_uint_eq(audit_find(model.cluster, 0)->layout.group->members.ranks[1], 0);
    daemon_end(false);
    for (int i = 0; i < model.agent_count; i++) {
        agent_kill(&model.agents[i]);
        agent_start(&model.agents[i]);
        link_cut(model.agents[i].link);
    }
    copy_enter();
    world_wait(TAKEOVER_MS);
    ck_assert_str_eq(state_of(0), "ready");
    copy_leave();
    world_heal();
    ck_assert_str_eq(state_of(0), "ready");
}
END_TEST

void copy_cases_add(Suite *suite)
{
    TCase *cases = suite_add_case(suite, "copies");
    tcase_add_checked_fixture(cases, start, world_finish);
    tcase_add_test(cases, agents_that_missed_the_last_revision_join_the_daemon_that_has_it);
    tcase_add_loop_test(cases, a_save_that_gives_no_stored_tensor_a_file_is_no_revision, 0, 2);
    tcase_add_test(cases, a_revision_awaits_each_agent_until_that_has_stalled);
    tcase_add_test(cases, an_agent_that_was_away_may_visit_a_copy_and_return);
    tcase_add_test(cases, a_shard_that_a_copy_rebuilt_for_another_seat_does_not_count);
}
