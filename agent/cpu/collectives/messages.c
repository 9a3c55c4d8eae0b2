#include "agent/cpu/collectives/messages.h"

#include <stdlib.h>
#include <sys/uio.h>
#include <utlist.h>

enum {
    /* A message of this size or more is pulled. UCX too would ask the receiver before it sent
     * one. */
    PULLED_BYTES = 64 << 10,
    /* A message is cut into parts of this size. That keeps every length within an int, and a pull
     * short enough for an abort to wait for. */
    MESSAGE_PART_BYTES = 1 << 26,
};

struct offer {
    void *address;
    uint64_t ticket; /* goes in the receipt's tag, since pulls end in any order */
};

struct request {
    struct request *prev, *next;
    struct message message;
    void *awaited;          /* UCX's request for the message, its offer or its receipt */
    ucp_mem_h registration; /* NULL unless this is a long message that UCX carries */
    bool pulls;
    struct offer offer;
};

static bool peer_failed(const struct message *message, ucs_status_t status, struct error *error)
{
    ucx_error_set(error, ERROR_PEER, "a UCX transfer", status,
                  "that rank has stopped, or the network between the two has failed");
    return fail_within(error, "with member %d of %d", message->peer, message->communicator->size);
}

static struct peer *peer_of(const struct message *message)
{
    return &message->communicator->peers[message->peer];
}

static void *start(struct message message, bool sending, uint64_t ticket, ucp_mem_h registration)
{
    const struct peer *peer = peer_of(&message);
    if (sending && peer->status != UCS_OK)
        return UCS_STATUS_PTR(peer->status); // NOLINT(performance-no-int-to-ptr): UCX's convention
    ucp_tag_t sender = sending ? message.communicator->member : message.peer;
    ucp_tag_t tag = ticket << 32 | sender << 8 | message.channel;
    const ucp_request_param_t options = {
        .op_attr_mask = (message.datatype ? UCP_OP_ATTR_FIELD_DATATYPE : 0) |
                        (registration ? UCP_OP_ATTR_FIELD_MEMH : 0),
        .datatype = message.datatype,
        .memh = registration,
    };
    size_t bytes = (size_t)message.bytes;
    if (!sending)
        return ucp_tag_recv_nbx(message.communicator->worker, message.data, bytes, tag, UINT64_MAX,
                                &options);
    /* UCX leaves its handshake until a message needs an answer. Under load, the handshake's reply
     * can be stuck behind a full queue, and UCX 1.13 aborts if the endpoint is closed then. So a
     * greeting asks for an answer, which gets the handshake done while the queues are empty. */
    if (message.channel == CHANNEL_GREETING)
        return ucp_tag_send_sync_nbx(peer->endpoint, message.data, bytes, tag, &options);
    return ucp_tag_send_nbx(peer->endpoint, message.data, bytes, tag, &options);
}

static struct message offer_of(struct request *request)
{
    const struct message *message = &request->message;
    return (struct message){message->communicator, message->peer, message->channel,
                            (char *)&request->offer, sizeof request->offer};
}

static struct message receipt_of(const struct request *request)
{
    return (struct message){request->message.communicator, request->message.peer, CHANNEL_RECEIPT};
}

/* Starts a send that UCX finishes by itself, so nobody waits for it. */
static bool send_unawaited(struct message message, uint64_t ticket, struct error *error)
{
    void *sent = start(message, true, ticket, NULL);
    if (UCS_PTR_IS_ERR(sent))
        return peer_failed(&message, UCS_PTR_STATUS(sent), error);
    if (sent)
        ucp_request_free(sent);
    return true;
}

/* When a peer fails in a long transfer, UCX 1.16 to 1.18 take the buffer out of their cache of
 * registrations. They crash if there is no such cache, and there is none, since it needs UCX to
 * patch mmap(). But they leave alone a buffer that the caller has registered. */
static bool request_register(struct request *request, struct error *error)
{
    const struct message *message = &request->message;
    if (message->bytes < PULLED_BYTES || message->datatype)
        return true;
    const ucp_mem_map_params_t buffer = {
        .field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH,
        .address = message->data,
        .length = (size_t)message->bytes,
    };
    ucs_status_t status =
        ucp_mem_map(message->communicator->context, &buffer, &request->registration);
    return status == UCS_OK || ucx_fail(error, ERROR_SYSTEM, "ucp_mem_map", status,
                                        "check the limit on locked memory (ulimit -l)");
}

static void request_free(struct request *request)
{
    if (request->registration)
        ucp_mem_unmap(request->message.communicator->context, request->registration);
    free(request);
}

