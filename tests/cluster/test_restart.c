/* The daemon stops or is killed, and comes back: what survives, and what its clients learn. */
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "tests/cluster/support/calls.h"
#include "tests/cluster/support/raw.h"

static const int stop_signals[] = {SIGTERM, SIGKILL};

static void restart(int signal)
{
    daemon_stop(signal);
    daemon_start("state");
}

static tshard_client *connect_with_patience(int64_t reconnect_ms)
{
    tshard_connect_options options = {sizeof options, cluster_endpoint(),
                                      .reconnect_ms = reconnect_ms};
    tshard_client *connection;
    MUST(tshard_connect(&options, &connection));
    return connection;
}

static void expect_counter(int count)
{
    expect_equal("n", get("n"), ARRAY(DTYPE_F32, SHAPE(2), count, count));
}

static const struct group *start_with_counter(void)
{
    const struct group *all = CLUSTER_START(2);
    put(all, "n", array_zeros(DTYPE_F32, SHAPE(2)), "shard(0)");
    return all;
}

static void expect_plain_failure(struct outcome outcome)
{
    ck_assert_msg(outcome.status != TSHARD_OK && outcome.status != TSHARD_UNREACHABLE, "%s: %s",
                  tshard_status_name(outcome.status), outcome.message);
}

static const char *job_state(uint64_t id)
{
    const tshard_job_info *info;
    MUST(tshard_job_show(client, id, &info));
    const char *state = TEXT("%s", info->state);
    tshard_free(info);
    return state;
}

START_TEST(groups_tensors_and_jobs_survive)
{
    random_seed(900);
    const struct group *groups[2];
    cluster_start_with_mesh(4, groups);
    const struct group *all = groups[0], *mesh = groups[1];
    GROUP("deleted", FLAT, 0, 1);
    MUST(tshard_group_delete(client, "deleted"));
    struct array w = array_noise(DTYPE_F32, SHAPE(9, 5)),
                 empty = array_zeros(DTYPE_I64, SHAPE(0, 3));
    struct layout rows = layout_shard(all, w.shape, 0);
    struct layout partial = layout_partial(all, SHAPE(3), REDUCTION_MAX);
    struct operand p = operand_partial(all, "kept", array_exact(DTYPE_F32, SHAPE(4, 3)), partial);
    put(all, "w", w, "shard(0)");
    put(all, "empty", empty, "shard(0)");
    put(all, "removed", w, "replicate");
    put(mesh, "tiles", w, "[shard(0), shard(1)]");
    delete_tensors("removed");
    uint64_t stored = RUN("store alias = w; store p = kept").id;
    struct description before = describe("tiles");

    restart(stop_signals[_i]);
    expect_held("w", "w", all, &rows, w, EVERY_BIT);
    for (int rank = 0; rank < all->size; rank++)
        await_rank(rank, "ready");
    ck_assert_uint_eq(tensor_count(), 5);
    expect_held("p", "p", all, &partial, p.value, 0);
    expect_bytes("empty", get("empty"), empty);
    expect_bytes("tiles", get("tiles"), w);
    put(mesh, "again", w, "[shard(0), shard(1)]");
    for (int i = 0; i < 2; i++) {
        struct description after = describe(i ? "again" : "tiles");
        ck_assert_str_eq(after.placement, before.placement);
        for (int member = 0; member < mesh->size; member++)
            ck_assert(after.ranks[member] == mesh->ranks[member] &&
                      box_equal(&after.boxes[member], &before.boxes[member]));
    }
    expect_group_works(mesh);
    EXPECT_FAILURE(outcome_of(tshard_group_delete(client, "deleted")), TSHARD_NOT_FOUND, "deleted");
    ck_assert_str_eq(job_state(stored), "done");
    delete_tensors("w");
    expect_held("alias", "alias", all, &rows, w, EVERY_BIT);
}
END_TEST

START_TEST(job_ids_never_repeat)
{
    CLUSTER_START(1);
    uint64_t last = 0;
    for (int i = 0; i < 4; i++) {
        uint64_t id = RUN("return ones([1])").id;
        ck_assert_uint_gt(id, last);
        last = id;
        restart(stop_signals[i % 2]);
        if (stop_signals[i % 2] == SIGTERM)
            ck_assert_str_eq(job_state(id), "done");
    }
}
END_TEST

START_TEST(jobs_wait_for_a_known_rank_but_not_for_ever)
{
    start_with_counter();
    agent_freeze(1);
    restart(SIGKILL);
    tshard_job *job = SUBMIT("store n = n + 1");
    await_job(job, "queued");
    agent_thaw(1);
    job_succeed(job);

    agent_freeze(1);
    restart(SIGKILL);
    EXPECT_FAILURE(TRY("store n = n + 1"), TSHARD_UNAVAILABLE, "rank 1");
    agent_thaw(1);
    await_rank(1, "ready");
    expect_counter(1);
}
END_TEST

