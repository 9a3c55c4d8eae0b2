/* A client's connection to the daemon: one link after another, and the descriptor that tells an
 * event loop when there is news. It knows nothing of jobs. client.c reads the replies, and decides
 * when to open and close the link.
 *
 * A recovery is the time after a loss in which the client keeps trying to open a new link. A timer
 * paces it, so no wait blocks for longer than it was asked to, and an event loop wakes for each
 * attempt. */
#ifndef CLIENT_LIBRARY_CONNECTION_H
#define CLIENT_LIBRARY_CONNECTION_H

#include "client/library/call.h"
#include "client/library/link.h"

/* The descriptors that bring a connection's news. */
enum news {
    NEWS_SOCKET,
    NEWS_MONITOR,
    NEWS_PULSE,
    NEWS_TIMER,
    NEWS_COUNT
};

struct connection {
    struct arena arena; /* holds the endpoint and the name of the keys' folder */
    struct network network;
    struct link link;
    /* The link's descriptors that stay silent until their socket is read: see wire_descriptor(). */
    enum {
        UNARMED_NONE,
        UNARMED_SOCKET,
        UNARMED_ALL
    } unarmed;
    struct error loss;          /* why the link was last closed */
    uint64_t last_request;      /* the id of the request that was sent last */
    uint64_t next_job, cluster; /* from the latest reply */

    int descriptor; /* an epoll set of the bell and of all that `enum news` names */
    int bell;       /* an eventfd, which is readable while `ringing` */
    bool ringing;
    int timer; /* a timerfd that ticks during a recovery */
    bool recovering;
    int64_t recovery_limit_ms, recovery_left_ms, last_tick_ms;
};

/* Takes its settings from the options, else from the environment, and opens no link yet. The
 * caller destroys the connection even if this fails. */
bool connection_create(struct connection *connection, const tshard_connect_options *options,
                       struct error *error);
/* Says goodbye to the daemon. Every other link of the network must be closed already. */
void connection_destroy(struct connection *connection);
/* Says whether the descriptor is to be readable even without news, for a job that has ended. */
void connection_ring(struct connection *connection, bool ringing);

bool connection_open(struct connection *connection, struct error *error);
void connection_close(struct connection *connection);
bool connection_is_open(const struct connection *connection);
/* Sets `loss` to the cause for which the link is broken. */
void connection_explain_break(struct connection *connection);
/* Sends a request, whose id is then `last_request`. `body` is the message or string that `kind`
 * calls for, or NULL if that is empty. Without a link, it fails with `loss`. */
bool connection_send(struct connection *connection, Wire__Request__BodyCase kind, const void *body,
                     struct error *error);

/* Fills in the items to poll for news. Afterwards, connection_note_news() updates `unarmed`. */
void connection_list_news(const struct connection *connection, zmq_pollitem_t items[NEWS_COUNT]);
void connection_note_news(struct connection *connection, const zmq_pollitem_t items[NEWS_COUNT]);

/* Begins or ends a recovery. One that is under way does not begin again. */
void connection_set_recovering(struct connection *connection, bool recovering);
/* Returns whether an attempt is due, and if so takes the time used off `recovery_left_ms`. */
bool connection_tick(struct connection *connection);

#endif