/* Pulls go to the front of a list, where requests_reap() looks for them. */
static bool post_part(struct message message, bool sending, struct request **list,
                      struct error *error)
{
    struct request *request = calloc(1, sizeof *request);
    if (!request)
        return fail(error, ERROR_MEMORY, "no memory for a message; lower --memory");
    struct peer *peer = peer_of(&message);
    bool pulled = message.bytes >= PULLED_BYTES && (sending ? peer->peer_pulls : peer->we_pull);
    *request = (struct request){.message = message, .pulls = pulled && !sending};
    if (request->pulls)
        DL_PREPEND(*list, request);
    else
        DL_APPEND(*list, request);
    if (pulled && sending) {
        request->offer = (struct offer){message.data, ++peer->tickets};
        if (!send_unawaited(offer_of(request), 0, error))
            return false;
        request->awaited = start(receipt_of(request), false, request->offer.ticket, NULL);
    } else {
        if (!pulled && !request_register(request, error))
            return false;
        request->awaited =
            start(pulled ? offer_of(request) : message, sending, 0, request->registration);
    }
    return !UCS_PTR_IS_ERR(request->awaited) ||
           peer_failed(&message, UCS_PTR_STATUS(request->awaited), error);
}

static bool post(struct message message, bool sending, struct request **list, struct error *error)
{
    for (int64_t done = 0; done < message.bytes; done += MESSAGE_PART_BYTES) {
        struct message part = message;
        part.data += done;
        part.bytes = min64(message.bytes - done, MESSAGE_PART_BYTES);
        if (!post_part(part, sending, list, error))
            return false;
    }
    return true;
}

bool message_send(struct message message, struct request **list, struct error *error)
{
    return post(message, true, list, error);
}

bool message_receive(struct message message, struct request **list, struct error *error)
{
    return post(message, false, list, error);
}

bool peer_read(const struct peer *peer, void *target, void *address, int64_t bytes)
{
    /* The token is read last. If it is still there, the sender had not yet given up its buffer. */
    uint64_t token = 0;
    const struct iovec here[] = {{target, (size_t)bytes}, {&token, sizeof token}};
    const struct iovec there[] = {{address, (size_t)bytes},
                                  {peer->greeting.token_address, sizeof token}};
    ssize_t copied = process_vm_readv((pid_t)peer->greeting.process, here, 2, there, 2, 0);
    return copied == bytes + (ssize_t)sizeof token && token == peer->greeting.token;
}

static ucs_status_t status_of(const struct request *request)
{
    return request->awaited ? ucp_request_check_status(request->awaited) : UCS_OK;
}

/* Completes a request that is no longer in progress, and frees it. A request that fails stays in
 * its list. */
static bool finish(const struct device *device, struct request **list, struct request *request,
                   ucs_status_t status, struct error *error)
{
    const struct message *message = &request->message;
    if (status != UCS_OK)
        return peer_failed(message, status, error);
    if (request->pulls) {
        if (!device_may_continue(device, error))
            return false;
        if (!peer_read(peer_of(message), message->data, request->offer.address, message->bytes))
            return fail(error, ERROR_PEER, "member %d of %d has stopped, or given up a transfer",
                        message->peer, message->communicator->size);
        if (!send_unawaited(receipt_of(request), request->offer.ticket, error))
            return false;
    }
    // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): it cannot see that the list is sound
    DL_DELETE(*list, request);
    if (request->awaited)
        ucp_request_free(request->awaited);
    request_free(request);
    return true;
}

bool requests_reap(const struct device *device, struct request **list, struct error *error)
{
    /* Pulls are finished out of turn, since a peer waits for each of them. */
    for (struct request *request = *list, *next; request && request->pulls; request = next) {
        next = request->next;
        ucs_status_t status = status_of(request);
        if (status != UCS_INPROGRESS && !finish(device, list, request, status, error))
            return false;
    }
    for (struct request *request; (request = *list);) {
        ucs_status_t status = status_of(request);
        if (status == UCS_INPROGRESS) {
            /* UCX ties no receive to a peer, so it would let this one wait for ever. What the peer
             * sent before it left may still be on its way in. */
            status = peer_of(&request->message)->status;
            if (status == UCS_OK)
                return true;
            if (ucp_worker_progress(request->message.communicator->worker))
                continue;
        }
        if (!finish(device, list, request, status, error))
            return false;
    }
    return true;
}

void requests_abandon(struct request **list)
{
    for (struct request *request; (request = *list);) {
        struct communicator *communicator = request->message.communicator;
        communicator->abandoned = true;
        atomic_store(&communicator->token, 0);
        if (UCS_PTR_IS_PTR(request->awaited)) {
            ucp_request_cancel(communicator->worker, request->awaited);
            ucp_request_free(request->awaited);
        }
        DL_DELETE(*list, request);
        DL_APPEND(communicator->orphans, request);
    }
}

void requests_free(struct request **orphans)
{
    for (struct request *request = *orphans, *next; request; request = next) {
        next = request->next;
        request_free(request);
    }
    *orphans = NULL;
}
