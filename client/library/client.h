/* A client, which takes in the daemon's replies and recovers from the loss of its connection.
 *
 * The library has no thread of its own. Replies are read during public calls, and each goes to the
 * job, or to the one open question, that has its id. The client owns its programs, jobs and
 * data links. Jobs are running only while there is a link or a recovery. */
#ifndef CLIENT_LIBRARY_CLIENT_H
#define CLIENT_LIBRARY_CLIENT_H

#include "client/library/job.h"
#include "client/library/sleeper.h"

struct tshard_client {
    struct connection connection;
    struct sleeper sleeper;
    struct jobs jobs;
    tshard_program *programs;
    struct data_link *data_links;
    struct question *question; /* the one that a call is waiting on, or NULL */
    bool greeting; /* a first attempt to connect is under way, so a loss begins no recovery */
};

/* A request that the daemon answers by itself, with no job. Start with a zeroed one. */
struct question {
    uint64_t id;
    struct arena arena; /* holds the reply; the asker frees it, even after a failure */
    const Wire__Reply *reply;
    struct error error;
};

/* Connects, unless the link is up. During a recovery, it waits for the outcome of that. */
bool client_connect(tshard_client *client, struct error *error);
/* Connects, sends a request as connection_send() does, and waits for a reply of the right kind. */
bool client_ask(tshard_client *client, struct question *question, Wire__Request__BodyCase kind,
                const void *body);

/* Handles all that has arrived from the daemon, and does not wait. A broken link begins a recovery,
 * which later calls carry on. */
void client_catch_up(tshard_client *client);
/* Sleeps as sleeper_poll() does until the daemon may have news, and then catches up. */
bool client_await(tshard_client *client, int64_t deadline, struct error *error);
/* Also wakes for the caller's own items. The first NEWS_COUNT items are left for the client's. */
bool client_await_among(tshard_client *client, zmq_pollitem_t *items, size_t count,
                        int64_t deadline, struct error *error);

/* Ends every public call that may have used the link, in place of call_end(). It leaves the
 * client's descriptor readable only if there is something to do. */
tshard_status client_leave(tshard_client *client, bool succeeded, const struct error *error);

#endif
