#include "agent/control/uplink.h"

#include <string.h>

#include "proto/base/log.h"

static const struct {
    int option, value;
} settings[] = {
    /* Nothing queues up for a daemon that is absent, and the daemon never finds this end full. */
    {ZMQ_IMMEDIATE, 1},
    {ZMQ_RCVHWM, 0},
    {ZMQ_LINGER, 500},
    /* TCP retries ever more slowly, so after a long partition it would stay silent for up to two
     * minutes. Giving up early and connecting afresh finds the daemon within about a second. */
    {ZMQ_TCP_MAXRT, 4000},
    {ZMQ_CONNECT_TIMEOUT, 500},
};

bool uplink_open(struct uplink *uplink, const struct options *options, struct error *error)
{
    *uplink = (struct uplink){options, zmq_ctx_new()};
    uplink->socket = wire_socket(uplink->context, ZMQ_DEALER, error);
    if (!uplink->socket)
        return false;
    for (size_t i = 0; i < COUNT_OF(settings); i++)
        wire_set_option(uplink->socket, settings[i].option, settings[i].value);
    uplink->monitor = wire_monitor(uplink->context, uplink->socket,
                                   DIAL_EVENTS | ZMQ_EVENT_HANDSHAKE_SUCCEEDED, error);
    return uplink->monitor && dial(uplink->socket, options->daemon, &options->access, NULL, error);
}

void uplink_close(struct uplink *uplink)
{
    wire_close(uplink->socket, uplink->monitor);
    if (uplink->context)
        zmq_ctx_term(uplink->context);
    *uplink = (struct uplink){0};
}

static void complain(struct uplink *uplink, const struct error *error)
{
    if (strcmp(error->message, uplink->complaint.message) != 0)
        log_event(LOG_ERR, "%s; still trying", error->message);
    uplink->complaint = *error;
}

bool uplink_notice(struct uplink *uplink)
{
    bool connected = false;
    for (struct wire_event event; wire_next_event(uplink->monitor, &event);) {
        connected = event.kind == ZMQ_EVENT_HANDSHAKE_SUCCEEDED;
        uplink->must_dial = !connected;
        uplink->refusal = dial_refusal(event);
        if (connected)
            uplink->complaint = (struct error){0};
    }
    return connected;
}

bool uplink_tend(struct uplink *uplink)
{
    const struct options *options = uplink->options;
    struct error error;
    uplink_notice(uplink);
    enum refusal refusal = uplink->refusal;
    uplink->refusal = REFUSAL_NONE;
    /* Silence after a stated reason is most likely for the same reason. */
    if (refusal && !(refusal == REFUSAL_HUNG_UP && uplink->complaint.code)) {
        dial_explain(refusal, "the daemon", options->daemon, &options->access, &error);
        complain(uplink, &error);
    }
    /* ZeroMQ gives up for good on a peer that refuses it. Dialling also reads the keys again. */
    if (uplink->must_dial) {
        zmq_disconnect(uplink->socket, options->daemon);
        uplink->must_dial = !dial(uplink->socket, options->daemon, &options->access, NULL, &error);
        if (uplink->must_dial)
            complain(uplink, &error);
    }
    return !uplink->complaint.code;
}
