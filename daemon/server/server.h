/* Connects the cluster core to its ZeroMQ socket and to the clock, on a libuv loop. */
#ifndef DAEMON_SERVER_SERVER_H
#define DAEMON_SERVER_SERVER_H

#include "daemon/cluster/cluster.h"

/* Binds every endpoint, and sets the options' `send`. The endpoints must outlive the server. */
struct server *server_create(const char *const *endpoints, size_t count, const char *keys,
                             struct cluster_options options, struct error *error);
/* Until SIGTERM or SIGINT. */
void server_run(struct server *server);
/* Gives the next job id. */
uint64_t server_destroy(struct server *server);

#endif
