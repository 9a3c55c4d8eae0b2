/* A ROUTER socket does not say when a peer goes. Its monitor names the descriptor that closed, but
 * that may have been reused, so it is only a hint: the peers last seen on it are sent something for
 * a while, and the socket refuses to send to one that is gone. */
#include "daemon/server/server.h"

#include <stdlib.h>
#include <string.h>
#include <uthash.h>
#include <uv.h>

#include "proto/log.h"

#define MONITOR_ENDPOINT "inproc://monitor"

enum {
    IDLE_TICK_MS = 500,
    FIRST_PROBE_MS = 1,
    LAST_PROBE_MS = 4096,
    SEND_QUEUE_MESSAGES = 20000, /* for each peer: more than it can have jobs */
    BURST_MESSAGES = 256,        /* read before timers get their turn */
    MAX_IDENTITY_BYTES = 255,
};

struct connection {
    uint64_t id;
    int descriptor;
    int64_t probe_at, probe_interval; /* 0 unless it may be gone */
    size_t identity_size;
    char identity[MAX_IDENTITY_BYTES];
    UT_hash_handle by_id, by_identity;
};

struct server {
    uv_loop_t loop;
    uv_poll_t socket_poll, monitor_poll;
    uv_idle_t more;
    uv_timer_t tick, probe;
    uv_signal_t signals[2];
    void *context, *socket, *monitor;
    const char *const *endpoints;
    int *locks;
    size_t bound;
    struct connection *by_id, *by_identity;
    uint64_t next_connection;
    struct cluster *cluster;
    bool ticks_fast;
};

static int64_t now_of(struct server *server)
{
    uv_update_time(&server->loop);
    return (int64_t)uv_now(&server->loop);
}

static void forget(struct server *server, struct connection *connection)
{
    HASH_DELETE(by_id, server->by_id, connection);
    HASH_DELETE(by_identity, server->by_identity, connection);
    free(connection);
}

static bool send_to(void *context, uint64_t id, const ProtobufCMessage *message)
{
    struct server *server = context;
    struct connection *connection;
    HASH_FIND(by_id, server->by_id, &id, sizeof id, connection);
    if (!connection)
        return false;
    if (zmq_send(server->socket, connection->identity, connection->identity_size,
                 ZMQ_SNDMORE | ZMQ_DONTWAIT) >= 0 &&
        wire_send(server->socket, message, ZMQ_DONTWAIT) >= 0)
        return true;
    forget(server, connection);
    return false;
}

static struct connection *connection_of(struct server *server, zmq_msg_t *identity)
{
    size_t size = min64((int64_t)zmq_msg_size(identity), MAX_IDENTITY_BYTES);
    struct connection *connection;
    HASH_FIND(by_identity, server->by_identity, zmq_msg_data(identity), size, connection);
    if (connection)
        return connection;
    connection = heap_allocate(1, sizeof *connection);
    connection->id = ++server->next_connection;
    connection->identity_size = size;
    memcpy(connection->identity, zmq_msg_data(identity), size);
    HASH_ADD(by_id, server->by_id, id, sizeof connection->id, connection);
    HASH_ADD(by_identity, server->by_identity, identity, size, connection);
    return connection;
}

static void on_probe(uv_timer_t *timer);

static void suspect(struct server *server, struct connection *connection)
{
    connection->probe_interval = FIRST_PROBE_MS;
    connection->probe_at = now_of(server) + FIRST_PROBE_MS;
    uv_timer_start(&server->probe, on_probe, FIRST_PROBE_MS, 0);
}

