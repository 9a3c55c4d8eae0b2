#include "client/link.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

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
    WATCHED_EVENTS = ZMQ_EVENT_CONNECTED | ZMQ_EVENT_CONNECT_RETRIED | ZMQ_EVENT_DISCONNECTED
};

static bool start_monitor(struct link *link, void *context, struct error *error)
{
    /* Never reused, because ZeroMQ frees a closed socket's name in the background. */
    static atomic_ulong monitors;
    char name[48];
    snprintf(name, sizeof name, "inproc://monitor-%lu", atomic_fetch_add(&monitors, 1));
    link->monitor = wire_socket(context, ZMQ_PAIR, error);
    if (!link->monitor)
        return false;
    return (zmq_socket_monitor(link->socket, name, WATCHED_EVENTS) == 0 &&
            zmq_connect(link->monitor, name) == 0) ||
           fail(error, ERROR_SYSTEM, "cannot watch a socket: %s", zmq_strerror(errno));
}

static bool start_connecting(struct link *link, const char *endpoint, struct error *error)
{
    for (size_t i = 0; i < COUNT_OF(settings); i++)
        wire_set_option(link->socket, settings[i].option, settings[i].value);
    return zmq_connect(link->socket, endpoint) == 0 ||
           fail(error, errno == EINVAL ? ERROR_INVALID : ERROR_SYSTEM, "cannot connect to %s: %s",
                endpoint, zmq_strerror(errno));
}

bool link_open(struct link *link, void *context, const char *endpoint,
               const struct wire_access *access, struct error *error)
{
    if (!wire_check_endpoint(endpoint, access, error))
        return false;
    *link = (struct link){.socket = wire_socket(context, ZMQ_DEALER, error)};
    if (link->socket && start_monitor(link, context, error) &&
        start_connecting(link, endpoint, error))
        return true;
    link_close(link, 0);
    return false;
}

void link_close(struct link *link, int linger_ms)
{
    if (link->socket) {
        /* First, because ZeroMQ's thread would block on an event that nobody can receive. */
        zmq_socket_monitor(link->socket, NULL, 0);
        wire_set_option(link->socket, ZMQ_LINGER, linger_ms);
        zmq_close(link->socket);
    }
    if (link->monitor)
        zmq_close(link->monitor);
    *link = (struct link){0};
}

static bool receive(void *socket, zmq_msg_t *frame)
{
    while (zmq_msg_recv(frame, socket, ZMQ_DONTWAIT) < 0)
        if (errno != EINTR)
            return false;
    return true;
}

bool link_is_broken(struct link *link)
{
    zmq_msg_t frame;
    zmq_msg_init(&frame);
    while (receive(link->monitor, &frame)) {
        /* An event is two frames: its number and a value, then the endpoint. */
        if (!zmq_msg_more(&frame))
            continue;
        uint16_t event;
        memcpy(&event, zmq_msg_data(&frame), sizeof event);
        link->connected |= event == ZMQ_EVENT_CONNECTED;
        link->broken |= event != ZMQ_EVENT_CONNECTED;
    }
    zmq_msg_close(&frame);
    return link->broken;
}

void link_poll_items(const struct link *link, zmq_pollitem_t items[LINK_POLL_ITEMS])
{
    items[0] = (zmq_pollitem_t){.socket = link->socket, .events = ZMQ_POLLIN};
    items[1] = (zmq_pollitem_t){.socket = link->monitor, .events = ZMQ_POLLIN};
}

static bool fail_to_send(struct error *error)
{
    return fail(error, errno == ENOMEM ? ERROR_MEMORY : ERROR_PROTOCOL, "cannot send: %s",
                zmq_strerror(errno));
}

bool link_send(struct link *link, const ProtobufCMessage *message, int flags, struct error *error)
{
    while (wire_send(link->socket, message, flags | ZMQ_DONTWAIT) < 0)
        if (errno != EINTR)
            return fail_to_send(error);
    return true;
}

bool link_send_frame(struct link *link, zmq_msg_t *frame, struct error *error)
{
    while (zmq_msg_send(frame, link->socket, ZMQ_DONTWAIT) < 0) {
        if (errno != EINTR) {
            fail_to_send(error);
            zmq_msg_close(frame);
            return false;
        }
    }
    return true;
}

bool link_receive(struct link *link, zmq_msg_t *frame)
{
    return receive(link->socket, frame);
}
