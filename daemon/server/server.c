/* A ROUTER socket does not say when a peer goes. Its monitor names the descriptor that closed, but
 * that may have been reused, so it is only a hint: the peers last seen on it are sent something for
 * a while, and the socket refuses to send to one that is gone. */
#include "daemon/server/server.h"

#include <stdlib.h>
#include <string.h>
#include <uv.h>

#include "daemon/server/access.h"
#include "daemon/server/connections.h"
#include "daemon/server/http.h"
#include "daemon/server/planners.h"
#include "daemon/server/writer.h"
#include "proto/base/log.h"
#include "proto/base/units.h"
#include "proto/process/watchdog.h"
#include "proto/wire/parcel.h"

enum {
    IDLE_TICK_MS = 500,
    FIRST_PROBE_MS = 1,
    LAST_PROBE_MS = 4096,
    /* How long a change waits for agents to confirm it, before its client is answered anyway. */
    ANNOUNCE_MS = 500,
    BURST_MESSAGES = 256, /* this many are read before the timers get their turn */
    /* What a burst makes the daemon send is held back, for no longer than this and one event. */
    HOLD_NANOSECONDS = 200 * 1000,
    /* A job is planned on the loop if that takes at most this effort, which is a few
     * milliseconds. */
    PATIENCE = 4 << 20,
};

struct server {
    uv_loop_t loop;
    uv_poll_t socket_poll, monitor_poll;
    uv_idle_t more;
    uv_timer_t tick, probe;
    uv_timer_t announcement; /* runs while a durable write waits for the agents */
    uv_signal_t signals[2];
    uv_async_t keys_changed;
    void *context, *socket, *monitor;
    struct guard *guard; /* NULL without keys */
    const char *const *endpoints;
    int *locks;
    size_t bound;
    struct connections connections;
    struct cluster *cluster;
    struct writer writer;
    struct planners planners;
    struct http *http;       /* NULL without --metrics */
    bool may_hold_leftovers; /* a peer has gone since the socket was last empty */
    bool ticks_fast, stopping;
};

static int64_t now_of(struct server *server)
{
    uv_update_time(&server->loop);
    return (int64_t)uv_now(&server->loop);
}

static bool send_clients(struct server *server, struct connection *agent)
{
    struct arena arena = {0};
    bool sent = connection_send(&server->connections, agent,
                                access_clients(&arena, server->guard, agent->incarnation));
    arena_free(&arena);
    return sent;
}

static bool send_to(void *context, uint64_t id, const ProtobufCMessage *message)
{
    struct server *server = context;
    struct connection *connection = connection_find(&server->connections, id);
    if (!connection)
        return false;
    uint64_t welcomed = server->guard ? access_welcomed(message) : 0;
    if (welcomed)
        connection->incarnation = welcomed;
    if ((!welcomed || send_clients(server, connection)) &&
        connection_send(&server->connections, connection, message))
        return true;
    connection_end(&server->connections, connection);
    return false;
}

static void cut(struct server *server, struct connection *connection)
{
    uint64_t id = connection->id;
    connection_end(&server->connections, connection);
    cluster_forget(server->cluster, now_of(server), id);
}

static void revoke_connection(struct server *server, struct connection *connection)
{
    struct arena arena = {0};
    connection_send(&server->connections, connection,
                    access_revoked(&arena, connection->incarnation));
    arena_free(&arena);
    cut(server, connection);
}

static void on_probe(uv_timer_t *timer);

static void suspect(struct server *server, struct connection *connection)
{
    connection->probe_interval = FIRST_PROBE_MS;
    connection->probe_at = now_of(server) + FIRST_PROBE_MS;
    uv_timer_start(&server->probe, on_probe, FIRST_PROBE_MS, 0);
}

static void take_message(struct server *server, zmq_msg_t *identity, zmq_msg_t *frame,
                         ProtobufCBinaryData message)
{
    watchdog_feed();
    struct connection *connection = connection_of(&server->connections, identity);
    if (!connection)
        return;
    const char *sender = guard_sender(server->guard, frame);
    enum role role = guard_role(server->guard, sender);
    /* Peers may choose their identity, so one could take that of another which has just left. */
    if (connection->id && strcmp(connection->sender.text, sender) != 0)
        cut(server, connection);
    if (!connection->id) {
        connection_begin(&server->connections, connection, sender, role);
        if (server->may_hold_leftovers)
            suspect(server, connection);
    }
    if (access_survives(connection->role, role)) {
        connection->descriptor = zmq_msg_get(frame, ZMQ_SRCFD);
        cluster_receive(server->cluster, now_of(server), connection->id, access_rights(role),
                        message.data, message.len);
    } else {
        connection->incarnation = access_incarnation(message);
        revoke_connection(server, connection);
    }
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
    ProtobufCBinaryData message;
    for (size_t position = 0;
         frames == 1 && !server->stopping &&
         parcel_next(zmq_msg_data(&frame), zmq_msg_size(&frame), &position, &message);)
        take_message(server, &identity, &frame, message);
    zmq_msg_close(&identity);
    zmq_msg_close(&frame);
    return received;
}

