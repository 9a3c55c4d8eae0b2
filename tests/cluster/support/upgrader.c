#include "tests/cluster/support/upgrader.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#include "tests/cluster/support/cluster.h"

enum {
    PAUSE_MS = 50
};

typedef tshard_status node_call(tshard_client *client, const char *node,
                                const tshard_job_options *options, tshard_job **job);

static struct {
    tshard_client *client;
    pthread_t thread;
    int nodes, hang_ms;
    atomic_int drains;
    atomic_bool stopping, has_erred;
} upgrader;

/* Only a fault of a process excuses a failure. */
static bool change(node_call *call, const char *node)
{
    usleep(PAUSE_MS * 1000);
    tshard_job *job;
    tshard_status status = call(upgrader.client, node, NULL, &job);
    if (status == TSHARD_OK)
        status = tshard_wait(job, upgrader.hang_ms);
    if (status != TSHARD_OK && status != TSHARD_UNAVAILABLE && status != TSHARD_UNREACHABLE &&
        status != TSHARD_CANCELLED && status != TSHARD_PEER) {
        fprintf(stderr, "a change to %s: %s: %s\n", node, tshard_status_name(status),
                tshard_message());
        upgrader.has_erred = true;
    }
    tshard_job_free(job);
    return status == TSHARD_OK;
}

static void *upgrade(void *context)
{
    for (int turn = 0; !upgrader.stopping && !upgrader.has_erred; turn++) {
        char node[] = "node-a";
        node[sizeof node - 2] = (char)('a' + turn % upgrader.nodes);
        upgrader.drains += change(tshard_node_drain, node);
        while (!change(tshard_node_undrain, node) && !upgrader.has_erred)
            continue;
    }
    return context;
}

void upgrader_start(int nodes, int hang_ms)
{
    upgrader.nodes = nodes;
    upgrader.hang_ms = hang_ms;
    tshard_connect_options options = {sizeof options, cluster_endpoint(), .reconnect_ms = hang_ms};
    MUST(tshard_connect(&options, &upgrader.client));
    ck_assert_int_eq(pthread_create(&upgrader.thread, NULL, upgrade, NULL), 0);
}

int upgrader_stop(void)
{
    while (upgrader.drains == 0 && !upgrader.has_erred)
        keep_waiting("a drain to succeed");
    upgrader.stopping = true;
    pthread_join(upgrader.thread, NULL);
    tshard_close(upgrader.client);
    ck_assert(!upgrader.has_erred);
    return upgrader.drains;
}
