/* Leaks what the argument names. LeakSanitizer must report each leak of ours in spite of
 * tests/leaks.supp, and must not report the one that UCX makes by itself. */
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucp/api/ucp.h>
#include <uct/api/uct.h>
#include <zmq.h>

#include "proto/base/arena.h"

static void require(ucs_status_t status)
{
    if (status != UCS_OK) {
        printf("UCX failed: %s\n", ucs_status_string(status));
        exit(1);
    }
}

static void leak_message(void)
{
    zmq_msg_t message;
    zmq_msg_init_size(&message, 1000);
}

/* The list is allocated by libuct, as the known leak is. */
static void leak_components(void)
{
    uct_component_h *components;
    unsigned count;
    require(uct_query_components(&components, &count));
}

/* Makes an endpoint from one worker to another, which may be gone by then. */
static void connect_workers(bool peer_is_gone, bool leaks_worker)
{
    ucp_config_t *config;
    ucp_context_h context;
    require(ucp_config_read(NULL, NULL, &config));
    require(ucp_config_modify(config, "TLS", "sysv"));
    ucp_params_t features = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG};
    require(ucp_init(&features, config, &context));
    ucp_config_release(config);

    ucp_worker_h worker, peer;
    ucp_address_t *address;
    size_t size;
    require(ucp_worker_create(context, &(ucp_worker_params_t){0}, &worker));
    require(ucp_worker_create(context, &(ucp_worker_params_t){0}, &peer));
    require(ucp_worker_get_address(peer, &address, &size));
    char card[4096];
    require(size <= sizeof card ? UCS_OK : UCS_ERR_BUFFER_TOO_SMALL);
    memcpy(card, address, size);
    ucp_worker_release_address(peer, address);
    if (peer_is_gone)
        ucp_worker_destroy(peer);

    ucp_ep_h endpoint;
    ucp_ep_params_t target = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                              .address = (const ucp_address_t *)card};
    ucs_status_t status = ucp_ep_create(worker, &target, &endpoint);
    printf("the peer is %s\n", status == UCS_OK ? "reached" : "gone");
    if (!peer_is_gone)
        ucp_worker_destroy(peer);
    if (!leaks_worker)
        ucp_worker_destroy(worker);
    ucp_cleanup(context);
}

static void leak_worker(void)
{
    connect_workers(false, true);
}

static void reach_dead_peer(void)
{
    connect_workers(true, false);
}

static const struct {
    const char *name;
    void (*run)(void);
} cases[] = {
    {"zeromq_message", leak_message},
    {"uct_list", leak_components},
    {"ucx_worker", leak_worker},
    {"dead_peer", reach_dead_peer},
};

static void *run_case(void *name)
{
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        if (strcmp(name, cases[i].name) == 0)
            cases[i].run();
    fflush(stdout);
    return NULL;
}

int main(int count, char **arguments)
{
    /* On a thread that ends, so that no stale pointer on a stack hides the leak. */
    pthread_t thread;
    if (count != 2 || pthread_create(&thread, NULL, run_case, arguments[1]) != 0)
        return 1;
    return pthread_join(thread, NULL);
}
