#include "client/library/client.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "client/library/channel.h"
#include "client/library/job.h"
#include "client/library/settings.h"
#include "proto/base/units.h"
#include "proto/wire/parcel.h"

enum {
    DEFAULT_TIMEOUT_MS = 30 * 1000,
    PROGRESS_INTERVAL_MS = 100,
    LONGEST_POLL_MS = 60 * 1000,
    GOODBYE_MS = 250,       /* spent only if the daemon is not reading */
    SOCKETS_FOR_A_PEER = 6, /* two links, each a socket and the two ends of its monitor */
};

enum source {
    SOURCE_SOCKET,
    SOURCE_MONITOR,
    SOURCE_PULSE,
    SOURCE_TIMER,
    SOURCE_COUNT
};

struct question {
    uint64_t id;
    struct arena *arena;
    Wire__Reply *reply;
};

static bool watch(tshard_client *client, int operation, int descriptor)
{
    struct epoll_event event = {.events = EPOLLIN};
    return epoll_ctl(client->descriptor, operation, descriptor, &event) == 0;
}

void client_poll_items(const tshard_client *client, zmq_pollitem_t items[CLIENT_POLL_ITEMS])
{
    link_poll_items(&client->daemon, items);
    items[LINK_POLL_ITEMS] = (zmq_pollitem_t){client->pulse.monitor, .events = ZMQ_POLLIN};
}

/* Plain descriptors, since asking ZeroMQ about a socket costs two system calls even when it has no
 * news. poll() passes over those of a closed link, which are -1. */
static void list_sources(const tshard_client *client, zmq_pollitem_t items[SOURCE_COUNT])
{
    void *sockets[] = {client->daemon.socket, client->daemon.monitor, client->pulse.monitor};
    for (int i = 0; i < SOURCE_TIMER; i++)
        items[i] = (zmq_pollitem_t){.fd = wire_descriptor(sockets[i]), .events = ZMQ_POLLIN};
    items[SOURCE_TIMER] = (zmq_pollitem_t){.fd = client->recovery.timer, .events = ZMQ_POLLIN};
}

static bool watch_links(tshard_client *client, int operation)
{
    zmq_pollitem_t items[SOURCE_COUNT];
    list_sources(client, items);
    for (int i = 0; i < SOURCE_TIMER; i++)
        if (!watch(client, operation, items[i].fd))
            return false;
    return true;
}

bool client_misses_pulse(tshard_client *client, struct link *pulse, const char *endpoint,
                         const struct key *server)
{
    return link_is_broken(pulse) &&
           (pulse->refusal || clock_milliseconds() - client->moved_ms > LINK_SILENCE_MS / 2 ||
            !link_revive(pulse, endpoint, &client->access, server));
}

static bool is_broken(tshard_client *client)
{
    return link_is_broken(&client->daemon) ||
           client_misses_pulse(client, &client->pulse, client->endpoint, NULL);
}

static bool open_links(tshard_client *client, struct error *error)
{
    client->refusal = REFUSAL_NONE;
    client->unarmed = UNARMED_ALL;
    return link_open(&client->daemon, LINK_MESSAGES, client->zmq, client->endpoint, &client->access,
                     NULL, error) &&
           link_open(&client->pulse, LINK_PULSE, client->zmq, client->endpoint, &client->access,
                     NULL, error) &&
           (watch_links(client, EPOLL_CTL_ADD) ||
            fail(error, ERROR_SYSTEM, "cannot watch a socket: %s", strerror(errno)));
}

static void close_links(tshard_client *client)
{
    if (client->daemon.socket)
        watch_links(client, EPOLL_CTL_DEL);
    link_close(&client->daemon, 0);
    link_close(&client->pulse, 0);
}

/* For the reason in `loss`. */
static void give_up(tshard_client *client)
{
    close_links(client);
    recovery_end(&client->recovery);
    jobs_fail(client, &client->loss);
}

/* A daemon that dies in a handshake hangs up too, so that is no sure refusal. */
static void on_loss(tshard_client *client)
{
    bool may_return = client->loss.code == ERROR_UNREACHABLE || client->refusal == REFUSAL_HUNG_UP;
    if (!may_return || client->greeting) {
        give_up(client);
        return;
    }
    close_links(client);
    recovery_begin(&client->recovery);
    jobs_interrupt(client, &client->loss);
}

static Wire__Request hello_request(Wire__Empty *empty)
{
    Wire__Request hello = WIRE__REQUEST__INIT;
    hello.body_case = WIRE__REQUEST__BODY_HELLO;
    hello.hello = empty;
    return hello;
}

