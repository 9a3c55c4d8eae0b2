#include "client/library/data_link.h"

#include <stdlib.h>
#include <string.h>

#include "client/library/strided.h"
#include "proto/base/units.h"

enum {
    SLOW_MS = 500
};

static bool open_link(struct data_link *data_link, const Wire__Piece *piece, struct error *error)
{
    const struct wire_access *access = &data_link->link.network->access;
    bool has_key = piece->key.len == KEY_BYTES;
    if (has_key && !access->keys)
        return fail(error, ERROR_DENIED, "its data is at %s, which needs a key; use --keys DIR",
                    piece->endpoint);
    if (!has_key && access->keys && !wire_ipc_path(piece->endpoint))
        return fail(error, ERROR_DENIED,
                    "its agent runs with --insecure, and this side with --keys");
    if (has_key)
        memcpy(&data_link->key, piece->key.data, KEY_BYTES);
    return link_open(&data_link->link, error);
}

struct data_link *data_link_for(struct data_link **data_links, struct network *network,
                                const Wire__Piece *piece, struct error *error)
{
    struct data_link *data_link = *data_links;
    while (data_link && strcmp(data_link->endpoint, piece->endpoint) != 0)
        data_link = data_link->next;
    if (!data_link) {
        size_t size = strlen(piece->endpoint) + 1;
        data_link = heap_allocate(1, sizeof *data_link + size);
        memcpy(data_link->endpoint, piece->endpoint, size);
        data_link->link = (struct link){network, data_link->endpoint, &data_link->key};
        if (!open_link(data_link, piece, error)) {
            error_prefix(error, "rank %u", piece->rank);
            free(data_link);
            return NULL;
        }
        data_link->next = *data_links;
        *data_links = data_link;
    }
    data_link->rank = piece->rank;
    return data_link;
}

static bool blame(const struct data_link *data_link, enum error_code code, const char *what,
                  struct error *error)
{
    return fail(error, code, "rank %u (at %s) %s", data_link->rank, data_link->endpoint, what);
}

bool data_link_send(struct data_link *data_link, const struct chunk *chunk, uint64_t value,
                    int64_t offset, zmq_msg_t *payload, struct error *error)
{
    if (data_link->sent == data_link->answered)
        data_link->heard_ms = clock_milliseconds();
    Wire__DataRequest request = WIRE__DATA_REQUEST__INIT;
    request.version = WIRE_VERSION;
    request.id = ++data_link->sent;
    request.value = value;
    request.offset = offset;
    request.bytes = view_bytes(&chunk->view);
    request.write = payload != NULL;
    data_link->unanswered[request.id % DATA_LINK_WINDOW] = *chunk;
    bool sent = link_send(&data_link->link, &request.base, payload ? ZMQ_SNDMORE : 0, error);
    if (payload && sent)
        sent = link_send_frame(&data_link->link, payload, error);
    else if (payload)
        zmq_msg_close(payload);
    return sent || fail_within(error, "rank %u", data_link->rank);
}

static bool check_reply(const struct data_link *data_link, zmq_msg_t *frame, struct error *error)
{
    struct arena arena = {0};
    const Wire__DataReply *reply = wire_unpack(&arena, &wire__data_reply__descriptor,
                                               zmq_msg_data(frame), zmq_msg_size(frame));
    bool good = reply && !reply->failure && reply->id == data_link->answered + 1 &&
                reply->id <= data_link->sent;
    if (reply && reply->failure) {
        wire_read_failure(reply->failure, error);
        error_prefix(error, "rank %u", data_link->rank);
    } else if (!good) {
        blame(data_link, ERROR_PROTOCOL, "sent a malformed reply", error);
    }
    arena_free(&arena);
    return good;
}

static bool take_bytes(struct data_link *data_link, const struct chunk *chunk, zmq_msg_t *frame,
                       struct error *error)
{
    if (!zmq_msg_more(frame) || !link_receive(&data_link->link, frame) ||
        (int64_t)zmq_msg_size(frame) != view_bytes(&chunk->view))
        return blame(data_link, ERROR_PROTOCOL, "sent the wrong number of bytes", error);
    struct view dense = view_dense(chunk->view.dtype, &chunk->view.shape);
    strided_copy(chunk->data, &chunk->view, zmq_msg_data(frame), &dense);
    return true;
}

bool data_link_receive(struct data_link *data_link, bool reading, const struct chunk **chunk,
                       struct error *error)
{
    zmq_msg_t frame;
    zmq_msg_init(&frame);
    bool good = true;
    *chunk = NULL;
    if (link_receive(&data_link->link, &frame)) {
        *chunk = &data_link->unanswered[(data_link->answered + 1) % DATA_LINK_WINDOW];
        good = check_reply(data_link, &frame, error) &&
               (!reading || take_bytes(data_link, *chunk, &frame, error));
        data_link->answered++;
        data_link->heard_ms = data_link->link.network->moved_ms = clock_milliseconds();
    }
    zmq_msg_close(&frame);
    return good;
}

bool data_link_failure(const struct data_link *data_link, struct error *error)
{
    if (data_link->link.refusal == REFUSAL_KEY)
        return blame(data_link, ERROR_DENIED,
                     "refused the key: it, or the agent's own, has been revoked", error);
    return blame(data_link, ERROR_UNAVAILABLE,
                 data_link->link.was_connected ? "stopped answering during the transfer"
                                               : "has stopped, or cannot be reached from this host",
                 error);
}

static bool has_timed_out(const struct data_link *data_link, int64_t now)
{
    const struct network *network = data_link->link.network;
    return network->timeout_ms >= 0 &&
           now - max64(data_link->heard_ms, network->moved_ms) >= network->timeout_ms;
}

bool data_link_check_stall(struct data_link *data_link, struct error *error)
{
    int64_t now = clock_milliseconds();
    bool is_slow = now - data_link->heard_ms >= SLOW_MS;
    if (!is_slow && !has_timed_out(data_link, now))
        return true;
    /* One chunk can take longer than any time-out on a slow network, so its parts count too. */
    uint64_t carried = link_bytes_carried(&data_link->link);
    if (carried != data_link->carried)
        data_link->link.network->moved_ms = now;
    data_link->carried = carried;
    if (has_timed_out(data_link, now))
        return blame(data_link, ERROR_TIMEOUT, "has stalled the transfer", error);
    return link_start_pulse(&data_link->link, error);
}

static void close_at(struct data_link **place)
{
    struct data_link *data_link = *place;
    *place = data_link->next;
    link_close(&data_link->link, 0);
    free(data_link);
}

void data_links_prune(struct data_link **data_links)
{
    for (struct data_link **place = data_links; *place;) {
        if (link_is_broken(&(*place)->link))
            close_at(place);
        else
            place = &(*place)->next;
    }
}

void data_links_close(struct data_link **data_links)
{
    while (*data_links)
        close_at(data_links);
}
