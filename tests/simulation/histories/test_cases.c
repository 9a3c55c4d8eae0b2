/* Fixed histories about the queue. The rules hold in each of them too, as in a seed. */
#include <string.h>

#include "proto/base/utf8.h"
#include "tests/simulation/checks/inside.h"
#include "tests/simulation/histories/cases.h"
#include "tests/simulation/model/world.h"

enum {
    T0 = 1,
    T1 = 2,
    CLIENT_JOBS = 4096,
};

static void start(void)
{
    world_start(0, 1 << 30, 0);
}

/* Submits the request, and lets all happen that can without time passing. */
static struct ticket *submit(int client, struct order order)
{
    struct ticket *ticket = client_submit(model.clients[client], order);
    world_settle();
    return ticket;
}

static struct ticket *program(int client, const char *group, unsigned reads, unsigned writes)
{
    return submit(client, (struct order){.group = group, .reads = reads, .writes = writes});
}

static void cancel(struct ticket *ticket)
{
    client_cancel(ticket);
    world_settle();
}

static void thaw(int agent)
{
    model.agents[agent].frozen = false;
    world_settle();
}

static void assert_ended(const struct ticket *ticket, enum error_code code)
{
    ck_assert(ticket->ended);
    ck_assert_int_eq(ticket->code, code);
}

START_TEST(a_stuck_group_does_not_stall_another)
{
    model.agents[0].frozen = true;
    const struct ticket *stuck = program(0, "left", 0, 0);
    assert_ended(program(1, "right", 0, T1), ERROR_NONE);
    ck_assert(!stuck->ended);
}
END_TEST

START_TEST(an_upload_fails_when_its_rank_goes_down)
{
    model.clients[0]->withholds_uploads = true;
    const struct ticket *put =
        submit(0, (struct order){.group = "left", .writes = T0, .uploads = true});
    agent_kill(&model.agents[3]);
    link_probe(model.agents[3].link);
    world_settle();
    ck_assert(!put->ended);
    agent_kill(&model.agents[0]);
    link_probe(model.agents[0].link);
    world_settle();
    assert_ended(put, ERROR_UNAVAILABLE);
    ck_assert(strstr(put->outcome->failure->message, "rank 0"));
}
END_TEST

START_TEST(a_delete_counts_its_bytes)
{
    program(0, "left", 0, T0 | T1);
    ck_assert_int_eq(submit(0, (struct order){ORDER_DELETE})->outcome->tensor_bytes,
                     2 * TENSOR_BYTES);
}
END_TEST

START_TEST(one_client_cannot_fill_the_queue)
{
    model.clients[0]->withholds_uploads = true;
    struct ticket *last = submit(0, (struct order){.group = "left", .uploads = true});
    for (int i = 1; i < CLIENT_JOBS; i++)
        last = submit(0, (struct order){ORDER_DELETE});
    ck_assert(!last->ended);
    assert_ended(program(0, "right", 0, 0), ERROR_BUSY);
    assert_ended(program(1, "right", 0, 0), ERROR_NONE);
    cancel(last);
    ck_assert(!program(0, "right", 0, 0)->ended);
    client_vanish(model.clients[0]);
}
END_TEST

START_TEST(a_long_node_name_is_cut_between_characters)
{
    struct agent *agent = &model.agents[0];
    for (agent->node = "x"; strlen(agent->node) < 300;)
        agent->node = arena_format(&model.arena, "%sé", agent->node);
    agent_kill(agent);
    link_probe(agent->link);
    agent_start(agent);
    world_settle();
    struct rank_label label = rank_label(model.cluster->ranks[0]);
    ck_assert(strstr(label.text, "é, cpu)"));
    ck_assert(utf8_is_valid(label.text));
}
END_TEST

static void assert_explained(const struct ticket *ticket, bool measured)
{
    assert_ended(ticket, ERROR_NONE);
    ck_assert_int_eq(ticket->outcome->explanation->rates->measured, measured);
}