/* The requests wait in the new link until it is up. The first answer ends the recovery. */
static void recover(tshard_client *client)
{
    if (!recovery_tick(&client->recovery))
        return;
    Wire__Request hello = hello_request(&(Wire__Empty)WIRE__EMPTY__INIT);
    struct error *error = &client->loss;
    if (client->recovery.left_ms <= 0 ||
        !(client->daemon.socket ||
          (open_links(client, error) && client_send(client, &hello, error) &&
           jobs_ask_again(client, error))))
        give_up(client);
}

static bool deliver(tshard_client *client, struct arena *arena, Wire__Reply *reply,
                    struct error *error)
{
    if (!reply)
        return fail(error, ERROR_PROTOCOL, "%s does not answer as tshardd does", client->endpoint);
    if (reply->body_case == WIRE__REPLY__BODY__NOT_SET && reply->id == 0)
        return true;
    if (reply->version != WIRE_VERSION)
        return fail(error, ERROR_PROTOCOL,
                    "the daemon at %s speaks protocol version %u, but this client speaks %d",
                    client->endpoint, reply->version, WIRE_VERSION);
    if (reply->body_case == WIRE__REPLY__BODY_FAILURE && reply->id == 0) {
        wire_read_failure(reply->failure, error);
        return false;
    }
    recovery_end(&client->recovery);
    client->next_job = reply->next_job;
    client->cluster = reply->cluster;
    struct question *question = client->question;
    if (question && question->id == reply->id && !question->reply) {
        question->reply = reply;
        *question->arena = *arena;
        *arena = (struct arena){0};
    } else {
        jobs_deliver(client, arena, reply);
    }
    return true;
}

/* Why a link that never came up did not. ZeroMQ does not say. */
static void explain_silence(tshard_client *client)
{
    const char *path = wire_ipc_path(client->endpoint);
    int cause = path && *path != '@' && access(path, W_OK) != 0 ? errno : 0;
    error_set(&client->loss, ERROR_UNREACHABLE, "cannot reach the daemon at %s: %s; %s",
              client->endpoint, cause ? strerror(cause) : "nothing answers there",
              cause == EACCES ? "are you in the socket's group?" : "is tshardd running?");
}

static void explain_break(tshard_client *client)
{
    client->refusal = client->daemon.refusal ? client->daemon.refusal : client->pulse.refusal;
    if (client->refusal)
        dial_explain(client->refusal, "the daemon", client->endpoint, &client->access,
                     &client->loss);
    else if (client->daemon.connected)
        error_set(&client->loss, ERROR_UNREACHABLE, "the daemon at %s stopped answering",
                  client->endpoint);
    else
        explain_silence(client);
}

static void receive_replies(tshard_client *client)
{
    bool broken = client->unarmed == UNARMED_ALL && is_broken(client);
    client->unarmed = UNARMED_NONE;
    bool understood = true;
    zmq_msg_t frame;
    zmq_msg_init(&frame);
    while (understood && link_receive(&client->daemon, &frame)) {
        ProtobufCBinaryData packed;
        for (size_t position = 0;
             understood &&
             parcel_next(zmq_msg_data(&frame), zmq_msg_size(&frame), &position, &packed);) {
            struct arena arena = {0};
            Wire__Reply *reply =
                wire_unpack(&arena, &wire__reply__descriptor, packed.data, packed.len);
            understood = deliver(client, &arena, reply, &client->loss);
            arena_free(&arena);
        }
    }
    zmq_msg_close(&frame);
    if (understood && broken)
        explain_break(client);
    if (!understood || broken)
        on_loss(client);
}

static void rearm(tshard_client *client)
{
    /* Never a loss and a new link in one call, or a question would wait on the wrong link. */
    bool recovering = client->recovery.active;
    if (client->daemon.socket && client->unarmed)
        receive_replies(client);
    if (recovering)
        recover(client);
    if (recovering && client->daemon.socket && client->unarmed)
        receive_replies(client);
}

void client_drain(tshard_client *client)
{
    client->unarmed = UNARMED_ALL;
    rearm(client);
}

static void note_use(tshard_client *client)
{
    if (client->unarmed == UNARMED_NONE)
        client->unarmed = UNARMED_SOCKET;
}

static void take_news(tshard_client *client, const zmq_pollitem_t items[SOURCE_COUNT])
{
    if (items[SOURCE_SOCKET].revents)
        note_use(client);
    if (items[SOURCE_MONITOR].revents || items[SOURCE_PULSE].revents)
        client->unarmed = UNARMED_ALL;
    rearm(client);
}

void client_catch_up(tshard_client *client)
{
    zmq_pollitem_t items[SOURCE_COUNT];
    list_sources(client, items);
    if (zmq_poll(items, SOURCE_COUNT, 0) < 0)
        client->unarmed = UNARMED_ALL;
    take_news(client, items);
}

