/* A test's cluster: a real daemon and real agents, and a client of it.
 *
 *   TSHARD_TEST_BIN_DIR    where the programs are; default ../../bin from the test program
 *   TSHARD_TEST_BACKEND    cpu (default), or cuda: every agent on GPU 0
 *   TSHARD_TEST_MAX_RANKS  skips the tests that need more agents
 *   TSHARD_TEST_SIZES      the sizes that a sized test runs on, as digits; default 12348
 *
 * After a test, its tensors are deleted. It then fails if an agent still uses memory, or if a
 * process does not exit with 0 when asked to, which is how a sanitizer's report counts. A shared
 * cluster is stopped after the last test, and then it is the program that fails. */
#ifndef TESTS_CLUSTER_SUPPORT_CLUSTER_H
#define TESTS_CLUSTER_SUPPORT_CLUSTER_H

#include <tshard.h>

#include "tests/cluster/support/fixture.h"
#include "tests/cluster/support/layout.h"

#define KIB ((int64_t)1 << 10)
#define MIB ((int64_t)1 << 20)

struct cluster_options {
    int agents;
    int spares;        /* how many of them, the last, have --spare */
    int64_t memory;    /* each agent's room for tensors; 256 MiB */
    int communicators; /* how many it gets room for as well; 1 */
    const char *nodes; /* a letter for each rank: "aabb" is node-a and node-b; all on node-a */
    bool private_data; /* --data-dir is "data-a" on node-a and so on, and not "data" */
    bool tcp;
    bool own_gpus;   /* on the stand-in, rank N has cuda:N, and NCCL sees the ranks' true nodes */
    bool agent_logs; /* stderr goes to "rank-0.log" and so on */
    const char *heartbeat_timeout; /* by default so long that a frozen agent only stalls its jobs */
    const char *last_variable;     /* NAME=VALUE for the last agent, until it is restarted */
};

extern tshard_client *client;

TCase *cluster_add_case(Suite *suite, const char *name);
/* Adds a test for each size of cluster, in which cluster_size(_i) is the size. */
void cluster_add_sized_test(TCase *test_case, const TTest *test);
int cluster_size(int index);

bool backend_is_cuda(void);
/* How many of `count` random cases to run. Ranks that share a GPU, or its stand-in, are slow. */
int random_cases(int count);

/* Gives the default group, once every rank is ready. */
#define CLUSTER_START(...) cluster_start((struct cluster_options){__VA_ARGS__})
const struct group *cluster_start(struct cluster_options options);
/* The same, on a cluster that other tests use before and after this one, which saves seconds on a
 * GPU. It has the default options and room for four communicators. The test finds no tensors,
 * groups or files in it, but may find communicators, cached plans and the records of jobs. A test
 * that ends a process, drains a node or prepares the host needs a cluster of its own. */
const struct group *cluster_share(int agents);
/* Another client, which the caller closes. */
tshard_client *cluster_connect(void);
const char *cluster_endpoint(void);
/* What starts the agent of a rank, on this device. */
struct command agent_command(int rank, const char *device);

void agent_kill(int rank);
void agent_freeze(int rank);
void agent_thaw(int rank);
/* Waits for an agent that exits by itself, and gives its status. */
int agent_wait(int rank);
/* Starts an agent that has ended again, and waits until it is ready. */
void agent_restart(int rank);
/* The same without the wait, for when there is no daemon. */
void agent_launch(int rank);

/* What starts a daemon. The cluster's own has its state in "state". */
struct command daemon_command(const char *endpoint, const char *state);
/* With SIGKILL, or with SIGTERM for a clean exit. Waits for the end. */
void daemon_stop(int signal);
void daemon_freeze(void);
void daemon_thaw(void);
/* Starts a daemon on the cluster's endpoint, with its state in this folder of the test's. */
void daemon_launch(const char *state);
/* The same, and waits until it answers. The test's client is left to reconnect by itself. */
void daemon_start(const char *state);

void await_rank(int rank, const char *state);
/* Until the ready ranks use this many bytes in all. */
void await_memory_used(int64_t bytes);

/* Until the tensor is in this state; gives the reason for it. */
const char *await_tensor(const char *name, const char *state);
/* Until the group has these ranks, such as "[0, 3, 2]"; gives it, as flat. */
const struct group *await_group(const char *name, const char *ranks);
/* Only its numbers and flags. */
tshard_rank_info rank_info(int rank);

#define GROUP(name, mesh, ...)                                                                     \
    group_create((struct group){name, COUNT_OF(((int[]){__VA_ARGS__})), {__VA_ARGS__}, mesh})
#define FLAT SCALAR
const struct group *group_create(struct group group);
/* Starts a cluster, and gives two groups of all its ranks: the default, and a shuffled mesh. */
void cluster_start_with_mesh(int agents, const struct group *groups[2]);
void cluster_share_with_mesh(int agents, const struct group *groups[2]);

/* Fails the test, with the library's message, unless the call succeeds. */
#define MUST(call) ck_assert_msg((call) == TSHARD_OK, "%s: %s", #call, tshard_message())

#endif
