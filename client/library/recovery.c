#include "client/library/recovery.h"

#include <sys/timerfd.h>
#include <unistd.h>

#include "proto/base/units.h"
#include "proto/tensor/box.h"

enum {
    DEFAULT_LIMIT_MS = 3000,
    TICK_MS = 25,
    FEWEST_TICKS = 4,
};

struct recovery recovery_create(int64_t limit_ms)
{
    if (limit_ms <= 0)
        limit_ms = limit_ms ? INT64_MAX : DEFAULT_LIMIT_MS;
    return (struct recovery){timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK), limit_ms};
}

void recovery_destroy(struct recovery *recovery)
{
    if (recovery->timer >= 0)
        close(recovery->timer);
}

static void set_active(struct recovery *recovery, bool active)
{
    struct timespec period = {.tv_nsec = active ? TICK_MS * 1000000L : 0};
    timerfd_settime(recovery->timer, 0, &(struct itimerspec){period, period}, NULL);
    recovery->active = active;
}

void recovery_begin(struct recovery *recovery)
{
    if (recovery->active)
        return;
    set_active(recovery, true);
    recovery->left_ms = recovery->limit_ms;
    recovery->last_tick_ms = clock_milliseconds();
}

void recovery_end(struct recovery *recovery)
{
    if (recovery->active)
        set_active(recovery, false);
}

bool recovery_tick(struct recovery *recovery)
{
    uint64_t ticks;
    if (!recovery->active || read(recovery->timer, &ticks, sizeof ticks) < 0)
        return false;
    /* Nothing is tried between calls, so a caller that was busy elsewhere still gets attempts. */
    int64_t now = clock_milliseconds();
    recovery->left_ms -= min64(now - recovery->last_tick_ms, recovery->limit_ms / FEWEST_TICKS + 1);
    recovery->last_tick_ms = now;
    return true;
}
