/* UCX's settings, its log, and its contexts. */
#ifndef AGENT_CPU_COLLECTIVES_UCX_H
#define AGENT_CPU_COLLECTIVES_UCX_H

#include <ucp/api/ucp.h>

#include "proto/base/error.h"

/* Makes a context for communicators within one node, or for those across nodes. `interface` may be
 * NULL. */
bool ucx_context_create(ucp_context_h *context, bool one_node, const char *interface,
                        struct error *error);

/* Sets an error from a status and from what UCX last logged on this thread. */
void ucx_error_set(struct error *error, enum error_code code, const char *call, ucs_status_t status,
                   const char *remedy);
#define ucx_fail(...) (ucx_error_set(__VA_ARGS__), false)

/* While a thread is hushed its warnings are dropped, since UCX warns of the requests that an abort
 * leaves behind. */
void ucx_hush(bool hushed);

#endif
