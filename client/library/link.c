#include "client/library/link.h"

#include <errno.h>
#include <linux/tcp.h>
#include <netinet/in.h>

static const struct {
    int option, value;
} settings[] = {
    {ZMQ_SNDHWM, 0},
    {ZMQ_RCVHWM, 0},
    /* A handshake can wait long behind a transfer's other bytes, so only a pulse times it. */
    {ZMQ_HANDSHAKE_IVL, 0},
    /* In effect never. With -1, a host name that does not resolve would raise no event. */
    {ZMQ_RECONNECT_IVL, 1000 * 1000 * 1000},
};

enum {
    HEARTBEAT_MS = 500,
    WATCHED_EVENTS =
        ZMQ_EVENT_CONNECTED | ZMQ_EVENT_CONNECT_RETRIED | ZMQ_EVENT_DISCONNECTED | DIAL_EVENTS
};

bool link_open(struct link *link, enum link_kind kind, void *context, const char *endpoint,
               const struct wire_access *access, const struct key *server, struct error *error)
{
    *link = (struct link){.socket = wire_socket(context, ZMQ_DEALER, error), .tcp_descriptor = -1};
    if (!link->socket)
        return false;
    for (size_t i = 0; i < COUNT_OF(settings); i++)
        wire_set_option(link->socket, settings[i].option, settings[i].value);
    if (kind == LINK_PULSE) {
        wire_set_option(link->socket, ZMQ_CONNECT_TIMEOUT, LINK_SILENCE_MS);
        wire_set_option(link->socket, ZMQ_HANDSHAKE_IVL, LINK_SILENCE_MS);
        wire_set_option(link->socket, ZMQ_HEARTBEAT_IVL, HEARTBEAT_MS);
        wire_set_option(link->socket, ZMQ_HEARTBEAT_TIMEOUT, LINK_SILENCE_MS);
    }
    link->monitor = wire_monitor(context, link->socket, WATCHED_EVENTS, error);
    if (link->monitor && dial(link->socket, endpoint, access, server, error))
        return true;
    link_close(link, 0);
    return false;
}

void link_close(struct link *link, int linger_ms)
{
    if (link->socket)
        wire_set_option(link->socket, ZMQ_LINGER, linger_ms);
    wire_close(link->socket, link->monitor);
    *link = (struct link){0};
}

bool link_is_broken(struct link *link)
{
    for (struct wire_event event; wire_next_event(link->monitor, &event);) {
        link->connected |= event.kind == ZMQ_EVENT_CONNECTED;
        link->broken |= event.kind != ZMQ_EVENT_CONNECTED;
        link->tcp_descriptor = event.over_tcp && !link->broken ? (int)event.value : -1;
        if (!link->refusal)
            link->refusal = dial_refusal(event);
    }
    return link->broken;
}

bool link_revive(struct link *pulse, const char *endpoint, const struct wire_access *access,
                 const struct key *server)
{
    struct error ignored; /* the owner explains the break that it already knows of */
    zmq_disconnect(pulse->socket, endpoint);
    pulse->broken = !dial(pulse->socket, endpoint, access, server, &ignored);
    return !pulse->broken;
}

uint64_t link_bytes_carried(const struct link *link)
{
    struct tcp_info info = {0};
    if (link->tcp_descriptor >= 0)
        getsockopt(link->tcp_descriptor, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info});
    return info.tcpi_bytes_acked + info.tcpi_bytes_received;
}

void link_poll_items(const struct link *link, zmq_pollitem_t items[LINK_POLL_ITEMS])
{
    items[0] = (zmq_pollitem_t){.socket = link->socket, .events = ZMQ_POLLIN};
    items[1] = (zmq_pollitem_t){.socket = link->monitor, .events = ZMQ_POLLIN};
}

/* A link that was refused has no queue left. That is no failure yet: its monitor knows the cause.
 */
static bool excuse_unsent(struct error *error)
{
    return errno == EAGAIN || fail(error, errno == ENOMEM ? ERROR_MEMORY : ERROR_PROTOCOL,
                                   "cannot send: %s", zmq_strerror(errno));
}

bool link_send(struct link *link, const ProtobufCMessage *message, int flags, struct error *error)
{
    while (wire_send(link->socket, message, flags | ZMQ_DONTWAIT) < 0)
        if (errno != EINTR)
            return excuse_unsent(error);
    return true;
}

bool link_send_frame(struct link *link, zmq_msg_t *frame, struct error *error)
{
    while (zmq_msg_send(frame, link->socket, ZMQ_DONTWAIT) < 0) {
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
    while (zmq_msg_recv(frame, link->socket, ZMQ_DONTWAIT) < 0)
        if (errno != EINTR)
            return false;
    return true;
}
