/* Copies that bypass the cache. An ordinary store first reads the line that it overwrites, which
 * for a target too large to stay cached is a third of the memory traffic. */
#ifndef AGENT_CPU_COLLECTIVES_UNCACHED_H
#define AGENT_CPU_COLLECTIVES_UNCACHED_H

#include <ucp/api/ucp.h>

void uncached_copy(void *target, const void *source, size_t bytes);

/* Makes a datatype of bytes that UCX delivers by uncached_copy(). It serves for receives only, and
 * the caller destroys it. */
ucs_status_t uncached_datatype_create(ucp_datatype_t *datatype);

#endif