bool client_report_progress(tshard_client *client, struct error *error)
{
    client->next_progress_ms = clock_milliseconds() + PROGRESS_INTERVAL_MS;
    return !client->progress ||
           client->progress(client->progress_context, client->bytes_done, client->bytes_total) ||
           fail(error, ERROR_INTERRUPTED, "interrupted");
}

bool client_poll(tshard_client *client, zmq_pollitem_t *items, size_t count, int64_t deadline,
                 struct error *error)
{
    int64_t now = clock_milliseconds();
    if (now >= deadline)
        return fail(error, ERROR_PENDING, "the time to wait is up");
    int64_t until = min64(deadline, now + LONGEST_POLL_MS);
    if (client->progress)
        until = min64(until, max64(client->next_progress_ms, now));
    bool signalled = zmq_poll(items, (int)count, (long)(until - now)) < 0;
    if (signalled && errno != EINTR)
        return fail(error, ERROR_SYSTEM, "cannot wait: %s", zmq_strerror(errno));
    if (!client->progress)
        return !signalled || fail(error, ERROR_INTERRUPTED, "interrupted by a signal");
    return (!signalled && clock_milliseconds() < client->next_progress_ms) ||
           client_report_progress(client, error);
}

bool client_await(tshard_client *client, int64_t deadline, struct error *error)
{
    zmq_pollitem_t items[SOURCE_COUNT];
    list_sources(client, items);
    bool may_sleep = !client->daemon.socket || !client->unarmed;
    if (may_sleep && !client_poll(client, items, SOURCE_COUNT, deadline, error))
        return false;
    take_news(client, items);
    return true;
}

static bool fail_as_lost(const tshard_client *client, struct error *error)
{
    *error = client->loss;
    return false;
}

bool client_send(tshard_client *client, Wire__Request *request, struct error *error)
{
    if (!client->daemon.socket)
        return fail_as_lost(client, error);
    request->id = ++client->last_request;
    Wire__ToDaemon envelope = WIRE__TO_DAEMON__INIT;
    envelope.version = WIRE_VERSION;
    envelope.body_case = WIRE__TO_DAEMON__BODY_REQUEST;
    envelope.request = request;
    /* The daemon would drop the whole connection. */
    int64_t size = (int64_t)protobuf_c_message_get_packed_size(&envelope.base);
    if (size > MAX_MESSAGE_BYTES)
        return fail(error, ERROR_INVALID, "the request is %s; the limit is %s",
                    size_text(size).text, size_text(MAX_MESSAGE_BYTES).text);
    note_use(client);
    return link_send(&client->daemon, &envelope.base, 0, error);
}

static bool check_answer(const Wire__Reply *reply, Wire__Reply__BodyCase expected,
                         struct error *error)
{
    if (reply->body_case == WIRE__REPLY__BODY_FAILURE) {
        wire_read_failure(reply->failure, error);
        return false;
    }
    return reply->body_case == expected ||
           fail(error, ERROR_PROTOCOL, "the daemon gave an answer of the wrong kind");
}

static bool ask(tshard_client *client, Wire__Request *request, int64_t timeout_ms,
                struct question *question, struct error *error)
{
    if (!client_send(client, request, error))
        return false;
    int64_t deadline = call_deadline(timeout_ms);
    question->id = request->id;
    client->question = question;
    bool waiting = true;
    while (waiting && !question->reply)
        waiting = client->daemon.socket ? client_await(client, deadline, error)
                                        : fail_as_lost(client, error);
    client->question = NULL;
    if (!waiting && error->code == ERROR_PENDING)
        return fail(error, ERROR_TIMEOUT, "the daemon at %s did not answer within %s",
                    client->endpoint, duration_text((double)timeout_ms / 1000).text);
    return waiting;
}

static bool greet(tshard_client *client, struct error *error)
{
    Wire__Request hello = hello_request(&(Wire__Empty)WIRE__EMPTY__INIT);
    struct arena arena = {0};
    struct question question = {.arena = &arena};
    int64_t timeout_ms = client->timeout_ms < 0 ? INT64_MAX : client->timeout_ms;
    bool greeted = ask(client, &hello, min64(timeout_ms, LINK_SILENCE_MS), &question, error) &&
                   check_answer(question.reply, WIRE__REPLY__BODY_OK, error);
    arena_free(&arena);
    if (!greeted && error->code == ERROR_TIMEOUT)
        error->code = ERROR_UNREACHABLE;
    return greeted;
}

static bool connect_once(tshard_client *client, struct error *error)
{
    client->greeting = true;
    bool connected = open_links(client, error) && greet(client, error);
    client->greeting = false;
    if (!connected) {
        client->loss = *error;
        give_up(client);
    }
    return connected;
}

