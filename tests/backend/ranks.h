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

/* The rank of this process, and the number of ranks. */
extern int rank, rank_count;

/* Whether TSHARD_TEST_MAX_RANKS lets `test` have `count` ranks. If not, this prints that the test
 * is skipped. */
bool ranks_allowed(int count, const char *test);
/* Returns once every rank has finished `body` or called rank_die(). `prepare`, which may be NULL,
 * runs on each before its back end is loaded. Traffic is kept to the loopback interface. */
void ranks_run(int count, void (*prepare)(void), void (*body)(void));
__attribute__((noreturn)) void rank_die(void);

/* Returns the group of ranks 0 to size - 1, which has no communicator yet. */
struct group group_of_first(int size);
/* Returns this rank's member number in the group, or -1. */
int group_place(const struct group *group);
/* Gathers `size` bytes from each member into `all`, without using the back end. */
void group_share(const struct group *group, const void *mine, void *all, size_t size);
void group_meet(const struct group *group);

/* Opens the communicator and gathers the cards, which the caller frees. */
struct card *group_open(struct group *group, bool one_node);
/* These do nothing on a rank outside the group. */
void group_form(struct group *group, bool one_node);
void group_close(struct group *group);

#endif