static bool receive_one(struct server *server)
{
    zmq_msg_t identity;
    zmq_msg_t frame;
    zmq_msg_init(&identity);
    zmq_msg_init(&frame);
    bool received = zmq_msg_recv(&identity, server->socket, ZMQ_DONTWAIT) >= 0;
    int frames = 0;
    for (bool more = received && zmq_msg_more(&identity); more; frames++)
        more = zmq_msg_recv(&frame, server->socket, ZMQ_DONTWAIT) >= 0 && zmq_msg_more(&frame);
    if (frames == 1) {
        struct connection *connection = connection_of(server, &identity);
        connection->descriptor = zmq_msg_get(&frame, ZMQ_SRCFD);
        cluster_receive(server->cluster, now_of(server), connection->id, RIGHTS_ALL,
                        zmq_msg_data(&frame), zmq_msg_size(&frame));
    }
    zmq_msg_close(&identity);
    zmq_msg_close(&frame);
    return received;
}

static void on_tick(uv_timer_t *timer);
static void on_more(uv_idle_t *idle);

/* ZeroMQ's descriptor only signals changes, and a send can swallow the signal. So whatever may
 * have sent ends here, and this reads until nothing is left. */
static void drain(struct server *server)
{
    int count = 0;
    while (count < BURST_MESSAGES && wire_is_readable(server->socket) && receive_one(server))
        count++;
    if (count == BURST_MESSAGES)
        uv_idle_start(&server->more, on_more);
    else
        uv_idle_stop(&server->more);
    if (!server->ticks_fast && cluster_is_busy(server->cluster)) {
        server->ticks_fast = true;
        uv_timer_start(&server->tick, on_tick, CLUSTER_TICK_MS, 0);
    }
}

static void on_more(uv_idle_t *idle)
{
    drain(idle->loop->data);
}

static void on_socket(uv_poll_t *poll, int status, int events)
{
    (void)status;
    (void)events;
    drain(poll->loop->data);
}

static void on_tick(uv_timer_t *timer)
{
    struct server *server = timer->loop->data;
    cluster_tick(server->cluster, now_of(server));
    server->ticks_fast = cluster_is_busy(server->cluster);
    uv_timer_start(timer, on_tick, server->ticks_fast ? CLUSTER_TICK_MS : IDLE_TICK_MS, 0);
    drain(server);
}

static void on_probe(uv_timer_t *timer)
{
    struct server *server = timer->loop->data;
    int64_t now = now_of(server);
    int64_t soonest = INT64_MAX;
    /* Probing can make any connection be forgotten, so list them first. */
    struct arena arena = {0};
    uint64_t *due = NULL;
    size_t count = 0;
    for (struct connection *each = server->by_id; each; each = each->by_id.next) {
        if (each->probe_at && each->probe_at <= now) {
            *ARENA_APPEND(&arena, due, count) = each->id;
            each->probe_interval *= 4;
            each->probe_at = each->probe_interval > LAST_PROBE_MS ? 0 : now + each->probe_interval;
        }
        if (each->probe_at)
            soonest = min64(soonest, each->probe_at);
    }
    for (size_t i = 0; i < count; i++)
        cluster_probe(server->cluster, now, due[i]);
    arena_free(&arena);
    if (soonest != INT64_MAX)
        uv_timer_start(timer, on_probe, soonest - now, 0);
    drain(server);
}

static void on_monitor(uv_poll_t *poll, int status, int events)
{
    (void)status;
    (void)events;
    struct server *server = poll->loop->data;
    while (wire_is_readable(server->monitor)) {
        /* An event is a 16-bit kind and a 32-bit descriptor, and then a frame with the endpoint. */
        char event[6] = {0};
        int descriptor;
        zmq_recv(server->monitor, event, sizeof event, 0);
        memcpy(&descriptor, event + 2, sizeof descriptor);
        zmq_recv(server->monitor, event, 0, 0);
        /* What the peer sent last must be read first, or it might not be known yet. */
        while (wire_is_readable(server->socket) && receive_one(server))
            continue;
        for (struct connection *each = server->by_id; each; each = each->by_id.next)
            if (each->descriptor == descriptor)
                suspect(server, each);
    }
    drain(server);
}

