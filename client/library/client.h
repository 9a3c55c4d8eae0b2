/* A client: its link to the daemon, and the one place where the library waits.
 *
 * There is no thread of ours. Replies are read during public calls, and each goes to the job, or to
 * the one open question, that has its id. The client owns its programs, jobs and channels. */
#ifndef CLIENT_LIBRARY_CLIENT_H
#define CLIENT_LIBRARY_CLIENT_H

#include "client/library/call.h"
#include "client/library/link.h"
#include "client/library/recovery.h"

enum {
    CLIENT_POLL_ITEMS = LINK_POLL_ITEMS + 1
};

struct tshard_client {
    char *endpoint;
    struct wire_access access; /* owns its folder's name */
    int64_t timeout_ms;
    void *zmq;
    struct link daemon;
    struct link pulse; /* open when `daemon` is */
    /* Which of their descriptors may not tell of news (see wire_descriptor()) until they are read.
     */
    enum {
        UNARMED_NONE,
        UNARMED_SOCKET,
        UNARMED_ALL
    } unarmed;
    struct error loss;    /* why `daemon` was last closed */
    enum refusal refusal; /* if that was its handshake */
    /* Active from a loss until the daemon has answered again, or the client has given up. */
    struct recovery recovery;
    bool greeting;              /* outside a recovery, and a loss now begins none */
    uint64_t next_job, cluster; /* from the latest reply */
    uint64_t last_request;
    struct question *question;

    tshard_progress progress;
    void *progress_context;
    int64_t next_progress_ms;
    int64_t bytes_done, bytes_total; /* of the transfer in hand */
    int64_t moved_ms;                /* when the bytes of a transfer were last seen to move */

    int descriptor; /* an epoll set of the daemon's link, the recovery's timer and the bell */
    int bell;       /* an eventfd, readable while `unreported` is not empty */
    bool ringing;

    /* A job is in one of these. */
    tshard_job *running, *unreported, *reported;
    tshard_program *programs;
    struct channel *channels;
};

/* Connects, unless the link is up. During a recovery, it waits for the end of that. */
bool client_connect(tshard_client *client, struct error *error);
/* Gives the request its id and sends it on the present link. */
bool client_send(tshard_client *client, Wire__Request *request, struct error *error);
/* Connects, sends, and waits for a reply of the expected kind. The reply is put in `arena`, which
 * must be empty, and stays so on failure. */
bool client_ask(tshard_client *client, Wire__Request *request, Wire__Reply__BodyCase expected,
                struct arena *arena, Wire__Reply **reply, struct error *error);
/* Handles all that has arrived from the daemon. A broken link begins a recovery, and later calls
 * carry that on. Jobs are running only while there is a link or a recovery. */
void client_drain(tshard_client *client);
/* The same but cheaper, unless the caller has itself polled the link. */
void client_catch_up(tshard_client *client);
/* What to poll before client_drain(). The link must be up. */
void client_poll_items(const tshard_client *client, zmq_pollitem_t items[CLIENT_POLL_ITEMS]);

/* link_is_broken() for a pulse, except that a transfer's own bytes can hold up heartbeats on a slow
 * network. So while those move, a pulse that has timed out is connected again. */
bool client_misses_pulse(tshard_client *client, struct link *pulse, const char *endpoint,
                         const struct key *server);

/* Calls the progress callback now. Fails if that asks to stop. */
bool client_report_progress(tshard_client *client, struct error *error);
/* Sleeps until an item is ready, or for a while; callers loop. Fails with ERROR_INTERRUPTED, or
 * with ERROR_PENDING if the deadline has passed. */
bool client_poll(tshard_client *client, zmq_pollitem_t *items, size_t count, int64_t deadline,
                 struct error *error);
/* client_poll() on the daemon's link or the recovery, then client_catch_up(). */
bool client_await(tshard_client *client, int64_t deadline, struct error *error);

/* call_end() for every call that may have used the link. It keeps the descriptor truthful. */
tshard_status client_leave(tshard_client *client, bool succeeded, const struct error *error);

#endif
