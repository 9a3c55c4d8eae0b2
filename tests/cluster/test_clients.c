/* Clients that die, never read, flood or abandon an upload, beside one that goes on working. Every
 * test ends by checking that the ranks hold nothing, and under ASan that no process has leaked. */
#include <string.h>

#include "tests/cluster/support/raw.h"
#include "tests/cluster/support/usage.h"

enum {
    SHARD_BYTES = 2 << 20,
    CLIENT_JOBS = 4096, /* the most that one may have unfinished */
};

/* On the daemon's socket and on every data socket. */
static void expect_others_served(const struct group *group)
{
    struct array value = array_noise(DTYPE_U8, SHAPE(MIB));
    expect_group_works(group);
    put(group, "other", value, "shard(0)");
    expect_bytes("other", get("other"), value);
    delete_tensors("other");
}

static const Wire__Piece *keep_piece(const Wire__Value *value)
{
    return wire_copy(&scratch, &value->pieces[0]->base);
}

/* Has a result wait on two ranks, and gives one of its pieces. */
static const Wire__Piece *hold_result(struct raw raw)
{
    raw_send(raw, raw_program(1, TEXT("return ones([%d], placement=shard(0))", SHARD_BYTES / 2)));
    const Wire__Reply *reply = raw_reply(raw);
    ck_assert(reply->body_case == WIRE__REPLY__BODY_JOB && reply->job->n_results == 1);
    return keep_piece(reply->job->results[0]);
}

/* Starts to replace "w", and gives one piece to write. NULL if the job ended instead. */
static const Wire__Piece *begin_upload(struct raw raw, int64_t timeout_ms)
{
    Wire__ToDaemon *message = raw_program(1, "store w = x");
    Wire__Start *start = message->request->start;
    Wire__Input *input = WIRE_NEW(&scratch, wire__input);
    input->name = "x";
    input->type = wire_type(&scratch, DTYPE_U8, &SHAPE(2, SHARD_BYTES));
    input->upload = true;
    input->placement = "shard(0)";
    *ARENA_APPEND(&scratch, start->program->inputs, start->program->n_inputs) = input;
    start->timeout_ms = timeout_ms;
    raw_send(raw, message);
    const Wire__Reply *reply = raw_reply(raw);
    return reply->body_case == WIRE__REPLY__BODY_UPLOAD ? keep_piece(reply->upload->inputs[0])
                                                        : NULL;
}

static enum error_code write_half(const Wire__Piece *piece)
{
    struct raw writer = raw_connect(piece->endpoint);
    raw_ask_agent(writer, piece, SHARD_BYTES / 2, arena_allocate(&scratch, SHARD_BYTES / 2, 1));
    enum error_code code = raw_agent_answer(writer);
    raw_close(writer);
    return code;
}

START_TEST(clients_that_die_in_mid_work_leave_nothing_behind)
{
    const struct group *group = CLUSTER_START(2);
    pid_t daemon = pid_of(THE_DAEMON), agents[] = {pid_of(0), pid_of(1)};
    expect_others_served(group);
    int before[] = {usage_of(agents[0]).descriptors, usage_of(agents[1]).descriptors,
                    usage_of(daemon).descriptors};
    for (int round = 0; round < 20; round++) {
        struct raw raw = raw_connect(cluster_endpoint());
        const Wire__Piece *piece = hold_result(raw);
        struct raw reader = raw_connect(piece->endpoint);
        for (int i = 0; i < 8; i++) {
            raw_ask_agent(reader, piece, SHARD_BYTES, NULL);
            raw_send(raw, raw_program(2 + i, TEXT("keep k%d = ones([1000])", i)));
        }
        ck_assert_int_eq(raw_agent_answer(reader), ERROR_NONE);
        raw_close(raw);
        raw_close(reader);
        await_memory_used(0);
    }
    await_descriptors(daemon, before[2]);
    /* Less than one for each client: a communicator that is formed again may differ a little. */
    for (int rank = 0; rank < 2; rank++)
        await_descriptors(agents[rank], before[rank] + 10);
    expect_others_served(group);
}
END_TEST

