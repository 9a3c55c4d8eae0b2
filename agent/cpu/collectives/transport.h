/* The UCX workers of a device, and the thread that tends them. Each communicator has a worker of
 * its own, so that it can be destroyed whatever state its peers have left it in.
 *
 * UCX makes progress only while it is called, and a send that is complete here may still have bytes
 * or an acknowledgement queued. So between launches a caretaker thread tends the workers, and it
 * sleeps once they are quiet. The executor keeps it out from transport_enter() to
 * transport_leave(). */
#ifndef AGENT_CPU_COLLECTIVES_TRANSPORT_H
#define AGENT_CPU_COLLECTIVES_TRANSPORT_H

#include <pthread.h>

#include "agent/cpu/collectives/ucx.h"
#include "agent/cpu/device/device.h"

/* A member's first message, with which the others test whether they can read its memory. */
struct greeting {
    int64_t process;
    void *token_address;
    uint64_t token;
};

struct peer {
    ucp_ep_h endpoint;
    ucs_status_t status; /* UCS_OK until the connection fails */
    struct greeting greeting;
    bool we_pull;     /* this member pulls the peer's long messages */
    bool peer_pulls;  /* the peer pulls this member's long messages */
    uint32_t tickets; /* the number of offers made to the peer */
};

struct communicator {
    struct communicator *prev, *next;
    ucp_context_h context; /* owned by the transport */
    ucp_worker_h worker;
    int descriptor;
    int member, size;
    bool one_node;
    bool abandoned; /* some of its messages will never finish, so it can only be closed */
    /* A random number that a peer reads after each pull. It becomes 0 before a buffer that was
     * offered can be released. */
    _Atomic uint64_t token;
    struct greeting greeting;
    struct request *orphans; /* abandoned requests that UCX may still touch */
    struct peer peers[];
};

struct transport {
    char *interface;
    ucp_context_h contexts[2]; /* indexed by one_node, and made on first use */
    ucp_datatype_t uncached;
    struct communicator *communicators;
    int events;             /* an epoll set of the workers' descriptors */
    struct buffer *scratch; /* holds the terms of reductions, and is made on first use */

    pthread_mutex_t lock;
    pthread_t caretaker;
    int doorbell; /* an eventfd that wakes the caretaker */
    bool recently_used, parked, stopping;
};

/* How long a wait has gone without anything happening. The caller starts it zeroed. */
struct patience {
    int64_t quiet_since;
};

/* `interface` may be NULL. The caller closes every communicator before it destroys the transport.
 */
struct transport *transport_create(const char *interface, struct error *error);
void transport_destroy(struct transport *transport);
void transport_enter(struct transport *transport);
void transport_leave(struct transport *transport);
/* Lets UCX make progress, and yields or sleeps if it makes none. This fails only after an abort.
 * Call it between transport_enter() and transport_leave(). */
bool transport_wait(const struct device *device, struct patience *patience, struct error *error);

#endif
