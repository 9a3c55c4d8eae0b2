#include "client/library/connection.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "proto/base/units.h"
#include "proto/process/flags.h"
#include "proto/process/host.h"

enum {
    DEFAULT_TIMEOUT_MS = 30 * 1000,
    DEFAULT_RECOVERY_MS = 3000,
    TICK_MS = 25,
    FEWEST_TICKS = 4,
    GOODBYE_MS = 250,       /* spent only if the daemon is not reading */
    SOCKETS_FOR_A_LINK = 6, /* two lines, each a socket and the two ends of its monitor */
};

/* The variables count only if the options say nothing. The path of the keys is made absolute,
 * because each new link reads them, and the caller may change directory meanwhile. */
static struct wire_access choose_access(struct arena *arena, const tshard_connect_options *options)
{
    bool given = (options->keys && *options->keys) || options->insecure;
    const char *keys = given ? options->keys : getenv("TSHARD_KEYS");
    return (struct wire_access){keys && *keys ? host_absolute_path(arena, keys) : NULL,
                                given ? options->insecure : flag_is_on(getenv("TSHARD_INSECURE"))};
}

static const char *choose_endpoint(struct arena *arena, const char *given)
{
    const char *endpoint = given && *given ? given : getenv("TSHARD_DAEMON");
    return endpoint && *endpoint ? arena_string(arena, endpoint) : WIRE_SYSTEM_ENDPOINT;
}

static bool watch(struct connection *connection, int descriptor, struct error *error)
{
    struct epoll_event event = {.events = EPOLLIN};
    return epoll_ctl(connection->descriptor, EPOLL_CTL_ADD, descriptor, &event) == 0 ||
           fail(error, ERROR_SYSTEM, "cannot watch a socket: %s", strerror(errno));
}

bool connection_create(struct connection *connection, const tshard_connect_options *options,
                       struct error *error)
{
    int64_t limit_ms = options->reconnect_ms ? options->reconnect_ms : DEFAULT_RECOVERY_MS;
    *connection = (struct connection){
        .network = {.zmq = zmq_ctx_new(),
                    .timeout_ms = options->timeout_ms ? options->timeout_ms : DEFAULT_TIMEOUT_MS},
        .link = {&connection->network},
        .descriptor = epoll_create1(EPOLL_CLOEXEC),
        .bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
        .timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK),
        .recovery_limit_ms = limit_ms < 0 ? INT64_MAX : limit_ms,
    };
    if (!connection->network.zmq || connection->descriptor < 0 || connection->bell < 0 ||
        connection->timer < 0)
        return fail(error, ERROR_SYSTEM, "cannot make a client: %s", strerror(errno));
    connection->network.access = choose_access(&connection->arena, options);
    connection->link.endpoint = choose_endpoint(&connection->arena, options->endpoint);
    zmq_ctx_set(connection->network.zmq, ZMQ_MAX_SOCKETS, SOCKETS_FOR_A_LINK * (MAX_RANKS + 1));
    return watch(connection, connection->bell, error) &&
           watch(connection, connection->timer, error);
}

static bool say_goodbye(struct link *link)
{
    Wire__ToDaemon envelope = WIRE__TO_DAEMON__INIT;
    envelope.version = WIRE_VERSION;
    envelope.body_case = WIRE__TO_DAEMON__BODY_GOODBYE;
    envelope.goodbye = &(Wire__Empty)WIRE__EMPTY__INIT;
    struct error ignored; /* the daemon finds out anyway, a little later */
    return !link_is_broken(link) && link_send(link, &envelope.base, 0, &ignored);
}

void connection_destroy(struct connection *connection)
{
    if (connection_is_open(connection))
        link_close(&connection->link, say_goodbye(&connection->link) ? GOODBYE_MS : 0);
    while (connection->network.zmq && zmq_ctx_term(connection->network.zmq) != 0 && errno == EINTR)
        continue;
    const int descriptors[] = {connection->descriptor, connection->bell, connection->timer};
    for (size_t i = 0; i < COUNT_OF(descriptors); i++)
        if (descriptors[i] >= 0)
            close(descriptors[i]);
    arena_free(&connection->arena);
}

void connection_ring(struct connection *connection, bool ringing)
{
    eventfd_t count;
    if (ringing && !connection->ringing)
        eventfd_write(connection->bell, 1);
    if (!ringing && connection->ringing)
        eventfd_read(connection->bell, &count);
    connection->ringing = ringing;
}

/* These are plain descriptors, since asking ZeroMQ about a socket costs two system calls even when
 * it has no news. poll() passes over those of a closed link, which are -1. */
