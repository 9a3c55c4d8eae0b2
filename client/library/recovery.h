/* The time after a connection was lost, in which a client keeps trying to make another.
 *
 * It is paced by a timer that the client's descriptor includes, so no wait blocks for longer than
 * it was asked to, and an event loop is woken for each attempt. */
#ifndef CLIENT_LIBRARY_RECOVERY_H
#define CLIENT_LIBRARY_RECOVERY_H

#include <stdbool.h>
#include <stdint.h>

struct recovery {
    int timer;        /* a timerfd, readable when a tick is due */
    int64_t limit_ms; /* for each loss */
    bool active;
    int64_t left_ms, last_tick_ms;
};

/* `limit_ms` is the connect option. On failure the timer is negative. */
struct recovery recovery_create(int64_t limit_ms);
void recovery_destroy(struct recovery *recovery);
/* Each does nothing if it is already so. */
void recovery_begin(struct recovery *recovery);
void recovery_end(struct recovery *recovery);
/* True if a tick was due, and then `left_ms` has gone down. */
bool recovery_tick(struct recovery *recovery);

#endif
