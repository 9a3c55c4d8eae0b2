/* Runs the cluster core's plannings on threads of libuv's pool, so the loop never waits for one.
 * The pool has four threads, so MAX_PLANNINGS leaves one for the writer. */
#ifndef DAEMON_SERVER_PLANNERS_H
#define DAEMON_SERVER_PLANNERS_H

#include <uv.h>

#include "daemon/cluster/cluster.h"

struct planners {
    uv_timer_t idle; /* expires when it is time to give the plannings' memory back to the system */
    void (*done)(uv_loop_t *loop, struct planning *planning);
    int busy;
};

/* `done` is called on the loop when a planning has been done, and may start another. The loop's
 * owner closes the timer together with its other handles. */
void planners_init(struct planners *planners, uv_loop_t *loop,
                   void (*done)(uv_loop_t *loop, struct planning *planning));
void planners_start(struct planners *planners, struct planning *planning);

#endif
