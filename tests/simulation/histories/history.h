/* The steps from which the fixed histories are written. */
#ifndef TESTS_SIMULATION_HISTORIES_HISTORY_H
#define TESTS_SIMULATION_HISTORIES_HISTORY_H

#include <string.h>

#include "tests/simulation/model/sources.h"

/* These are sets of stored tensors. */
enum {
    T0 = 1,
    T1 = 2,
    T2 = 4,
    T3 = 8,
};

/* Each of these three runs a job that must succeed, and returns the path of its file. */
static inline const char *succeed(struct order order)
{
    const struct ticket *ticket = client_submit(model.clients[0], order);
    world_settle();
    if (!ticket->ended || !ticket->succeeded)
        world_abort("request %lu: %s", ticket->number, ticket->complaint);
    return ticket->path;
}

static inline const char *load(const char *group, unsigned names)
{
    return succeed((struct order){ORDER_LOAD, group, "shard(0)", .writes = names});
}

static inline const char *save(const char *group, unsigned names, const char *path)
{
    return succeed((struct order){ORDER_SAVE, group, .reads = names, .path = path});
}

static inline void assert_state(unsigned names, const char *state)
{
    for (int name = 0; name < NAMES; name++)
        if (names >> name & 1 && strcmp(audit_state(audit_find(model.cluster, name)), state) != 0)
            world_abort("t%d is not %s", name, state);
}

static inline void start(void)
{
    world_start(0, 1 << 30, 0);
}

static inline void finish(void)
{
    world_heal();
    sources_audit();
    world_finish();
}

#endif
