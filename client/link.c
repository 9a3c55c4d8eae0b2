#include "client/link.h"

#include <errno.h>

static const struct {
    int option, value;
} settings[] = {
    {ZMQ_SNDHWM, 0},
    {ZMQ_RCVHWM, 0},
    {ZMQ_HEARTBEAT_IVL, 500},
    {ZMQ_HEARTBEAT_TIMEOUT, LINK_SILENCE_MS},
    {ZMQ_HANDSHAKE_IVL, LINK_SILENCE_MS},
    {ZMQ_CONNECT_TIMEOUT, LINK_SILENCE_MS},
    /* In effect never. With -1, a host name that does not resolve would raise no event. */
    {ZMQ_RECONNECT_IVL, 1000 * 1000 * 1000},
};

enum {
    WATCHED_EVENTS =
        ZMQ_EVENT_CONNECTED | ZMQ_EVENT_CONNECT_RETRIED | ZMQ_EVENT_DISCONNECTED | DIAL_EVENTS
};

bool link_open(struct link *link, void *context, const char *endpoint,
               const struct wire_access *access, const struct key *server, struct error *error)
{
    *link = (struct link){.socket = wire_socket(context, ZMQ_DEALER, error)};
    if (!link->socket)
        return false;
    for (size_t i = 0; i < COUNT_OF(settings); i++)
        wire_set_option(link->socket, settings[i].option, settings[i].value);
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
        if (!link->refusal)
            link->refusal = dial_refusal(event);
    }
    return link->broken;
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
