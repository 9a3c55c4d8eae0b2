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
    const struct wire_access *access = &channel->link.network->access;
    bool has_key = piece->key.len == KEY_BYTES;
    if (has_key && !access->keys)
        return fail(error, ERROR_DENIED, "its data is at %s, which needs a key; use --keys DIR",
                    piece->endpoint);
    if (!has_key && access->keys && !wire_ipc_path(piece->endpoint))
        return fail(error, ERROR_DENIED,
                    "its agent runs with --insecure, and this side with --keys");
    if (has_key)
        memcpy(&channel->key, piece->key.data, KEY_BYTES);
    return link_open(&channel->link, error);
}

struct channel *channel_for(struct channel **channels, struct network *network,
                            const Wire__Piece *piece, struct error *error)
{
    struct channel *channel = *channels;
    while (channel && strcmp(channel->endpoint, piece->endpoint) != 0)
        channel = channel->next;
    if (!channel) {
        size_t size = strlen(piece->endpoint) + 1;
        channel = heap_allocate(1, sizeof *channel + size);
        memcpy(channel->endpoint, piece->endpoint, size);
        channel->link = (struct link){network, channel->endpoint, &channel->key};
        if (!open_link(channel, piece, error)) {
            error_prefix(error, "rank %u", piece->rank);
            free(channel);
            return NULL;
        }
        channel->next = *channels;
        *channels = channel;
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
        channel->heard_ms = channel->link.network->moved_ms = clock_milliseconds();
    }
    zmq_msg_close(&frame);
    return good;
}

bool channel_failure(const struct channel *channel, struct error *error)
{
    if (channel->link.refusal == REFUSAL_KEY)
        return blame(channel, ERROR_DENIED,
                     "refused the key: it, or the agent's own, has been revoked", error);
    return blame(channel, ERROR_UNAVAILABLE,
                 channel->link.was_connected ? "stopped answering during the transfer"
                                             : "has stopped, or cannot be reached from this host",
                 error);
}

static bool has_timed_out(const struct channel *channel, int64_t now)
{
    const struct network *network = channel->link.network;
    return network->timeout_ms >= 0 &&
           now - max64(channel->heard_ms, network->moved_ms) >= network->timeout_ms;
}

bool channel_check_stall(struct channel *channel, struct error *error)
{
    int64_t now = clock_milliseconds();
    bool is_slow = now - channel->heard_ms >= SLOW_MS;
    if (!is_slow && !has_timed_out(channel, now))
        return true;
    /* One chunk can take longer than any time-out on a slow network, so its parts count too. */
    uint64_t carried = link_bytes_carried(&channel->link);
    if (carried != channel->carried)
        channel->link.network->moved_ms = now;
    channel->carried = carried;
    if (has_timed_out(channel, now))
        return blame(channel, ERROR_TIMEOUT, "has stalled the transfer", error);
    return link_start_pulse(&channel->link, error);
}

static void close_at(struct channel **place)
{
    struct channel *channel = *place;
    *place = channel->next;
    link_close(&channel->link, 0);
    free(channel);
}

void channels_prune(struct channel **channels)
{
    for (struct channel **place = channels; *place;) {
        if (link_is_broken(&(*place)->link))
            close_at(place);
        else
            place = &(*place)->next;
    }
}

void channels_close(struct channel **channels)
{
    while (*channels)
        close_at(channels);
}
