/* Runs the cluster core's plannings on threads of libuv's pool, so the loop never waits for one.
 * The pool has four threads, so MAX_PLANNINGS leaves one for the writer. */
#ifndef DAEMON_SERVER_PLANNERS_H
#define DAEMON_SERVER_PLANNERS_H

#include <uv.h>

#include "daemon/cluster/cluster.h"

struct planners {
    uv_loop_t *loop;
    /* Is called on the loop when a planning has been done. It may start another. */
    void (*done)(uv_loop_t *loop, struct planning *planning);
    int busy;
};

void planners_start(struct planners *planners, struct planning *planning);

#endif