START_TEST(explain_assumes_rates_when_measuring_fails)
{
    *(_i ? &model.agents[0].fails_next_run : &model.agents[0].fails_next_open) = true;
    assert_explained(submit(0, (struct order){ORDER_EXPLAIN, "left"}), false);
    assert_explained(submit(0, (struct order){ORDER_EXPLAIN, "left"}), true);
}
END_TEST

/* In one case the job times out before the daemon misses the rank, and in the other it does not. */
START_TEST(explain_assumes_rates_when_a_rank_is_silent)
{
    program(0, "left", 0, T0);
    model.agents[0].frozen = true;
    const struct ticket *explain =
        submit(0, (struct order){ORDER_EXPLAIN, "left", .timeout_ms = _i ? 1000 : 0});
    world_wait(2 * HEARTBEAT_TIMEOUT_MS);
    assert_explained(explain, false);
}
END_TEST

/* Stores t0 on "left", and returns a job that is stuck there, behind which later jobs must queue.
 */
static struct ticket *hold_left(void)
{
    program(0, "left", 0, T0);
    program(0, "left", T0, T0);
    model.agents[0].frozen = true;
    return program(1, "left", 0, 0);
}

START_TEST(a_job_run_again_does_not_see_what_a_later_one_kept)
{
    struct ticket *obstacle = hold_left();
    const struct ticket *reader = program(0, "left", T0, 0);
    const struct ticket *keeper = program(0, "right", 0, T0 << NAMES);
    cancel(obstacle);
    thaw(0);
    assert_ended(reader, ERROR_NONE);
    assert_ended(keeper, ERROR_NONE);
}
END_TEST

START_TEST(a_glob_does_not_match_what_a_later_job_stored)
{
    struct ticket *obstacle = hold_left();
    submit(0, (struct order){ORDER_DELETE});
    program(0, "right", 0, T1);
    cancel(obstacle);
    thaw(0);
    ck_assert(!model.ledger.stored[0] && model.ledger.stored[1]);
}
END_TEST

START_TEST(a_glob_matches_a_tensor_whose_delete_was_cancelled)
{
    program(0, "right", 0, T1);
    hold_left();
    struct ticket *first = submit(0, (struct order){ORDER_DELETE, .reads = T0});
    const struct ticket *glob = submit(0, (struct order){ORDER_DELETE});
    cancel(first);
    thaw(0);
    assert_ended(glob, ERROR_NONE);
    ck_assert_int_eq(glob->outcome->tensor_count, 2);
}
END_TEST

START_TEST(a_delete_finds_the_kept_tensor_whose_delete_was_cancelled)
{
    program(0, "right", 0, T1);
    program(0, "left", 0, T1 << NAMES);
    hold_left();
    struct ticket *first = submit(0, (struct order){ORDER_DELETE, .reads = T1});
    submit(0, (struct order){ORDER_DELETE, .reads = T1});
    cancel(first);
    thaw(0);
    ck_assert(model.ledger.stored[1] && !model.clients[0]->link->session->kept[1]);
}
END_TEST

/* Both writers wait for a communicator. The earlier one claims the name last, and then gives up. */
START_TEST(a_reader_waits_for_a_queued_writer_when_another_is_cancelled)
{
    program(0, "all", 0, T0);
    model.agents[3].frozen = model.clients[0]->withholds_uploads = true;
    struct ticket *upload = submit(0, (struct order){.group = "left", .uploads = true});
    struct ticket *earlier = program(0, "left", T0, T1);
    program(1, "right", T0, T1);
    cancel(upload);
    cancel(earlier);
    const struct ticket *reader = program(2, "left", T1, 0);
    thaw(3);
    assert_ended(reader, ERROR_NONE);
}
END_TEST

START_TEST(only_what_depends_on_a_store_waits_for_the_disk)
{
    program(0, "all", 0, T0);
    model.disk.stalled = true;
    const struct ticket *writer = program(0, "all", 0, T1);
    const struct ticket *bystander = program(1, "all", T0, 0);
    const struct ticket *reader = program(2, "all", T1, 0);
    assert_ended(bystander, ERROR_NONE);
    ck_assert(!writer->ended && !reader->ended);
    model.disk.stalled = false;
    world_settle();
    assert_ended(writer, ERROR_NONE);
    assert_ended(reader, ERROR_NONE);
}
END_TEST

