/* Serves /metrics and /health on the daemon's own loop, so an answer shows that the loop turns. */
#ifndef DAEMON_SERVER_HTTP_H
#define DAEMON_SERVER_HTTP_H

#include <uv.h>

#include "daemon/cluster/cluster.h"

/* Fails unless the address is HOST:PORT, with an IPv6 address in brackets. */
bool http_check_address(const char *address, struct error *error);
/* The cluster must last for as long as the loop runs. Returns NULL on failure. */
struct http *http_start(uv_loop_t *loop, const char *address, struct cluster *cluster,
                        struct error *error);
/* Call it once the loop's handles are closed. It accepts NULL. */
void http_destroy(struct http *http);

#endif
