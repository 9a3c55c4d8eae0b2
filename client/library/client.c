#include "client/library/client.h"

#include "proto/base/units.h"
#include "proto/wire/parcel.h"

/* The kind of reply that answers each question. */
static const Wire__Reply__BodyCase answers[] = {
    [WIRE__REQUEST__BODY_HELLO] = WIRE__REPLY__BODY_OK,
    [WIRE__REQUEST__BODY_PREPARE] = WIRE__REPLY__BODY_RESULT_COUNT,
    [WIRE__REQUEST__BODY_JOB_SHOW] = WIRE__REPLY__BODY_JOB,
    [WIRE__REQUEST__BODY_JOB_CANCEL] = WIRE__REPLY__BODY_JOB,
    [WIRE__REQUEST__BODY_JOB_LIST] = WIRE__REPLY__BODY_JOBS,
    [WIRE__REQUEST__BODY_JOB_TRACE] = WIRE__REPLY__BODY_TRACE,
    [WIRE__REQUEST__BODY_STATUS] = WIRE__REPLY__BODY_STATUS,
    [WIRE__REQUEST__BODY_TENSORS] = WIRE__REPLY__BODY_TENSORS,
    [WIRE__REQUEST__BODY_GROUP_CREATE] = WIRE__REPLY__BODY_GROUP,
    [WIRE__REQUEST__BODY_GROUP_DELETE] = WIRE__REPLY__BODY_OK,
};

/* Closes the link for the reason in `loss`, and then begins a recovery or fails every job. */
static void lose_link(tshard_client *client, bool may_return)
{
    connection_close(&client->connection);
    connection_set_recovering(&client->connection, may_return);
    if (may_return)
        jobs_interrupt(&client->jobs, &client->connection.loss);
    else
        jobs_fail(&client->jobs, &client->connection.loss);
}

/* The requests wait in the new link until it is up. The first answer ends the recovery. */
static void recover(tshard_client *client)
{
    struct connection *connection = &client->connection;
    struct error *error = &connection->loss;
    if (!connection_tick(connection))
        return;
    if (connection->recovery_left_ms <= 0 ||
        !(connection_is_open(connection) ||
          (connection_open(connection, error) &&
           connection_send(connection, WIRE__REQUEST__BODY_HELLO, NULL, error) &&
           jobs_ask_again(&client->jobs, error))))
        lose_link(client, false);
}

/* Takes over the arena if it keeps the reply. It fails if the connection cannot go on. */
static bool deliver(tshard_client *client, struct arena *arena, const Wire__Reply *reply,
                    struct error *error)
{
    struct connection *connection = &client->connection;
    const char *endpoint = connection->link.endpoint;
    if (!reply)
        return fail(error, ERROR_PROTOCOL, "%s does not answer as tshardd does", endpoint);
    if (reply->body_case == WIRE__REPLY__BODY__NOT_SET && reply->id == 0)
        return true;
    if (reply->version != WIRE_VERSION)
        return fail(error, ERROR_PROTOCOL,
                    "the daemon at %s speaks protocol version %u, but this client speaks %d",
                    endpoint, reply->version, WIRE_VERSION);
    if (reply->body_case == WIRE__REPLY__BODY_FAILURE && reply->id == 0) {
        wire_read_failure(reply->failure, error);
        return false;
    }
    connection_set_recovering(connection, false);
    connection->next_job = reply->next_job;
    connection->cluster = reply->cluster;
    struct question *question = client->question;
    if (question && question->id == reply->id && !question->reply) {
        question->reply = reply;
        arena_move(&question->arena, arena);
    } else {
        jobs_deliver(&client->jobs, arena, reply);
    }
    return true;
}

static void receive_replies(tshard_client *client)
{
    struct connection *connection = &client->connection;
    if (!connection_is_open(connection) || !connection->unarmed)
        return;
    bool broken = connection->unarmed == UNARMED_ALL && link_is_broken(&connection->link);
    connection->unarmed = UNARMED_NONE;
    bool understood = true;
    zmq_msg_t frame;
    zmq_msg_init(&frame);
    while (understood && link_receive(&connection->link, &frame)) {
        ProtobufCBinaryData packed;
        for (size_t position = 0;
             understood &&
             parcel_next(zmq_msg_data(&frame), zmq_msg_size(&frame), &position, &packed);) {
            struct arena arena = {0};
            const Wire__Reply *reply =
                wire_unpack(&arena, &wire__reply__descriptor, packed.data, packed.len);
            understood = deliver(client, &arena, reply, &connection->loss);
            arena_free(&arena);
        }
    }
    zmq_msg_close(&frame);
    if (understood && !broken)
        return;
    if (understood)
        connection_explain_break(connection);
    /* A daemon that dies in a handshake hangs up too, so that is no sure refusal. */
    lose_link(client, !client->greeting && (connection->loss.code == ERROR_UNREACHABLE ||
                                            connection->link.refusal == REFUSAL_HUNG_UP));
}

