/* Connects the cluster core to its ZeroMQ socket, state folder and clock, on a libuv loop. */
#ifndef DAEMON_SERVER_SERVER_H
#define DAEMON_SERVER_SERVER_H

#include "daemon/cluster/cluster.h"

struct server_options {
    const char *const *endpoints; /* they must outlive the server */
    size_t endpoint_count;
    const char *keys; /* may be NULL */
    const char *state_dir;
    struct cluster_options cluster; /* the server sets all but the seed and the time-out */
    const char *metrics;            /* HOST:PORT, or NULL */
};

/* Restores the state, and binds every endpoint. */
struct server *server_create(const struct server_options *options, struct error *error);
/* Serves until SIGTERM or SIGINT, and then waits for the last writes and plannings. */
void server_run(struct server *server);
void server_destroy(struct server *server);

#endif
