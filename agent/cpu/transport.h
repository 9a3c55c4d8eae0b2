/* Messages between members, over UCX. Each communicator has a worker of its own, so that it can be
 * destroyed whatever state its peers have left it in.
 *
 * UCX moves only while it is called, and a send that is complete here may still have bytes or an
 * acknowledgement queued. So between launches a caretaker thread tends the workers, and it sleeps
 * once they are quiet. The executor keeps it out from transport_enter() to transport_leave(). */
#ifndef AGENT_CPU_TRANSPORT_H
#define AGENT_CPU_TRANSPORT_H

#include <pthread.h>

#include "agent/cpu/device.h"
#include "agent/cpu/ucx.h"

struct peer {
    ucp_ep_h endpoint;
    ucs_status_t status; /* not UCS_OK once the connection has failed */
};

struct communicator {
    struct communicator *prev, *next;
    ucp_worker_h worker;
    int descriptor;
    int member, size;
    bool one_node;
    bool abandoned; /* it has work that will never finish, and is only fit to be closed */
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
};

/* An unfinished send or receive, which lives in UCX's memory. A list of them starts as NULL. */
struct request {
    struct request *prev, *next;
    struct communicator *communicator;
    int peer;
};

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
/* Takes finished requests off the front of a list. False if one has failed, or never can finish. */
bool requests_reap(struct request **list, struct error *error);
void requests_abandon(struct request **list);
/* Lets UCX work; if it has nothing to do, yields or sleeps. False once aborted. */
bool transport_wait(const struct device *device, struct patience *patience, struct error *error);

/* These are the back end's calls, and enter and leave by themselves. */
struct communicator *communicator_open(struct device *device, int member, int size, bool one_node,
                                       struct card *card, struct error *error);
bool communicator_connect(struct device *device, struct communicator *communicator,
                          const struct card *cards, struct error *error);
void communicators_close(struct device *device, struct communicator **communicators, size_t count);

#endif
