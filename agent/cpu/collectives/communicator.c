#include "agent/cpu/collectives/communicator.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>
#include <utlist.h>

#include "agent/cpu/collectives/messages.h"
#include "proto/base/entropy.h"
#include "proto/base/units.h"

/* With a dead or frozen peer some requests never finish, so closing waits no longer than this. */
enum {
    FLUSH_MILLISECONDS = 1000,
    CLOSE_MILLISECONDS = 5,
};

static bool write_card(const struct communicator *communicator, struct card *card,
                       struct error *error)
{
    ucp_address_t *address;
    ucs_status_t status = ucp_worker_get_address(communicator->worker, &address, &card->size);
    if (status != UCS_OK)
        return ucx_fail(error, ERROR_SYSTEM, "ucp_worker_get_address", status, "check --interface");
    bool fits = card->size <= sizeof card->data;
    if (fits)
        memcpy(card->data, address, card->size);
    ucp_worker_release_address(communicator->worker, address);
    return fits || fail(error, ERROR_SYSTEM,
                        "UCX found too many network devices; pick one with --interface");
}

static bool start_worker(struct transport *transport, struct communicator *communicator,
                         struct error *error)
{
    ucp_context_h *context = &transport->contexts[communicator->one_node];
    if (!*context &&
        !ucx_context_create(context, communicator->one_node, transport->interface, error))
        return false;
    communicator->context = *context;
    ucp_worker_params_t parameters = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                      .thread_mode = UCS_THREAD_MODE_SERIALIZED};
    ucs_status_t status = ucp_worker_create(*context, &parameters, &communicator->worker);
    if (status == UCS_OK)
        status = ucp_worker_get_efd(communicator->worker, &communicator->descriptor);
    if (status != UCS_OK)
        return ucx_fail(error, ERROR_SYSTEM, "ucp_worker_create", status,
                        "check the limits on open files (ulimit -n) and shared memory (ipcs -l)");
    struct epoll_event event = {.events = EPOLLIN};
    return epoll_ctl(transport->events, EPOLL_CTL_ADD, communicator->descriptor, &event) == 0 ||
           fail(error, ERROR_SYSTEM, "cannot watch a UCX worker: %s", strerror(errno));
}

static void communicator_destroy(struct transport *transport, struct communicator *communicator)
{
    DL_DELETE(transport->communicators, communicator);
    epoll_ctl(transport->events, EPOLL_CTL_DEL, communicator->descriptor, NULL);
    if (communicator->worker)
        ucp_worker_destroy(communicator->worker);
    requests_free(&communicator->orphans);
    /* UCX lists the interfaces once for a context, so one that was down at that time would stay
     * unused. The context for the network therefore goes with its last communicator. */
    const struct communicator *other;
    DL_SEARCH_SCALAR(transport->communicators, other, one_node, false);
    if (!other && transport->contexts[false]) {
        ucp_cleanup(transport->contexts[false]);
        transport->contexts[false] = NULL;
    }
    free(communicator);
}

struct communicator *communicator_open(struct device *device, int member, int size, bool one_node,
                                       struct card *card, struct error *error)
{
    struct communicator *communicator =
        calloc(1, sizeof *communicator + size * sizeof(struct peer));
    if (!communicator) {
        error_set(error, ERROR_MEMORY, "no memory for a communicator");
        return NULL;
    }
    *communicator = (struct communicator){
        .descriptor = -1, .member = member, .size = size, .one_node = one_node};
    struct transport *transport = device->transport;
    transport_enter(transport);
    DL_APPEND(transport->communicators, communicator);
    if (!start_worker(transport, communicator, error) || !write_card(communicator, card, error)) {
        communicator_destroy(transport, communicator);
        communicator = NULL;
    }
    transport_leave(transport);
    return communicator;
}

static void note_failure(void *peer, ucp_ep_h endpoint, ucs_status_t status)
{
    (void)endpoint;
    ((struct peer *)peer)->status = status;
}

static bool reach(struct communicator *communicator, int member, const struct card *card,
                  struct error *error)
{
    if (card->size == 0)
        return fail(error, ERROR_INVALID, "member %d is not a CPU rank", member);
    struct peer *peer = &communicator->peers[member];
    ucp_ep_params_t parameters = {
        .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                      UCP_EP_PARAM_FIELD_ERR_HANDLER,
        .address = (const ucp_address_t *)card->data,
        /* In UCX's default mode, the death of a peer can abort this process. */
        .err_mode = UCP_ERR_HANDLING_MODE_PEER,
        .err_handler = {note_failure, peer},
    };
    ucs_status_t status = ucp_ep_create(communicator->worker, &parameters, &peer->endpoint);
    if (status == UCS_OK)
        return true;
    peer->endpoint = NULL;
    ucx_error_set(
        error, ERROR_PEER, "ucp_ep_create", status,
        communicator->one_node
            ? "if that rank is up, run the agents of a node as one user and in one IPC "
              "namespace"
            : "if that rank is up, give every agent an --interface that reaches the rest");
    return fail_within(error, "cannot reach member %d", member);
}

