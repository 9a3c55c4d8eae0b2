/* Messages between members, over UCX. Each communicator has a worker of its own, so that it can be
 * destroyed whatever state its peers have left it in.
 *
 * UCX moves only while it is called, and a send that is complete here may still have bytes or an
 * acknowledgement queued. So between launches a caretaker thread tends the workers, and it sleeps
 * once they are quiet. The executor keeps it out from transport_enter() to transport_leave(). */
#ifndef AGENT_CPU_COLLECTIVES_TRANSPORT_H
#define AGENT_CPU_COLLECTIVES_TRANSPORT_H

#include <pthread.h>

#include "agent/cpu/collectives/ucx.h"
#include "agent/cpu/device/device.h"

/* What a member first tells the others: how to find out whether they can read its memory. */
struct greeting {
    int64_t process;
    void *place; /* of its communicator's token */
    uint64_t token;
};

struct peer {
    ucp_ep_h endpoint;
    ucs_status_t status; /* not UCS_OK once the connection has failed */
    struct greeting greeting;
    bool is_read, reads_us; /* long messages from it, and to it, are pulled */
    uint32_t tickets;
};

struct communicator {
    struct communicator *prev, *next;
    ucp_context_h context; /* the transport's */
    ucp_worker_h worker;
    int descriptor;
    int member, size;
    bool one_node;
    bool abandoned;         /* it has work that will never finish, and is only fit to be closed */
    _Atomic uint64_t token; /* random; 0 once what it has offered may be gone */
    struct greeting greeting;
    struct request *orphans; /* abandoned, but UCX may still touch them */
    struct peer peers[];
};

struct transport {
    char *interface;
    ucp_context_h contexts[2]; /* by one_node; made on first use */
    ucp_datatype_t streamed;
    struct communicator *communicators;
    int events;             /* an epoll set of the workers' descriptors */
    struct buffer *scratch; /* for reductions; made on first use */

    pthread_mutex_t lock;
    pthread_t caretaker;
    int doorbell; /* wakes the caretaker */
    bool recently_used, parked, stopping;
};

/* Between two members, the messages of one channel are matched in the order they were posted. */
enum channel {
    CHANNEL_GREETING,
    CHANNEL_MESSAGE,
    CHANNEL_COLLECTIVE,
    CHANNEL_TERM,
    CHANNEL_RESULT,
    CHANNEL_RECEIPT,
};

/* An unfinished send or receive. A list of them starts as NULL. */
struct request;

struct message {
    struct communicator *communicator;
    int peer;
    enum channel channel;
    char *data;
    int64_t bytes;           /* nothing is sent for 0 */
    ucp_datatype_t datatype; /* of bytes; 0 for the plain one */
};

/* How long a wait has gone without anything happening. It starts zeroed. */
struct patience {
    int64_t quiet_since;
};

struct transport *transport_create(const char *interface, struct error *error);
void transport_destroy(struct transport *transport);
void transport_enter(struct transport *transport);
void transport_leave(struct transport *transport);

/* The rest are for use between those two. */
bool message_send(struct message message, struct request **list, struct error *error);
bool message_receive(struct message message, struct request **list, struct error *error);
/* Does a list's pulls, and takes finished requests off its front. False if one has failed, or never
 * can finish; the list must then be abandoned, as after a failure to send or receive. */
bool requests_reap(const struct device *device, struct request **list, struct error *error);
void requests_abandon(struct request **list);
/* Once their worker is gone. */
void requests_free(struct request **orphans);
/* Copies from a peer's memory. False if the system forbids it, or the peer has given up. */
bool peer_read(const struct peer *peer, void *target, void *address, int64_t bytes);
/* Lets UCX work; if it has nothing to do, yields or sleeps. False once aborted. */
bool transport_wait(const struct device *device, struct patience *patience, struct error *error);

/* These are the back end's calls, and enter and leave by themselves. */
struct communicator *communicator_open(struct device *device, int member, int size, bool one_node,
                                       struct card *card, struct error *error);
bool communicator_connect(struct device *device, struct communicator *communicator,
                          const struct card *cards, struct error *error);
void communicators_close(struct device *device, struct communicator **communicators, size_t count);

#endif
