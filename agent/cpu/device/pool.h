/* Host memory for buffers. Any thread may call these functions.
 *
 * Small buffers come from malloc(). Large ones are mapped, and once released their pages are kept,
 * joined with free neighbours, and cut up for later buffers, so a repeated job takes no page
 * faults. Kept pages are given back before the total would pass the most that was ever in use. */
#ifndef AGENT_CPU_DEVICE_POOL_H
#define AGENT_CPU_DEVICE_POOL_H

#include "agent/backend.h"

/* Returns NULL if there is no memory. The caller releases every buffer before it destroys the
 * pool. */
struct pool *pool_create(void);
void pool_destroy(struct pool *pool);

struct buffer *pool_allocate(struct pool *pool, int64_t bytes, struct error *error);
void pool_release(struct pool *pool, struct buffer *buffer);
void pool_trim(struct pool *pool);

#endif