static void on_signal(uv_signal_t *handle, int number)
{
    log_event(LOG_INFO, "stopping on %s", strsignal(number));
    uv_stop(handle->loop);
}

static void watch(struct server *server, uv_poll_t *poll, void *socket, uv_poll_cb callback)
{
    int descriptor;
    size_t size = sizeof descriptor;
    zmq_getsockopt(socket, ZMQ_FD, &descriptor, &size);
    uv_poll_init(&server->loop, poll, descriptor);
    uv_poll_start(poll, UV_READABLE, callback);
}

static bool open_sockets(struct server *server, size_t count, struct error *error)
{
    server->context = zmq_ctx_new();
    server->socket = wire_socket(server->context, ZMQ_ROUTER, error);
    server->monitor = server->socket ? wire_socket(server->context, ZMQ_PAIR, error) : NULL;
    if (!server->monitor)
        return false;
    wire_set_option(server->socket, ZMQ_SNDHWM, SEND_QUEUE_MESSAGES);
    wire_set_option(server->socket, ZMQ_BACKLOG, MAX_RANKS);
    wire_set_option(server->monitor, ZMQ_RCVHWM, 0);
    zmq_socket_monitor(server->socket, MONITOR_ENDPOINT, ZMQ_EVENT_DISCONNECTED);
    zmq_connect(server->monitor, MONITOR_ENDPOINT);
    for (; server->bound < count; server->bound++) {
        const char *endpoint = server->endpoints[server->bound];
        if (!wire_bind(server->socket, endpoint, &server->locks[server->bound], error))
            return false;
        log_event(LOG_INFO, "listening on %s", endpoint);
    }
    return true;
}

struct server *server_create(const char *const *endpoints, size_t count,
                             struct cluster_options options, struct error *error)
{
    struct server *server = heap_allocate(1, sizeof *server);
    server->endpoints = endpoints;
    server->locks = heap_allocate(count, sizeof *server->locks);
    uv_loop_init(&server->loop);
    server->loop.data = server;
    options.context = server;
    options.send = send_to;
    server->cluster = cluster_create(&options, now_of(server));
    const int stopping[] = {SIGTERM, SIGINT};
    for (size_t i = 0; i < COUNT_OF(stopping); i++) {
        uv_signal_init(&server->loop, &server->signals[i]);
        uv_signal_start(&server->signals[i], on_signal, stopping[i]);
    }
    if (!open_sockets(server, count, error)) {
        server_destroy(server);
        return NULL;
    }
    watch(server, &server->socket_poll, server->socket, on_socket);
    watch(server, &server->monitor_poll, server->monitor, on_monitor);
    uv_idle_init(&server->loop, &server->more);
    uv_timer_init(&server->loop, &server->probe);
    uv_timer_init(&server->loop, &server->tick);
    uv_timer_start(&server->tick, on_tick, 0, 0);
    return server;
}

void server_run(struct server *server)
{
    on_monitor(&server->monitor_poll, 0, UV_READABLE);
    uv_run(&server->loop, UV_RUN_DEFAULT);
}

static void close_handle(uv_handle_t *handle, void *unused)
{
    (void)unused;
    uv_close(handle, NULL);
}

uint64_t server_destroy(struct server *server)
{
    uint64_t next_job = cluster_next_job(server->cluster);
    cluster_destroy(server->cluster);
    uv_walk(&server->loop, close_handle, NULL);
    uv_run(&server->loop, UV_RUN_DEFAULT);
    uv_loop_close(&server->loop);
    if (server->socket) {
        zmq_socket_monitor(server->socket, NULL, 0);
        zmq_close(server->socket);
    }
    if (server->monitor)
        zmq_close(server->monitor);
    zmq_ctx_term(server->context);
    for (size_t i = 0; i < server->bound; i++)
        wire_unbind(server->endpoints[i], server->locks[i]);
    while (server->by_id)
        forget(server, server->by_id);
    free(server->locks);
    free(server);
    return next_job;
}
