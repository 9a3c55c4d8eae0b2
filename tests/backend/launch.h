/* Checks a launch of transfers. A test writes the launch once for all ranks, as the planner would,
 * and this module cuts out this rank's part, runs it and checks the results. */
#ifndef TESTS_BACKEND_LAUNCH_H
#define TESTS_BACKEND_LAUNCH_H

#include "tests/backend/ranks.h"

/* An exchange is a collective or, with TRANSFER_SEND, both ends of a message. */
struct exchange {
    enum transfer_kind kind;
    enum dtype dtype;
    const struct group *group;
    int64_t count;
    enum reduction reduction;
    int root;      /* the root of a collective, or the sender of a message */
    int receiver;  /* the receiver of a message */
    bool in_place; /* whether a broadcast's root has one buffer for both sides */
    uint64_t salt; /* picks the data */
};

/* Draws an exchange of this kind and count. The rest is anything that agent/backend.h allows. */
struct exchange exchange_random(enum transfer_kind kind, const struct group *group, int64_t count);

/* Runs the exchanges as one launch. Every rank must pass the same ones, and the random generator
 * ends in the same state on all. */
void launch_check(const struct exchange *exchanges, int count);
/* Checks one exchange of every kind. */
void launch_check_every_kind(const struct group *group, int64_t count);

#endif
