/* The keeper is a program that holds clusters between tests. check runs each test in a process that
 * takes its children with it, so a cluster that outlives a test needs another parent.
 *
 *   cluster_keeper FOLDER
 *
 * It serves one test at a time on FOLDER/socket. A test borrows the cluster of some size, has the
 * keeper start its processes if there are none yet, and gives it back. If the test ends without
 * giving it back, the cluster is destroyed. On SIGTERM the keeper stops every cluster, removes the
 * folder, and exits with 0 if each process did. */
#ifndef TESTS_CLUSTER_SUPPORT_KEEPER_H
#define TESTS_CLUSTER_SUPPORT_KEEPER_H

#include <stdbool.h>
#include <sys/types.h>

enum {
    KEEPER_MOST_AGENTS = 8
};

struct keeper_request {
    enum {
        KEEPER_BORROW,
        KEEPER_START,
        KEEPER_LOOK,
        KEEPER_FREEZE,
        KEEPER_GIVE_BACK
    } kind;
    int agents;    /* for KEEPER_BORROW */
    pid_t process; /* for KEEPER_FREEZE */
    /* For KEEPER_START, as strings end to end: NAME=VALUE settings, an empty string, the program's
     * path, its arguments, and another empty string. */
    char command[8192];
};

/* The answer to every request. */
struct kept_cluster {
    char folder[80];
    bool broken; /* one of the processes has ended */
    int process_count;
    pid_t processes[1 + KEEPER_MOST_AGENTS]; /* the daemon, and then the agents by rank */
};

#endif
