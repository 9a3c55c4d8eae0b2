#include "client/library/link.h"

#include <errno.h>
#include <linux/tcp.h>
#include <netinet/in.h>

#include "proto/base/units.h"

enum {
    HEARTBEAT_MS = 500,
    /* This stands for never. With -1, a host name that does not resolve would raise no event. */
    RECONNECT_MS = 1000 * 1000 * 1000,
    WATCHED_EVENTS =
        ZMQ_EVENT_CONNECTED | ZMQ_EVENT_CONNECT_RETRIED | ZMQ_EVENT_DISCONNECTED | DIAL_EVENTS
};

static void close_line(struct line *line, int linger_ms)
{
    if (line->socket)
        wire_set_option(line->socket, ZMQ_LINGER, linger_ms);
    wire_close(line->socket, line->monitor);
    *line = (struct line){0};
}

static bool open_line(struct link *link, struct line *line, struct error *error)
{
    const struct network *network = link->network;
    line->socket = wire_socket(network->zmq, ZMQ_DEALER, error);
    if (!line->socket)
        return false;
    wire_set_option(line->socket, ZMQ_SNDHWM, 0);
    wire_set_option(line->socket, ZMQ_RCVHWM, 0);
    wire_set_option(line->socket, ZMQ_RECONNECT_IVL, RECONNECT_MS);
    /* A handshake can wait long behind a transfer's other bytes, so only the pulse times it. */
    wire_set_option(line->socket, ZMQ_HANDSHAKE_IVL, line == &link->pulse ? LINK_SILENCE_MS : 0);
    if (line == &link->pulse) {
        wire_set_option(line->socket, ZMQ_CONNECT_TIMEOUT, LINK_SILENCE_MS);
        wire_set_option(line->socket, ZMQ_HEARTBEAT_IVL, HEARTBEAT_MS);
        wire_set_option(line->socket, ZMQ_HEARTBEAT_TIMEOUT, LINK_SILENCE_MS);
    }
    line->monitor = wire_monitor(network->zmq, line->socket, WATCHED_EVENTS, error);
    if (line->monitor && dial(line->socket, link->endpoint, &network->access, link->server, error))
        return true;
    close_line(line, 0);
    return false;
}

bool link_open(struct link *link, struct error *error)
{
    *link = (struct link){link->network, link->endpoint, link->server, .tcp_descriptor = -1};
    return open_line(link, &link->messages, error);
}

bool link_start_pulse(struct link *link, struct error *error)
{
    return link->pulse.socket || open_line(link, &link->pulse, error);
}

void link_close(struct link *link, int linger_ms)
{
    close_line(&link->messages, linger_ms);
    close_line(&link->pulse, 0);
}

static bool line_is_broken(struct link *link, struct line *line)
{
    for (struct wire_event event; line->monitor && wire_next_event(line->monitor, &event);) {
        line->broken |= event.kind != ZMQ_EVENT_CONNECTED;
        if (!link->refusal)
            link->refusal = dial_refusal(event);
        if (line == &link->messages) {
            link->was_connected |= event.kind == ZMQ_EVENT_CONNECTED;
            link->tcp_descriptor = event.over_tcp && !line->broken ? (int)event.value : -1;
        }
    }
    return line->broken;
}

/* On a slow network a transfer's own bytes can hold up the heartbeats. So while those bytes move, a
 * pulse that has timed out is connected again, on the same descriptors. */
static bool revive_pulse(struct link *link)
{
    if (link->refusal || clock_milliseconds() - link->network->moved_ms > LINK_SILENCE_MS / 2)
        return false;
    struct error ignored; /* the owner explains the break that it already knows of */
    zmq_disconnect(link->pulse.socket, link->endpoint);
    link->pulse.broken =
        !dial(link->pulse.socket, link->endpoint, &link->network->access, link->server, &ignored);
    return !link->pulse.broken;
}

bool link_is_broken(struct link *link)
{
    return line_is_broken(link, &link->messages) ||
           (line_is_broken(link, &link->pulse) && !revive_pulse(link));
}

uint64_t link_bytes_carried(const struct link *link)
{
    struct tcp_info info = {0};
    if (link->tcp_descriptor >= 0)
        getsockopt(link->tcp_descriptor, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info});
    return info.tcpi_bytes_acked + info.tcpi_bytes_received;
}

/* A refused link has no queue left. That is no failure yet, as its monitor knows the cause. */
static bool excuse_unsent(struct error *error)
{
    return errno == EAGAIN || fail(error, errno == ENOMEM ? ERROR_MEMORY : ERROR_PROTOCOL,
                                   "cannot send: %s", zmq_strerror(errno));
}

bool link_send(struct link *link, const ProtobufCMessage *message, int flags, struct error *error)
{
    while (wire_send(link->messages.socket, message, flags | ZMQ_DONTWAIT) < 0)
        if (errno != EINTR)
            return excuse_unsent(error);
    return true;
}

bool link_send_frame(struct link *link, zmq_msg_t *frame, struct error *error)
{
    while (zmq_msg_send(frame, link->messages.socket, ZMQ_DONTWAIT) < 0) {
        if (errno != EINTR) {
            bool excused = excuse_unsent(error);
            zmq_msg_close(frame);
            return excused;
        }
    }
    return true;
}

bool link_receive(struct link *link, zmq_msg_t *frame)
{
    while (zmq_msg_recv(frame, link->messages.socket, ZMQ_DONTWAIT) < 0)
        if (errno != EINTR)
            return false;
    return true;
}