START_TEST(a_client_that_never_reads_is_cut_off_and_told_why)
{
    enum {
        TENSORS = 1000, /* which make a list of over 1 MB */
        LISTS = 900,
    };
    const struct group *group = CLUSTER_START(2);
    pid_t daemon = pid_of(THE_DAEMON);
    struct raw deaf = raw_connect(cluster_endpoint());
    char *program = arena_allocate(&scratch, TENSORS, MAX_NAME_BYTES + 16), *end = program;
    end = stpcpy(end, "x = ones([1])\n");
    for (int i = 0; i < TENSORS; i++)
        end = stpcpy(end, TEXT("keep k%d_%0995d = x\n", i, 0));
    raw_send(deaf, raw_program(1, program));
    const Wire__Reply *reply = raw_reply(deaf);
    ck_assert(reply->body_case == WIRE__REPLY__BODY_JOB && !reply->job->failure);
    int64_t before = usage_of(daemon).bytes;

    for (int i = 0; i < LISTS; i++)
        raw_send(deaf, raw_request(2 + i, WIRE__REQUEST__BODY_TENSORS));
    await_memory_used(0);
    expect_others_served(group);
    if (USAGE_HAS_BYTES)
        ck_assert_int_lt(usage_of(daemon).bytes - before, MAX_UNREAD_BYTES + 64 * MIB);

    uint64_t next = 2;
    while ((reply = raw_reply(deaf))->id == next)
        next++;
    ck_assert_uint_gt(next, MAX_UNREAD_BYTES / (2 * MIB));
    ck_assert(reply->id == 0 && reply->body_case == WIRE__REPLY__BODY_FAILURE);
    ck_assert_ptr_nonnull(strstr(reply->failure->message, "replies were not read"));
    raw_close(deaf);
}
END_TEST

START_TEST(a_client_that_never_reads_from_an_agent_holds_a_bounded_queue)
{
    const struct group *group = CLUSTER_START(2);
    struct raw owner = raw_connect(cluster_endpoint());
    const Wire__Piece *piece = hold_result(owner);
    expect_others_served(group);
    pid_t agent = pid_of((int)piece->rank);
    int64_t before = usage_of(agent).bytes;
    struct raw deaf = raw_connect(piece->endpoint), witness = raw_connect(piece->endpoint);
    for (int i = 0; i < 5000; i++)
        raw_ask_agent(deaf, piece, SHARD_BYTES / 4, NULL);
    for (int i = 0; i < 1000; i++) {
        raw_ask_agent(witness, piece, 4, NULL);
        ck_assert_int_eq(raw_agent_answer(witness), ERROR_NONE);
    }
    expect_others_served(group);
    if (USAGE_HAS_BYTES)
        ck_assert_int_lt(usage_of(agent).bytes - before, 128 * MIB);
    raw_close(witness);
    raw_close(deaf);
    raw_close(owner);
}
END_TEST

START_TEST(a_flood_of_jobs_is_answered_busy_and_leaves_room_for_others)
{
    const struct group *group = CLUSTER_START(2);
    const struct group *first = GROUP("first", FLAT, 0);
    GROUP("second", FLAT, 1);
    agent_freeze(1);
    struct raw flood = raw_connect(cluster_endpoint());
    Wire__ToDaemon *message = raw_program(0, "keep k = ones([10])");
    message->request->start->group = "second";
    while (++message->request->id <= CLIENT_JOBS + 100)
        raw_send(flood, message);
    for (uint64_t id = CLIENT_JOBS + 1; id <= CLIENT_JOBS + 100; id++) {
        const Wire__Reply *reply = raw_reply(flood);
        ck_assert_uint_eq(reply->id, id);
        ck_assert(reply->body_case == WIRE__REPLY__BODY_FAILURE);
        ck_assert_int_eq(reply->failure->code, ERROR_BUSY);
    }
    expect_others_served(first);
    raw_close(flood);
    agent_thaw(1);
    await_memory_used(0);
    expect_others_served(group);
}
END_TEST

START_TEST(a_flood_of_noise_on_any_socket_harms_nobody)
{
    const struct group *group = CLUSTER_START(2);
    struct raw owner = raw_connect(cluster_endpoint());
    struct raw floods[] = {raw_connect(cluster_endpoint()),
                           raw_connect(hold_result(owner)->endpoint)};
    const char *noise = array_noise(DTYPE_U8, SHAPE(4096)).data;
    for (int round = 0; round < 3; round++) {
        for (int i = 0; i < 10000; i++)
            zmq_send(floods[i % 2].socket, noise + random_between(0, 2048), random_between(0, 100),
                     random_between(0, 3) ? 0 : ZMQ_SNDMORE);
        expect_others_served(group);
    }
    raw_close(floods[0]);
    raw_close(floods[1]);
    raw_close(owner);
}
END_TEST

START_TEST(an_upload_whose_client_goes_quiet_and_then_away_changes_nothing)
{
    const struct group *group = CLUSTER_START(2);
    struct array old = array_noise(DTYPE_U8, SHAPE(100));
    put(group, "w", old, "shard(0)");
    struct raw raw = raw_connect(cluster_endpoint());
    const Wire__Piece *piece = begin_upload(raw, 0);
    ck_assert_ptr_nonnull(piece);
    ck_assert_int_eq(write_half(piece), ERROR_NONE);
    expect_others_served(group);
    expect_bytes("w", get("w"), old);
    raw_close(raw);
    await_memory_used(100);
    expect_bytes("w", get("w"), old);
    ck_assert_int_eq(write_half(piece), ERROR_NOT_FOUND);
}
END_TEST

