#include "client/library/channel.h"

#include <stdlib.h>
#include <string.h>

#include "client/library/strided.h"
#include "proto/base/units.h"

enum {
    SLOW_MS = 500
};

static bool open_link(struct channel *channel, const Wire__Piece *piece, struct error *error)
{
    const tshard_client *client = channel->client;
    bool has_key = piece->key.len == KEY_BYTES;
    if (has_key && !client->access.keys)
        return fail(error, ERROR_DENIED, "its data is at %s, which needs a key; use --keys DIR",
                    piece->endpoint);
    if (!has_key && client->access.keys && !wire_ipc_path(piece->endpoint))
        return fail(error, ERROR_DENIED,
                    "its agent runs with --insecure, and this side with --keys");
    if (has_key)
        memcpy(&channel->key, piece->key.data, KEY_BYTES);
    return link_open(&channel->link, LINK_MESSAGES, client->zmq, piece->endpoint, &client->access,
                     &channel->key, error);
}

struct channel *channel_for(tshard_client *client, const Wire__Piece *piece, struct error *error)
{
    struct channel *channel = client->channels;
    while (channel && strcmp(channel->endpoint, piece->endpoint) != 0)
        channel = channel->next;
    if (!channel) {
        size_t size = strlen(piece->endpoint) + 1;
        channel = heap_allocate(1, sizeof *channel + size);
        memcpy(channel->endpoint, piece->endpoint, size);
        channel->client = client;
        if (!open_link(channel, piece, error)) {
            error_prefix(error, "rank %u", piece->rank);
            free(channel);
            return NULL;
        }
        channel->next = client->channels;
        client->channels = channel;
    }
    channel->rank = piece->rank;
    return channel;
}

static bool blame(const struct channel *channel, enum error_code code, const char *what,
                  struct error *error)
{
    return fail(error, code, "rank %u (at %s) %s", channel->rank, channel->endpoint, what);
}

bool channel_send(struct channel *channel, const struct chunk *chunk, uint64_t value,
                  int64_t offset, zmq_msg_t *payload, struct error *error)
{
    if (channel->sent == channel->answered)
        channel->heard_ms = clock_milliseconds();
    Wire__DataRequest request = WIRE__DATA_REQUEST__INIT;
    request.version = WIRE_VERSION;
    request.id = ++channel->sent;
    request.value = value;
    request.offset = offset;
    request.bytes = view_bytes(&chunk->view);
    request.write = payload != NULL;
    channel->unanswered[request.id % CHANNEL_WINDOW] = *chunk;
    bool sent = link_send(&channel->link, &request.base, payload ? ZMQ_SNDMORE : 0, error);
    if (payload && sent)
        sent = link_send_frame(&channel->link, payload, error);
    else if (payload)
        zmq_msg_close(payload);
    return sent || fail_within(error, "rank %u", channel->rank);
}

static bool check_reply(const struct channel *channel, zmq_msg_t *frame, struct error *error)
{
    struct arena arena = {0};
    const Wire__DataReply *reply = wire_unpack(&arena, &wire__data_reply__descriptor,
                                               zmq_msg_data(frame), zmq_msg_size(frame));
    bool good = reply && !reply->failure && reply->id == channel->answered + 1 &&
                reply->id <= channel->sent;
    if (reply && reply->failure) {
        wire_read_failure(reply->failure, error);
        error_prefix(error, "rank %u", channel->rank);
    } else if (!good) {
        blame(channel, ERROR_PROTOCOL, "sent a malformed reply", error);
    }
    arena_free(&arena);
    return good;
}

static bool take_bytes(struct channel *channel, const struct chunk *chunk, zmq_msg_t *frame,
                       struct error *error)
{
    if (!zmq_msg_more(frame) || !link_receive(&channel->link, frame) ||
        (int64_t)zmq_msg_size(frame) != view_bytes(&chunk->view))
        return blame(channel, ERROR_PROTOCOL, "sent the wrong number of bytes", error);
    struct view dense = view_dense(chunk->view.dtype, &chunk->view.shape);
    strided_copy(chunk->data, &chunk->view, zmq_msg_data(frame), &dense);
    return true;
}

bool channel_receive(struct channel *channel, bool reading, const struct chunk **chunk,
                     struct error *error)
{
    zmq_msg_t frame;
    zmq_msg_init(&frame);
    bool good = true;
    *chunk = NULL;
    if (link_receive(&channel->link, &frame)) {
        *chunk = &channel->unanswered[(channel->answered + 1) % CHANNEL_WINDOW];
        good = check_reply(channel, &frame, error) &&
               (!reading || take_bytes(channel, *chunk, &frame, error));
        channel->answered++;
        channel->heard_ms = channel->client->moved_ms = clock_milliseconds();
    }
    zmq_msg_close(&frame);
    return good;
}

bool channel_is_broken(struct channel *channel)
{
    return link_is_broken(&channel->link) ||
           (channel->pulse.socket && client_misses_pulse(channel->client, &channel->pulse,
                                                         channel->endpoint, &channel->key));
}

bool channel_failure(const struct channel *channel, struct error *error)
{
    if (channel->link.refusal == REFUSAL_KEY || channel->pulse.refusal == REFUSAL_KEY)
        return blame(channel, ERROR_DENIED,
                     "refused the key: it, or the agent's own, has been revoked", error);
    return blame(channel, ERROR_UNAVAILABLE,
                 channel->link.connected ? "stopped answering during the transfer"
                                         : "has stopped, or cannot be reached from this host",
                 error);
}

bool channel_be_patient(struct channel *channel, struct error *error)
{
    tshard_client *client = channel->client;
    int64_t now = clock_milliseconds();
    bool is_slow = now - channel->heard_ms >= SLOW_MS;
    /* One chunk can take longer than any time-out on a slow network, so its parts count too. */
    uint64_t carried = link_bytes_carried(&channel->link);
    if (carried != channel->carried)
        client->moved_ms = now;
    channel->carried = carried;
    if (client->timeout_ms >= 0 &&
        now - max64(channel->heard_ms, client->moved_ms) >= client->timeout_ms)
        return blame(channel, ERROR_TIMEOUT, "has stalled the transfer", error);
    return !is_slow || channel->pulse.socket ||
           link_open(&channel->pulse, LINK_PULSE, client->zmq, channel->endpoint, &client->access,
                     &channel->key, error);
}

static void close_at(struct channel **place)
{
    struct channel *channel = *place;
    *place = channel->next;
    link_close(&channel->link, 0);
    link_close(&channel->pulse, 0);
    free(channel);
}

void channels_prune(tshard_client *client)
{
    for (struct channel **place = &client->channels; *place;) {
        if (channel_is_broken(*place))
            close_at(place);
        else
            place = &(*place)->next;
    }
}

void channels_close(tshard_client *client)
{
    while (client->channels)
        close_at(&client->channels);
}