/* No call both loses a link and opens the next, or a question would wait on the wrong one. */
static void rearm(tshard_client *client)
{
    bool was_recovering = client->connection.recovering;
    receive_replies(client);
    if (was_recovering) {
        recover(client);
        receive_replies(client);
    }
}

void client_catch_up(tshard_client *client)
{
    zmq_pollitem_t items[NEWS_COUNT];
    connection_list_news(&client->connection, items);
    if (zmq_poll(items, NEWS_COUNT, 0) < 0)
        client->connection.unarmed = UNARMED_ALL;
    connection_note_news(&client->connection, items);
    rearm(client);
}

bool client_await_among(tshard_client *client, zmq_pollitem_t *items, size_t count,
                        int64_t deadline, struct error *error)
{
    struct connection *connection = &client->connection;
    connection_list_news(connection, items);
    bool may_sleep = !connection_is_open(connection) || !connection->unarmed;
    if (may_sleep && !sleeper_poll(&client->sleeper, items, count, deadline, error))
        return false;
    connection_note_news(connection, items);
    rearm(client);
    return true;
}

bool client_await(tshard_client *client, int64_t deadline, struct error *error)
{
    zmq_pollitem_t items[NEWS_COUNT];
    return client_await_among(client, items, NEWS_COUNT, deadline, error);
}

static bool ask(tshard_client *client, struct question *question, Wire__Request__BodyCase kind,
                const void *body, int64_t timeout_ms)
{
    struct connection *connection = &client->connection;
    struct error *error = &question->error;
    int64_t deadline = call_deadline(timeout_ms);
    bool waiting = connection_send(connection, kind, body, error);
    question->id = connection->last_request;
    client->question = question;
    while (waiting && !question->reply)
        waiting = connection_is_open(connection) ? client_await(client, deadline, error)
                                                 : fail_as(error, &connection->loss);
    client->question = NULL;
    if (!waiting)
        return error->code == ERROR_PENDING &&
               fail(error, ERROR_TIMEOUT, "the daemon at %s did not answer within %s",
                    connection->link.endpoint, duration_text((double)timeout_ms / 1000).text);
    if (question->reply->body_case == WIRE__REPLY__BODY_FAILURE) {
        wire_read_failure(question->reply->failure, error);
        return false;
    }
    return question->reply->body_case == answers[kind] ||
           fail(error, ERROR_PROTOCOL, "the daemon gave an answer of the wrong kind");
}

static bool connect_once(tshard_client *client, struct error *error)
{
    int64_t limit_ms = client->connection.network.timeout_ms;
    limit_ms = limit_ms < 0 ? LINK_SILENCE_MS : min64(limit_ms, LINK_SILENCE_MS);
    struct question hello = {0};
    client->greeting = true;
    bool connected = connection_open(&client->connection, &hello.error) &&
                     ask(client, &hello, WIRE__REQUEST__BODY_HELLO, NULL, limit_ms);
    client->greeting = false;
    arena_free(&hello.arena);
    if (connected)
        return true;
    if (hello.error.code == ERROR_TIMEOUT)
        hello.error.code = ERROR_UNREACHABLE;
    client->connection.loss = hello.error;
    lose_link(client, false);
    return fail_as(error, &hello.error);
}

bool client_connect(tshard_client *client, struct error *error)
{
    const struct connection *connection = &client->connection;
    client_catch_up(client);
    if (connection->recovering) {
        while (connection->recovering)
            if (!client_await(client, NO_DEADLINE, error))
                return false;
        return connection_is_open(connection) || fail_as(error, &connection->loss);
    }
    /* A daemon that hung up because it died will not do so twice. */
    return connection_is_open(connection) || connect_once(client, error) ||
           (connection->link.refusal == REFUSAL_HUNG_UP && connect_once(client, error));
}

bool client_ask(tshard_client *client, struct question *question, Wire__Request__BodyCase kind,
                const void *body)
{
    return client_connect(client, &question->error) &&
           ask(client, question, kind, body, client->connection.network.timeout_ms);
}

tshard_status client_leave(tshard_client *client, bool succeeded, const struct error *error)
{
    rearm(client);
    connection_ring(&client->connection, client->jobs.unreported != NULL);
    return call_end(succeeded, error);
}
