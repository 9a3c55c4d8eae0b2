/* One launch, written for all ranks as the planner would, then cut for this rank and checked. */
#ifndef TESTS_BACKEND_LAUNCH_H
#define TESTS_BACKEND_LAUNCH_H

#include "tests/backend/ranks.h"

/* A collective, or with TRANSFER_SEND both ends of a message. */
struct exchange {
    enum transfer_kind kind;
    enum dtype dtype;
    const struct group *group;
    int64_t count;
    enum reduction reduction;
    int root;      /* or the sender */
    int receiver;  /* of a message */
    bool in_place; /* on the root of a broadcast */
    uint64_t salt; /* picks the data */
};

/* Of that kind and count, and otherwise anything that the contract allows. */
struct exchange exchange_random(enum transfer_kind kind, const struct group *group, int64_t count);

/* Every rank passes the same exchanges. The random generator ends in one state on all. */
void launch_check(const struct exchange *exchanges, int count);
/* One exchange of every kind. */
void launch_check_every_kind(const struct group *group, int64_t count);

#endif