START_TEST(a_store_that_waits_for_the_disk_outlasts_a_failure_on_its_ranks)
{
    program(0, "all", 0, T0);
    model.disk.stalled = true;
    const struct ticket *writer =
        submit(0, (struct order){.group = "all", .placement = "on(1)", .reads = T0, .writes = T1});
    model.agents[0].fails_next_run = true;
    assert_ended(program(1, "all", T0, 0), ERROR_SYSTEM);
    model.disk.stalled = false;
    world_settle();
    assert_ended(writer, ERROR_NONE);
}
END_TEST

static const char *why_gather_times_out(void)
{
    const struct ticket *ticket = submit(0, (struct order){.group = "left",
                                                           .text = "store t1 = all_gather(t0)",
                                                           .reads = T0,
                                                           .writes = T1,
                                                           .timeout_ms = 2000});
    world_wait(3000);
    return ticket->code == ERROR_TIMEOUT ? ticket->outcome->failure->message : "";
}

/* A halted agent sends its heartbeats, but does no work. */
START_TEST(a_time_out_names_the_stuck_rank_or_all_that_may_be_it)
{
    submit(0, (struct order){.group = "left",
                             .text = "store t0 = ones([4, 4], placement=shard(0))",
                             .writes = T0});
    model.agents[1].halted = true;
    ck_assert(strstr(why_gather_times_out(), "waiting for rank 1 (two, cpu) to join"));
    agent_kill(&model.agents[1]);
    world_heal();
    submit(0, (struct order){.group = "left",
                             .text = "store t0 = ones([4, 4], placement=shard(0))",
                             .writes = T0});
    ck_assert_str_eq(why_gather_times_out(), "");
    model.agents[1].halted = true;
    model.agents[0].halted = _i;
    ck_assert(strstr(why_gather_times_out(),
                     _i ? ": rank 0 (one, cpu), rank 1 (two, cpu) were equally far behind"
                        : ": rank 1 (two, cpu) was furthest behind"));
}
END_TEST

/* The second upload begins while the drain lets jobs by, and goes on once it holds them again. */
START_TEST(a_drain_does_not_hold_back_the_upload_that_it_waits_for)
{
    const struct order upload = {.group = "left", .uploads = true};
    model.clients[0]->withholds_uploads = true;
    struct ticket *first = submit(0, upload);
    const struct ticket *drain = submit(1, (struct order){ORDER_DRAIN, .node = "two"});
    world_wait(29000);
    model.agents[0].frozen = model.agents[1].frozen = true;
    const struct ticket *second = submit(2, upload);
    world_wait(1500);
    cancel(first);
    ck_assert(!drain->ended && !second->ended);
    thaw(0);
    thaw(1);
    assert_ended(second, ERROR_NONE);
    assert_ended(drain, ERROR_NONE);
}
END_TEST

START_TEST(a_request_that_its_repeat_has_overtaken_cancels_no_upload)
{
    struct client *client = model.clients[0];
    struct link *first = client->link;
    struct ticket *ticket =
        client_submit(client, (struct order){.group = "left", .uploads = true, .is_resent = true});
    struct letter *late = first->up;
    first->up = NULL;
    link_cut(first);
    client->withholds_uploads = true;
    client_redial(client);
    world_settle();
    first->up = late;
    ck_assert(link_deliver(first));
    world_settle();
    ck_assert(ticket->job && !ticket->ended);
    cancel(ticket);
}
END_TEST

START_TEST(a_save_that_waited_for_a_drain_does_without_the_drained_node)
{
    program(0, "left", 0, T0);
    model.disk.stalled = true;
    const struct ticket *drain = submit(0, (struct order){ORDER_DRAIN, .node = "two"});
    const struct ticket *save = submit(1, (struct order){ORDER_SAVE, .reads = T0});
    agent_stop(&model.agents[1]);
    world_settle();
    model.disk.stalled = false;
    world_settle();
    assert_ended(drain, ERROR_NONE);
    assert_ended(save, ERROR_NONE);
}
END_TEST

