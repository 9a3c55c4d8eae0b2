/* Runs a test on several forked processes, each with its own device, and forms their groups. */
#ifndef TESTS_BACKEND_RANKS_H
#define TESTS_BACKEND_RANKS_H

#include "tests/backend/harness.h"

enum {
    MOST_RANKS = 8
};

struct group {
    int size;
    int ranks[MOST_RANKS];
    struct communicator *communicator; /* NULL on a rank outside the group */
};

/* Of this process. */
extern int rank, rank_count;

/* Whether TSHARD_TEST_MAX_RANKS lets `test` have so many; if not, prints that it is skipped. */
bool ranks_allowed(int count, const char *test);
/* Returns once every rank has finished `body` or called rank_die(). `prepare`, which may be NULL,
 * runs on each before its back end is loaded. Traffic is kept to the loopback interface. */
void ranks_run(int count, void (*prepare)(void), void (*body)(void));
__attribute__((noreturn)) void rank_die(void);

/* Ranks 0 to size - 1. */
struct group group_of_first(int size);
/* Which member this rank is, or -1. */
int group_place(const struct group *group);
/* Gives every member the `size` bytes of each, by a way that is not the back end's. */
void group_share(const struct group *group, const void *mine, void *all, size_t size);
void group_meet(const struct group *group);

/* Opens the communicator and gathers the cards, which the caller frees. */
struct card *group_open(struct group *group, bool one_node);
/* These do nothing on a rank outside the group. */
void group_form(struct group *group, bool one_node);
void group_close(struct group *group);

#endif