START_TEST(an_agent_restarted_meanwhile_leaves_its_tensors_lost)
{
    const struct group *all = start_with_counter(), *first = GROUP("first", FLAT, 0);
    struct array w = array_noise(DTYPE_F32, SHAPE(7));
    put(first, "safe", w, "shard(0)");
    daemon_stop(SIGKILL);
    agent_kill(1);
    agent_launch(1);
    daemon_start("state");
    for (int i = 0; i < 2; i++) {
        await_rank(0, "ready");
        await_rank(1, "ready");
        ck_assert_str_eq(describe("n").state, "lost");
        EXPECT_FAILURE(TRY("return n"), TSHARD_LOST, "n");
        expect_sharded("safe", first, 0, w);
        restart(SIGKILL);
    }
    put(all, "n", array_zeros(DTYPE_F32, SHAPE(2)), "shard(0)");
    expect_counter(0);
}
END_TEST

/* Gives the counter's new value. A result that arrives must be exactly that. */
static int count_if_done(tshard_job *job, int count)
{
    struct outcome outcome = job_finish(job);
    ck_assert_msg(outcome.status != TSHARD_UNREACHABLE, "%s", outcome.message);
    count += outcome.status == TSHARD_OK;
    if (outcome.result_count)
        expect_equal("result", only_result(outcome), ARRAY(DTYPE_F32, SHAPE(2), count, count));
    return count;
}

START_TEST(a_job_is_reported_done_exactly_if_it_took_effect)
{
    enum {
        KILLS = 30,
        JOBS = 24
    };
    random_seed(901);
    start_with_counter();
    tshard_program *program;
    MUST(tshard_prepare(client, "m = n + 1; store n = m; return m", &program));
    int count = 0;
    for (int round = 0; round < random_cases(KILLS); round++) {
        tshard_job *jobs[JOBS];
        for (int i = 0; i < JOBS; i++)
            MUST(tshard_submit(program, NULL, &jobs[i]));
        tshard_wait(jobs[random_between(0, JOBS / 2)], random_between(0, 3) ? TSHARD_FOREVER : 0);
        usleep(random_between(0, 500));
        daemon_stop(SIGKILL);
        if (random_between(0, 2) == 0) {
            /* Again, while it starts or while the agents return. */
            daemon_launch("state");
            usleep(random_between(0, 150000));
            daemon_stop(SIGKILL);
        }
        daemon_start("state");
        for (int i = 0; i < JOBS; i++)
            count = count_if_done(jobs[i], count);
    }
    ck_assert_int_gt(count, 0);
    expect_counter(count);
    await_memory_used(2 * sizeof(float));
}
END_TEST

START_TEST(an_event_loop_learns_each_fate_when_the_daemon_is_back)
{
    start_with_counter();
    tshard_client *patient = connect_with_patience(TSHARD_FOREVER);
    agent_freeze(1);
    tshard_job *storing = SUBMIT("store n = n + 1", .client = patient), *ended;
    tshard_job *detached = SUBMIT("store n = n + 2", .detach = true, .client = patient);
    tshard_job *reading = get_submit("n", TSHARD_WHOLE);
    daemon_stop(SIGKILL);
    agent_thaw(1);
    EXPECT_FAILURE(job_finish(reading), TSHARD_UNREACHABLE, "daemon");
    ck_assert_int_eq(tshard_wait(storing, 100), TSHARD_PENDING);
    ck_assert_int_eq(tshard_wait(detached, 0), TSHARD_PENDING);

    daemon_start("state");
    for (int left = 2; left > 0;) {
        ck_assert_int_eq(poll(&(struct pollfd){tshard_descriptor(patient), POLLIN}, 1, -1), 1);
        for (; tshard_wait_any(patient, 0, &ended) == TSHARD_OK; left--) {
            expect_plain_failure(job_finish(ended));
        }
    }
    tshard_close(patient);
    expect_counter(0);
}
END_TEST

START_TEST(a_daemon_that_stays_away_leaves_the_outcome_unknown)
{
    start_with_counter();
    tshard_client *hasty = connect_with_patience(100);
    agent_freeze(1);
    tshard_job *job = SUBMIT("store n = n + 1", .client = hasty);
    daemon_stop(SIGKILL);
    agent_thaw(1);
    EXPECT_FAILURE(job_finish(job), TSHARD_UNREACHABLE, "unknown", "d.sock");
    EXPECT_FAILURE(TRY("return n", .client = hasty), TSHARD_UNREACHABLE, "d.sock");
    daemon_start("state");
    RUN("store n = n + 1", .client = hasty);
    tshard_close(hasty);
    expect_counter(1);
}
END_TEST

START_TEST(a_job_that_was_done_stays_so_without_its_results)
{
    start_with_counter();
    tshard_job *job = SUBMIT("store n = n + 1; return ones([300000])", .detach = true);
    MUST(tshard_wait(job, TSHARD_FOREVER));
    uint64_t id = tshard_job_id(job);
    tshard_job_free(job);
    restart(SIGKILL);
    MUST(tshard_job_open(client, id, &job));
    MUST(tshard_wait(job, TSHARD_FOREVER));
    ck_assert(tshard_job_outcome(job)->results_gone);
    EXPECT_FAILURE(outcome_of(tshard_read(job, 0, NULL, 0, 0)), TSHARD_NOT_FOUND, "results");
    expect_counter(1);
    await_memory_used(2 * sizeof(float));
}
END_TEST