START_TEST(an_upload_that_is_never_finished_ends_at_its_deadline)
{
    CLUSTER_START(2);
    struct raw raw = raw_connect(cluster_endpoint());
    /* On a slow machine the deadline may come before the ranks have made room. */
    for (int64_t timeout_ms = 200; !begin_upload(raw, timeout_ms);)
        timeout_ms *= 2;
    const Wire__Reply *reply = raw_reply(raw);
    ck_assert(reply->body_case == WIRE__REPLY__BODY_JOB && reply->job->failure);
    ck_assert_int_eq(reply->job->failure->code, ERROR_TIMEOUT);
    await_memory_used(0);
    ck_assert_uint_eq(tensor_count(), 0);
    raw_close(raw);
}
END_TEST

START_TEST(a_message_past_the_limit_ends_its_connection_unread)
{
    const struct group *group = CLUSTER_START(2);
    struct raw owner = raw_connect(cluster_endpoint());
    const char *endpoints[] = {cluster_endpoint(), hold_result(owner)->endpoint};
    void *huge = arena_allocate(&scratch, MAX_MESSAGE_BYTES + 1, 1);
    for (size_t i = 0; i < COUNT_OF(endpoints); i++) {
        struct error error;
        struct raw raw = raw_connect(endpoints[i]);
        void *monitor = wire_monitor(raw.context, raw.socket, ZMQ_EVENT_DISCONNECTED, &error);
        ck_assert_int_gt(zmq_send_const(raw.socket, huge, MAX_MESSAGE_BYTES + 1, 0), 0);
        for (struct wire_event event; !wire_next_event(monitor, &event);)
            keep_waiting("the end of the connection");
        zmq_socket_monitor(raw.socket, NULL, 0);
        zmq_close(monitor);
        raw_close(raw);
    }
    expect_others_served(group);
    raw_close(owner);
}
END_TEST

/* With the ranks frozen, so that a refusal that waited for one would never come. */
START_TEST(what_is_past_a_limit_is_refused_without_the_ranks)
{
    CLUSTER_START(1);
    agent_freeze(0);
    const char *long_name = TEXT("n%0*d", MAX_NAME_BYTES, 0);
    const uint32_t ones[MAX_MESH_AXES + 1] = {1, 1, 1, 1, 1};
    tshard_group_options flat = {sizeof flat, .rank_count = 1};
    tshard_group_options mesh = {sizeof mesh, NULL, 1, ones, COUNT_OF(ones)};
    tshard_group_options crowd = {sizeof crowd, .rank_count = MAX_RANKS + 1};
    tshard_program *program;
    EXPECT_FAILURE(TRY("return ones([1, 1, 1, 1, 1, 1, 1, 1, 1])"), TSHARD_INVALID, "8", "dims");
    EXPECT_FAILURE(TRY("return ones([16777216, 16777216])"), TSHARD_INVALID, "256 TiB");
    EXPECT_FAILURE(TRY(TEXT("store %s = ones(1)", long_name)), TSHARD_INVALID, "1024");
    EXPECT_FAILURE(outcome_of(tshard_group_create(client, long_name, &flat, NULL)), TSHARD_INVALID,
                   "1024");
    EXPECT_FAILURE(outcome_of(tshard_group_create(client, "g", &mesh, NULL)), TSHARD_INVALID,
                   "4 axes");
    EXPECT_FAILURE(outcome_of(tshard_group_create(client, "g", &crowd, NULL)), TSHARD_INVALID,
                   "4096");
    char *text = memset(arena_allocate(&scratch, MAX_MESSAGE_BYTES + 1, 1), ' ', MAX_MESSAGE_BYTES);
    EXPECT_FAILURE(outcome_of(tshard_prepare(client, text, &program)), TSHARD_INVALID, "MiB");
    agent_thaw(0);
}
END_TEST

Suite *suite_build(void)
{
    Suite *suite = suite_create("clients");
    TCase *tests = cluster_add_case(suite, "dying");
    tcase_add_test(tests, clients_that_die_in_mid_work_leave_nothing_behind);
    tests = cluster_add_case(suite, "deaf");
    tcase_add_test(tests, a_client_that_never_reads_is_cut_off_and_told_why);
    tcase_add_test(tests, a_client_that_never_reads_from_an_agent_holds_a_bounded_queue);
    tests = cluster_add_case(suite, "floods");
    tcase_add_test(tests, a_flood_of_jobs_is_answered_busy_and_leaves_room_for_others);
    tcase_add_test(tests, a_flood_of_noise_on_any_socket_harms_nobody);
    tests = cluster_add_case(suite, "uploads");
    tcase_add_test(tests, an_upload_whose_client_goes_quiet_and_then_away_changes_nothing);
    tcase_add_test(tests, an_upload_that_is_never_finished_ends_at_its_deadline);
    tests = cluster_add_case(suite, "limits");
    tcase_add_test(tests, a_message_past_the_limit_ends_its_connection_unread);
    tcase_add_test(tests, what_is_past_a_limit_is_refused_without_the_ranks);
    return suite;
}