void connection_list_news(const struct connection *connection, zmq_pollitem_t items[NEWS_COUNT])
{
    const struct link *link = &connection->link;
    void *sockets[] = {link->messages.socket, link->messages.monitor, link->pulse.monitor};
    for (int i = 0; i < NEWS_TIMER; i++)
        items[i] = (zmq_pollitem_t){.fd = wire_descriptor(sockets[i]), .events = ZMQ_POLLIN};
    items[NEWS_TIMER] = (zmq_pollitem_t){.fd = connection->timer, .events = ZMQ_POLLIN};
}

static void disarm_socket(struct connection *connection)
{
    if (connection->unarmed == UNARMED_NONE)
        connection->unarmed = UNARMED_SOCKET;
}

void connection_note_news(struct connection *connection, const zmq_pollitem_t items[NEWS_COUNT])
{
    if (items[NEWS_SOCKET].revents)
        disarm_socket(connection);
    if (items[NEWS_MONITOR].revents || items[NEWS_PULSE].revents)
        connection->unarmed = UNARMED_ALL;
}

bool connection_open(struct connection *connection, struct error *error)
{
    connection->unarmed = UNARMED_ALL;
    bool opened = link_open(&connection->link, error) && link_start_pulse(&connection->link, error);
    zmq_pollitem_t items[NEWS_COUNT];
    connection_list_news(connection, items);
    for (int i = 0; opened && i < NEWS_TIMER; i++)
        opened = watch(connection, items[i].fd, error);
    return opened;
}

void connection_close(struct connection *connection)
{
    zmq_pollitem_t items[NEWS_COUNT];
    connection_list_news(connection, items);
    for (int i = 0; i < NEWS_TIMER && items[i].fd >= 0; i++)
        epoll_ctl(connection->descriptor, EPOLL_CTL_DEL, items[i].fd, NULL);
    link_close(&connection->link, 0);
}

bool connection_is_open(const struct connection *connection)
{
    return connection->link.messages.socket != NULL;
}

/* ZeroMQ does not say why a link never came up, so this looks at the socket's file. */
static void explain_silence(const char *endpoint, struct error *error)
{
    const char *path = wire_ipc_path(endpoint);
    int cause = path && *path != '@' && access(path, W_OK) != 0 ? errno : 0;
    error_set(error, ERROR_UNREACHABLE, "cannot reach the daemon at %s: %s; %s", endpoint,
              cause ? strerror(cause) : "nothing answers there",
              cause == EACCES ? "are you in the socket's group?" : "is tshardd running?");
}

void connection_explain_break(struct connection *connection)
{
    const struct link *link = &connection->link;
    struct error *loss = &connection->loss;
    if (link->refusal)
        dial_explain(link->refusal, "the daemon", link->endpoint, &link->network->access, loss);
    else if (link->was_connected)
        error_set(loss, ERROR_UNREACHABLE, "the daemon at %s stopped answering", link->endpoint);
    else
        explain_silence(link->endpoint, loss);
}

bool connection_send(struct connection *connection, Wire__Request__BodyCase kind, const void *body,
                     struct error *error)
{
    if (!connection_is_open(connection))
        return fail_as(error, &connection->loss);
    Wire__Empty empty = WIRE__EMPTY__INIT;
    Wire__Request request = WIRE__REQUEST__INIT;
    request.id = ++connection->last_request;
    request.body_case = kind;
    request.hello = body ? (void *)body : &empty; /* every body is a pointer in one union */
    Wire__ToDaemon envelope = WIRE__TO_DAEMON__INIT;
    envelope.version = WIRE_VERSION;
    envelope.body_case = WIRE__TO_DAEMON__BODY_REQUEST;
    envelope.request = &request;
    /* The daemon would answer an oversized request by dropping the whole connection. */
    int64_t size = (int64_t)protobuf_c_message_get_packed_size(&envelope.base);
    if (size > MAX_MESSAGE_BYTES)
        return fail(error, ERROR_INVALID, "the request is %s; the limit is %s",
                    size_text(size).text, size_text(MAX_MESSAGE_BYTES).text);
    disarm_socket(connection);
    return link_send(&connection->link, &envelope.base, 0, error);
}

void connection_set_recovering(struct connection *connection, bool recovering)
{
    if (connection->recovering == recovering)
        return;
    struct timespec period = {.tv_nsec = recovering ? TICK_MS * 1000000L : 0};
    timerfd_settime(connection->timer, 0, &(struct itimerspec){period, period}, NULL);
    connection->recovering = recovering;
    connection->recovery_left_ms = connection->recovery_limit_ms;
    connection->last_tick_ms = clock_milliseconds();
}

bool connection_tick(struct connection *connection)
{
    uint64_t ticks;
    if (!connection->recovering || read(connection->timer, &ticks, sizeof ticks) < 0)
        return false;
    /* Nothing is tried between calls, so a caller that was busy elsewhere still gets attempts. */
    int64_t now = clock_milliseconds();
    connection->recovery_left_ms -=
        min64(now - connection->last_tick_ms, connection->recovery_limit_ms / FEWEST_TICKS + 1);
    connection->last_tick_ms = now;
    return true;
}