bool client_connect(tshard_client *client, struct error *error)
{
    client_catch_up(client);
    if (client->recovery.active) {
        while (client->recovery.active)
            if (!client_await(client, NO_DEADLINE, error))
                return false;
        return client->daemon.socket || fail_as_lost(client, error);
    }
    /* A daemon that hung up because it died will not do so twice. */
    return client->daemon.socket || connect_once(client, error) ||
           (client->refusal == REFUSAL_HUNG_UP && connect_once(client, error));
}

bool client_ask(tshard_client *client, Wire__Request *request, Wire__Reply__BodyCase expected,
                struct arena *arena, Wire__Reply **reply, struct error *error)
{
    struct question question = {.arena = arena};
    if (client_connect(client, error) &&
        ask(client, request, client->timeout_ms, &question, error) &&
        check_answer(question.reply, expected, error)) {
        *reply = question.reply;
        return true;
    }
    arena_free(arena);
    return false;
}

tshard_status client_leave(tshard_client *client, bool succeeded, const struct error *error)
{
    rearm(client);
    bool due = client->unreported != NULL;
    eventfd_t count;
    if (due && !client->ringing)
        eventfd_write(client->bell, 1);
    if (!due && client->ringing)
        eventfd_read(client->bell, &count);
    client->ringing = due;
    return call_end(succeeded, error);
}

static bool set_up(tshard_client *client, const tshard_connect_options *options,
                   struct error *error)
{
    *client = (tshard_client){
        .endpoint = strdup(settings_endpoint(options->endpoint)),
        .access = settings_access(options),
        .timeout_ms = options->timeout_ms ? options->timeout_ms : DEFAULT_TIMEOUT_MS,
        .zmq = zmq_ctx_new(),
        .recovery = recovery_create(options->reconnect_ms),
        .progress = options->progress,
        .progress_context = options->context,
        .next_progress_ms = clock_milliseconds() + PROGRESS_INTERVAL_MS,
        .descriptor = epoll_create1(EPOLL_CLOEXEC),
        .bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
    };
    if (!client->endpoint || !client->zmq || client->descriptor < 0 || client->bell < 0 ||
        client->recovery.timer < 0 || !watch(client, EPOLL_CTL_ADD, client->bell) ||
        !watch(client, EPOLL_CTL_ADD, client->recovery.timer))
        return fail(error, ERROR_SYSTEM, "cannot make a client: %s", strerror(errno));
    zmq_ctx_set(client->zmq, ZMQ_MAX_SOCKETS, SOCKETS_FOR_A_PEER * (MAX_RANKS + 1));
    return true;
}

tshard_status tshard_connect(const tshard_connect_options *options, tshard_client **client)
{
    struct error error;
    tshard_connect_options known;
    if (!call_require(client, "the place for the client", &error))
        return call_end(false, &error);
    *client = NULL;
    if (!call_options(&known, sizeof known, options, &error))
        return call_end(false, &error);
    tshard_client *made = heap_allocate(1, sizeof *made);
    if (!set_up(made, &known, &error) || !client_connect(made, &error)) {
        tshard_close(made);
        return call_end(false, &error);
    }
    *client = made;
    return client_leave(made, true, NULL);
}

static void say_goodbye(tshard_client *client)
{
    Wire__Empty empty = WIRE__EMPTY__INIT;
    Wire__ToDaemon envelope = WIRE__TO_DAEMON__INIT;
    envelope.version = WIRE_VERSION;
    envelope.body_case = WIRE__TO_DAEMON__BODY_GOODBYE;
    envelope.goodbye = &empty;
    struct error ignored; /* the daemon finds out anyway, a little later */
    bool sent = !is_broken(client) && link_send(&client->daemon, &envelope.base, 0, &ignored);
    link_close(&client->daemon, sent ? GOODBYE_MS : 0);
    link_close(&client->pulse, 0);
}

void tshard_close(tshard_client *client)
{
    if (!client)
        return;
    if (client->daemon.socket)
        say_goodbye(client);
    while (client->programs)
        tshard_program_free(client->programs);
    jobs_destroy(client);
    channels_close(client);
    while (client->zmq && zmq_ctx_term(client->zmq) != 0 && errno == EINTR)
        continue;
    if (client->descriptor >= 0)
        close(client->descriptor);
    if (client->bell >= 0)
        close(client->bell);
    recovery_destroy(&client->recovery);
    free(client->endpoint);
    free((char *)client->access.keys);
    free(client);
}

int tshard_descriptor(const tshard_client *client)
{
    return client ? client->descriptor : -1;
}