/* Returns the message that goes to a member, or the place for the one that comes from it. */
typedef struct message letter(struct communicator *communicator, int member, bool sending);

static struct message greeting(struct communicator *communicator, int member, bool sending)
{
    struct greeting *text =
        sending ? &communicator->greeting : &communicator->peers[member].greeting;
    return (struct message){communicator, member, CHANNEL_GREETING, (char *)text, sizeof *text};
}

static struct message readability(struct communicator *communicator, int member, bool sending)
{
    struct peer *peer = &communicator->peers[member];
    bool *answer = sending ? &peer->we_pull : &peer->peer_pulls;
    return (struct message){communicator, member, CHANNEL_GREETING, (char *)answer, sizeof *answer};
}

static bool exchange(struct device *device, struct communicator *communicator, letter *letter_for,
                     struct error *error)
{
    struct request *requests = NULL;
    bool going = true;
    for (int member = 0; member < communicator->size && going; member++)
        if (member != communicator->member)
            going = message_receive(letter_for(communicator, member, false), &requests, error) &&
                    message_send(letter_for(communicator, member, true), &requests, error);
    struct patience patience = {0};
    while (going && (going = requests_reap(device, &requests, error)) && requests)
        going = transport_wait(device, &patience, error);
    requests_abandon(&requests);
    return going;
}

/* Whether one process may read another depends on users, namespaces and security modules, and may
 * differ each way. So each member tries it, and tells the other. */
static bool agree_on_pulls(struct device *device, struct communicator *communicator,
                           struct error *error)
{
    for (int member = 0; member < communicator->size; member++) {
        struct peer *peer = &communicator->peers[member];
        peer->we_pull = member != communicator->member && peer_read(peer, NULL, NULL, 0);
    }
    return exchange(device, communicator, readability, error);
}

bool communicator_connect(struct device *device, struct communicator *communicator,
                          const struct card *cards, struct error *error)
{
    uint64_t token = 0;
    bool going = entropy_fill(&token, sizeof token, error);
    communicator->token = token | 1;
    communicator->greeting = (struct greeting){getpid(), (void *)&communicator->token, token | 1};
    transport_enter(device->transport);
    for (int member = 0; member < communicator->size && going; member++)
        if (member != communicator->member)
            going = reach(communicator, member, &cards[member], error);
    /* UCX connects lazily. A greeting each way finds a bad network now, and not in a job. */
    going = going && exchange(device, communicator, greeting, error) &&
            (!communicator->one_node || agree_on_pulls(device, communicator, error));
    communicator->abandoned = !going;
    transport_leave(device->transport);
    return going;
}

static void await_until(ucp_worker_h worker, void *request, int64_t deadline)
{
    if (!UCS_PTR_IS_PTR(request))
        return;
    while (ucp_request_check_status(request) == UCS_INPROGRESS && clock_milliseconds() < deadline)
        if (!ucp_worker_progress(worker))
            usleep(50);
    ucp_request_free(request);
}

static void close_endpoints(struct communicator *communicator)
{
    const ucp_request_param_t forced = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                        .flags = UCP_EP_CLOSE_FLAG_FORCE};
    int64_t deadline = clock_milliseconds() + CLOSE_MILLISECONDS;
    for (int member = 0; member < communicator->size; member++) {
        ucp_ep_h endpoint = communicator->peers[member].endpoint;
        if (endpoint)
            await_until(communicator->worker, ucp_ep_close_nbx(endpoint, &forced), deadline);
    }
}

void communicators_close(struct device *device, struct communicator **communicators, size_t count)
{
    transport_enter(device->transport);
    ucx_hush(true);
    bool failed = device_is_aborted(device);
    for (size_t i = 0; i < count; i++)
        failed |= communicators[i]->abandoned;
    int64_t deadline = clock_milliseconds() + FLUSH_MILLISECONDS;
    for (size_t i = 0; i < count; i++) {
        ucp_worker_h worker = communicators[i]->worker;
        /* A slower member may still need the last bytes that were sent to it. */
        if (!failed)
            await_until(worker, ucp_worker_flush_nbx(worker, &(ucp_request_param_t){0}), deadline);
        close_endpoints(communicators[i]);
        communicator_destroy(device->transport, communicators[i]);
    }
    ucx_hush(false);
    transport_leave(device->transport);
}