/* The daemon has no `default` once it has seen all ranks down, and the drain waits for its disk. */
START_TEST(ranks_that_return_during_a_drain_form_the_default_group)
{
    for (int i = 0; i < AGENTS; i++)
        model.agents[i].frozen = true;
    world_wait(2 * HEARTBEAT_TIMEOUT_MS);
    assert_ended(program(0, "default", 0, 0), ERROR_UNAVAILABLE);
    model.disk.stalled = true;
    const struct ticket *drain = submit(1, (struct order){ORDER_DRAIN, .node = "three"});
    model.agents[1].frozen = model.agents[2].frozen = false;
    world_wait(1000);
    const struct ticket *store = program(0, "default", 0, T0);
    model.disk.stalled = false;
    world_wait(1000);
    assert_ended(drain, ERROR_NONE);
    assert_ended(store, ERROR_NONE);
    ck_assert_uint_eq(inside_group("default"), 1 << 1);
}
END_TEST

START_TEST(a_failed_communicator_fails_only_the_job_whose_turn_it_is)
{
    const struct order gather = {
        .group = "left", .placement = "replicate", .reads = T0, .writes = T1};
    program(0, "right", 0, T0);
    model.agents[0].frozen = model.agents[0].fails_next_open = true;
    const struct ticket *first = submit(0, gather);
    const struct ticket *second = submit(1, gather);
    thaw(0);
    assert_ended(first, ERROR_SYSTEM);
    assert_ended(second, ERROR_NONE);
}
END_TEST

START_TEST(a_load_that_no_member_can_read_names_a_rank)
{
    model.agents[0].sees_no_files = model.agents[1].sees_no_files = true;
    const struct ticket *load =
        submit(0, (struct order){ORDER_LOAD, "left", "shard(0)", .writes = T0});
    assert_ended(load, ERROR_SYSTEM);
    ck_assert(strstr(load->complaint, "(two, cpu)"));
}
END_TEST

void cases_add(Suite *suite)
{
    TCase *cases = suite_add_case(suite, "cases");
    tcase_add_checked_fixture(cases, start, world_finish);
    tcase_add_test(cases, a_stuck_group_does_not_stall_another);
    tcase_add_test(cases, only_what_depends_on_a_store_waits_for_the_disk);
    tcase_add_test(cases, a_store_that_waits_for_the_disk_outlasts_a_failure_on_its_ranks);
    tcase_add_test(cases, an_upload_fails_when_its_rank_goes_down);
    tcase_add_loop_test(cases, a_time_out_names_the_stuck_rank_or_all_that_may_be_it, 0, 2);
    tcase_add_test(cases, a_drain_does_not_hold_back_the_upload_that_it_waits_for);
    tcase_add_test(cases, a_request_that_its_repeat_has_overtaken_cancels_no_upload);
    tcase_add_test(cases, a_save_that_waited_for_a_drain_does_without_the_drained_node);
    tcase_add_test(cases, ranks_that_return_during_a_drain_form_the_default_group);
    tcase_add_test(cases, a_failed_communicator_fails_only_the_job_whose_turn_it_is);
    tcase_add_test(cases, a_load_that_no_member_can_read_names_a_rank);
    tcase_add_test(cases, a_delete_counts_its_bytes);
    tcase_add_test(cases, one_client_cannot_fill_the_queue);
    tcase_add_test(cases, a_long_node_name_is_cut_between_characters);
    tcase_add_loop_test(cases, explain_assumes_rates_when_measuring_fails, 0, 2);
    tcase_add_loop_test(cases, explain_assumes_rates_when_a_rank_is_silent, 0, 2);
    tcase_add_test(cases, a_job_run_again_does_not_see_what_a_later_one_kept);
    tcase_add_test(cases, a_glob_does_not_match_what_a_later_job_stored);
    tcase_add_test(cases, a_glob_matches_a_tensor_whose_delete_was_cancelled);
    tcase_add_test(cases, a_delete_finds_the_kept_tensor_whose_delete_was_cancelled);
    tcase_add_test(cases, a_reader_waits_for_a_queued_writer_when_another_is_cancelled);
}