static bool restart_amid_transfer(void *context, int64_t done, int64_t total)
{
    (void)done;
    bool *due = context;
    if (*due && total > 0) {
        *due = false;
        restart(SIGKILL);
    }
    return true;
}

START_TEST(an_upload_that_is_cut_off_fails_plainly)
{
    start_with_counter();
    bool due = true;
    tshard_connect_options options = {sizeof options, cluster_endpoint(),
                                      .progress = restart_amid_transfer, .context = &due};
    tshard_client *uploader;
    MUST(tshard_connect(&options, &uploader));
    struct array big = array_noise(DTYPE_F32, SHAPE(300000));
    struct outcome outcome = TRY("store n = x", NULL, {{"x", big, "shard(0)"}}, .client = uploader);
    expect_plain_failure(outcome);
    expect_counter(0);
    await_memory_used(2 * sizeof(float));
    RUN("store n = x", NULL, {{"x", big, "shard(0)"}}, .client = uploader);
    tshard_close(uploader);
    expect_bytes("n", get("n"), big);
}
END_TEST

/* Sends a Start on a connection of its own. Gives the job's id if it is done, and otherwise 0. */
static uint64_t start_raw(const char *token, const char *text, bool again)
{
    Wire__Start *start = WIRE_NEW(&scratch, wire__start);
    start->token = (ProtobufCBinaryData){strlen(token), (uint8_t *)token};
    start->again = again;
    start->since = 1;
    if (text) {
        start->kind_case = WIRE__START__KIND_PROGRAM;
        start->program = WIRE_NEW(&scratch, wire__program);
        start->program->text = (char *)text;
    }
    Wire__ToDaemon *message = WIRE_NEW(&scratch, wire__to_daemon);
    message->version = WIRE_VERSION;
    message->body_case = WIRE__TO_DAEMON__BODY_REQUEST;
    message->request = WIRE_NEW(&scratch, wire__request);
    message->request->id = 1;
    message->request->body_case = WIRE__REQUEST__BODY_START;
    message->request->start = start;

    struct raw raw = raw_connect(cluster_endpoint());
    raw_send(raw, message);
    const Wire__Reply *reply = raw_reply(raw);
    raw_close(raw);
    bool done = reply->body_case == WIRE__REPLY__BODY_JOB && !strcmp(reply->job->state, "done");
    return done ? reply->job->id : 0;
}

START_TEST(a_token_runs_at_most_once)
{
    const char *add = "store n = n + 1";
    start_with_counter();
    uint64_t id = start_raw("first", add, false);
    ck_assert_uint_gt(id, 0);
    for (int i = 0; i < 2; i++) {
        ck_assert_uint_eq(start_raw("first", add, false), id);
        ck_assert_uint_eq(start_raw("first", add, true), id);
        ck_assert_uint_eq(start_raw("first", NULL, true), id);
        restart(SIGKILL);
    }
    ck_assert_uint_eq(start_raw("late", NULL, true), 0);
    ck_assert_uint_eq(start_raw("late", add, false), 0);
    expect_counter(1);
    ck_assert_uint_gt(start_raw("never arrived", add, true), id);
    expect_counter(2);
}
END_TEST

START_TEST(the_first_draws_of_two_daemons_differ)
{
    CLUSTER_START(1);
    struct array first = EVALUATE("return rand(4, dtype=f64)");
    restart(SIGKILL);
    await_rank(0, "ready");
    struct array second = EVALUATE("return rand(4, dtype=f64)");
    ck_assert_mem_ne(first.data, second.data, 4 * sizeof(double));
}
END_TEST

Suite *suite_build(void)
{
    Suite *suite = suite_create("restart");
    TCase *tests = cluster_add_case(suite, "survival");
    tcase_add_loop_test(tests, groups_tensors_and_jobs_survive, 0, COUNT_OF(stop_signals));
    tcase_add_test(tests, job_ids_never_repeat);
    tcase_add_test(tests, jobs_wait_for_a_known_rank_but_not_for_ever);
    tcase_add_test(tests, an_agent_restarted_meanwhile_leaves_its_tensors_lost);
    tests = cluster_add_case(suite, "clients");
    tcase_add_test(tests, an_event_loop_learns_each_fate_when_the_daemon_is_back);
    tcase_add_test(tests, a_daemon_that_stays_away_leaves_the_outcome_unknown);
    tcase_add_test(tests, a_job_that_was_done_stays_so_without_its_results);
    tcase_add_test(tests, an_upload_that_is_cut_off_fails_plainly);
    tcase_add_test(tests, a_token_runs_at_most_once);
    tests = cluster_add_case(suite, "kills");
    tcase_add_test(tests, a_job_is_reported_done_exactly_if_it_took_effect);
    tcase_add_test(tests, the_first_draws_of_two_daemons_differ);
    return suite;
}