/* Sends all that has been held back. False if there was nothing to send. */
static bool flush(struct server *server)
{
    bool any = server->connections.unflushed;
    for (struct connection *gone; (gone = connections_flush(&server->connections));)
        cut(server, gone);
    return any;
}

static bool is_announcing(struct server *server)
{
    return uv_is_active((uv_handle_t *)&server->announcement);
}

static void end_announcement(struct server *server)
{
    uv_timer_stop(&server->announcement);
    cluster_written(server->cluster, now_of(server), NULL);
}

static void on_tick(uv_timer_t *timer);
static void on_more(uv_idle_t *idle);

/* ZeroMQ's descriptor only signals changes, and a send can swallow the signal. So whatever may
 * have sent ends here, and this reads until nothing is left. */
static void drain(struct server *server)
{
    int count = 0;
    for (int64_t due = clock_nanoseconds() + HOLD_NANOSECONDS; count < BURST_MESSAGES; count++) {
        bool received = receive_one(server);
        if (received && clock_nanoseconds() < due)
            continue;
        if (is_announcing(server) && !cluster_is_announcing(server->cluster))
            end_announcement(server);
        if (!flush(server) && !received)
            break;
        due = clock_nanoseconds() + HOLD_NANOSECONDS;
    }
    if (count == BURST_MESSAGES) {
        flush(server);
        uv_idle_start(&server->more, on_more);
    } else {
        uv_idle_stop(&server->more);
        server->may_hold_leftovers = false;
    }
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
    watchdog_feed();
    cluster_tick(server->cluster, now_of(server));
    connections_sweep(&server->connections);
    server->ticks_fast = cluster_is_busy(server->cluster);
    uv_timer_start(timer, on_tick, server->ticks_fast ? CLUSTER_TICK_MS : IDLE_TICK_MS, 0);
    drain(server);
}

static void on_probe(uv_timer_t *timer)
{
    struct server *server = timer->loop->data;
    int64_t now = now_of(server);
    int64_t soonest = INT64_MAX;
    for (struct connection *each = server->connections.by_identity; each;
         each = each->by_identity.next) {
        if (each->probe_at && each->probe_at <= now) {
            each->probe_interval *= 4;
            each->probe_at = each->probe_interval > LAST_PROBE_MS ? 0 : now + each->probe_interval;
            cluster_probe(server->cluster, now, each->id);
        }
        if (each->probe_at)
            soonest = min64(soonest, each->probe_at);
    }
    if (soonest != INT64_MAX)
        uv_timer_start(timer, on_probe, soonest - now, 0);
    drain(server);
}

static void on_monitor(uv_poll_t *poll, int status, int events)
{
    (void)status;
    (void)events;
    struct server *server = poll->loop->data;
    for (struct wire_event event; wire_next_event(server->monitor, &event);) {
        /* The peer is not known yet if its first message is still to be read. */
        server->may_hold_leftovers = true;
        for (struct connection *each = server->connections.by_identity; each;
             each = each->by_identity.next)
            if (each->id && each->descriptor == event.value)
                suspect(server, each);
    }
    drain(server);
}

static void on_keys_changed(uv_async_t *async)
{
    struct server *server = async->loop->data;
    for (struct connection *each = server->connections.by_identity; each;
         each = each->by_identity.next) {
        if (each->id && !access_survives(each->role, guard_role(server->guard, each->sender.text)))
            revoke_connection(server, each);
        else if (each->incarnation && !send_clients(server, each))
            cut(server, each);
    }
    drain(server);
}

static void announce_keys(void *async)
{
    uv_async_send(async);
}

static void write_records(void *context, const struct record *records, size_t count)
{
    writer_start(&((struct server *)context)->writer, records, count);
}

static void on_announced(uv_timer_t *timer)
{
    end_announcement(timer->loop->data);
    drain(timer->loop->data);
}

/* What is sent just before the daemon is killed may never arrive. So a client hears of a change
 * only after the agents have, or an older copy of the state folder could pass for the newest. */
static void on_written(uv_loop_t *loop, const struct error *error)
{
    struct server *server = loop->data;
    if (!error && cluster_announce(server->cluster, now_of(server)))
        uv_timer_start(&server->announcement, on_announced, ANNOUNCE_MS, 0);
    else
        cluster_written(server->cluster, now_of(server), error);
    drain(server);
}

static void start_planning(void *context, struct planning *planning)
{
    planners_start(&((struct server *)context)->planners, planning);
}

static void on_planned(uv_loop_t *loop, struct planning *planning)
{
    struct server *server = loop->data;
    cluster_planned(server->cluster, now_of(server), planning);
    drain(server);
}

