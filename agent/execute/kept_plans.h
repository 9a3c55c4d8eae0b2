/* The plans that the daemon has had this agent keep, unpacked. For the executor's thread. */
#ifndef AGENT_EXECUTE_KEPT_PLANS_H
#define AGENT_EXECUTE_KEPT_PLANS_H

#include "proto/wire/wire.h"

/* Zeroed, it is empty. */
struct plans {
    struct {
        struct arena arena;
        const Wire__Plan *plan;
    } kept[MAX_KEPT_PLANS];
    size_t count;
};

/* The plan that a run carries or names. One that is not to be kept is put in `arena`; a kept one
 * lasts until the next call. NULL on failure. */
const Wire__Plan *plans_get(struct plans *plans, const Wire__Run *request, struct arena *arena,
                            struct error *error);
void plans_clear(struct plans *plans);

#endif
