/* UCX's settings, its log, and its contexts. */
#ifndef AGENT_CPU_COLLECTIVES_UCX_H
#define AGENT_CPU_COLLECTIVES_UCX_H

#include <ucp/api/ucp.h>

#include "proto/base/error.h"

/* `interface` may be NULL. */
bool ucx_context_create(ucp_context_h *context, bool one_node, const char *interface,
                        struct error *error);

/* Sets an error from a status and from what UCX last logged on this thread. */
void ucx_error_set(struct error *error, enum error_code code, const char *call, ucs_status_t status,
                   const char *remedy);
#define ucx_fail(...) (ucx_error_set(__VA_ARGS__), false)

/* While set, this thread's warnings are dropped: UCX objects to the work that an abort leaves. */
void ucx_hush(bool hushed);

#endif