static bool restore(struct server *server, const struct server_options *given, struct error *error)
{
    struct cluster_options options = given->cluster;
    options.context = server;
    options.send = send_to;
    options.write = write_records;
    options.plan = start_planning;
    options.patience = PATIENCE;
    options.show_life = watchdog_feed;
    planners_init(&server->planners, &server->loop, on_planned);
    struct records records = {0};
    struct store *store = store_open(given->state_dir, &options, &records, error);
    server->writer = (struct writer){&server->loop, store, on_written};
    if (store)
        server->cluster = cluster_create(&options, now_of(server));
    bool restored = store && cluster_restore(server->cluster, records.items, records.count, error);
    arena_free(&records.arena);
    return restored;
}

static void on_signal(uv_signal_t *handle, int number)
{
    log_event(LOG_INFO, "stopping on %s", strsignal(number));
    uv_stop(handle->loop);
}

static void watch(struct server *server, uv_poll_t *poll, void *socket, uv_poll_cb callback)
{
    uv_poll_init(&server->loop, poll, wire_descriptor(socket));
    uv_poll_start(poll, UV_READABLE, callback);
}

static bool open_sockets(struct server *server, size_t count, const char *keys, struct error *error)
{
    server->context = zmq_ctx_new();
    server->socket = wire_socket(server->context, ZMQ_ROUTER, error);
    server->monitor = server->socket ? wire_monitor(server->context, server->socket,
                                                    ZMQ_EVENT_DISCONNECTED, error)
                                     : NULL;
    if (!server->monitor)
        return false;
    server->connections.socket = server->socket;
    /* ZeroMQ bounds a queue in messages. connection_send() bounds it in bytes instead. */
    wire_set_option(server->socket, ZMQ_SNDHWM, 0);
    wire_set_option(server->socket, ZMQ_BACKLOG, MAX_RANKS);
    if (keys) {
        uv_async_init(&server->loop, &server->keys_changed, on_keys_changed);
        server->guard =
            guard_create(server->context, keys, announce_keys, &server->keys_changed, error);
        if (!server->guard)
            return false;
    }
    for (; server->bound < count; server->bound++) {
        const char *endpoint = server->endpoints[server->bound];
        if (!guard_protect(server->guard, server->socket, endpoint, error) ||
            !wire_bind(server->socket, endpoint, &server->locks[server->bound], error))
            return false;
        /* The log gives the real port, which the system may have chosen. */
        char actual[256] = "";
        zmq_getsockopt(server->socket, ZMQ_LAST_ENDPOINT, actual, &(size_t){sizeof actual});
        log_event(LOG_INFO, "listening on %s", actual);
    }
    return true;
}

struct server *server_create(const struct server_options *options, struct error *error)
{
    struct server *server = heap_allocate(1, sizeof *server);
    server->endpoints = options->endpoints;
    server->locks = heap_allocate(options->endpoint_count, sizeof *server->locks);
    uv_loop_init(&server->loop);
    server->loop.data = server;
    const int stopping[] = {SIGTERM, SIGINT};
    for (size_t i = 0; i < COUNT_OF(stopping); i++) {
        uv_signal_init(&server->loop, &server->signals[i]);
        uv_signal_start(&server->signals[i], on_signal, stopping[i]);
    }
    if (!restore(server, options, error) ||
        !open_sockets(server, options->endpoint_count, options->keys, error) ||
        (options->metrics &&
         !(server->http = http_start(&server->loop, options->metrics, server->cluster, error)))) {
        server_destroy(server);
        return NULL;
    }
    watch(server, &server->socket_poll, server->socket, on_socket);
    watch(server, &server->monitor_poll, server->monitor, on_monitor);
    uv_idle_init(&server->loop, &server->more);
    uv_timer_init(&server->loop, &server->probe);
    uv_timer_init(&server->loop, &server->announcement);
    uv_timer_init(&server->loop, &server->tick);
    uv_timer_start(&server->tick, on_tick, 0, 0);
    return server;
}

void server_run(struct server *server)
{
    on_monitor(&server->monitor_poll, 0, UV_READABLE);
    uv_run(&server->loop, UV_RUN_DEFAULT);
    server->stopping = true;
    /* Stopping takes two rounds, because a write that is under way in the first delays the last
     * one. */
    for (int round = 0; round < 2; round++) {
        cluster_stop(server->cluster, now_of(server));
        flush(server);
        while (server->writer.busy || server->planners.busy || is_announcing(server))
            uv_run(&server->loop, UV_RUN_ONCE);
    }
}

static void close_handle(uv_handle_t *handle, void *unused)
{
    (void)unused;
    uv_close(handle, NULL);
}

void server_destroy(struct server *server)
{
    if (server->cluster) {
        store_close(server->writer.store, cluster_next_job(server->cluster));
        cluster_destroy(server->cluster);
    }
    guard_destroy(server->guard);
    uv_walk(&server->loop, close_handle, NULL);
    uv_run(&server->loop, UV_RUN_DEFAULT);
    uv_loop_close(&server->loop);
    http_destroy(server->http);
    wire_close(server->socket, server->monitor);
    if (server->context)
        zmq_ctx_term(server->context);
    for (size_t i = 0; i < server->bound; i++)
        wire_unbind(server->endpoints[i], server->locks[i]);
    connections_clear(&server->connections);
    free(server->locks);
    free(server);
}
