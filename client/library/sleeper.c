#include "client/library/sleeper.h"

#include <errno.h>

#include "proto/base/integers.h"
#include "proto/base/units.h"

enum {
    REPORT_INTERVAL_MS = 100,
    LONGEST_POLL_MS = 60 * 1000,
};

struct sleeper sleeper_create(tshard_progress callback, void *context)
{
    return (struct sleeper){callback, context, call_deadline(REPORT_INTERVAL_MS)};
}

bool sleeper_report(struct sleeper *sleeper, struct error *error)
{
    sleeper->next_report_ms = call_deadline(REPORT_INTERVAL_MS);
    return !sleeper->callback ||
           sleeper->callback(sleeper->context, sleeper->bytes_done, sleeper->bytes_total) ||
           fail(error, ERROR_INTERRUPTED, "interrupted");
}

bool sleeper_poll(struct sleeper *sleeper, zmq_pollitem_t *items, size_t count, int64_t deadline,
                  struct error *error)
{
    int64_t now = clock_milliseconds();
    if (now >= deadline)
        return fail(error, ERROR_PENDING, "the time to wait is up");
    int64_t until = min64(deadline, now + LONGEST_POLL_MS);
    if (sleeper->callback)
        until = min64(until, max64(sleeper->next_report_ms, now));
    bool signalled = zmq_poll(items, (int)count, (long)(until - now)) < 0;
    if (signalled && errno != EINTR)
        return fail(error, ERROR_SYSTEM, "cannot wait: %s", zmq_strerror(errno));
    if (!sleeper->callback)
        return !signalled || fail(error, ERROR_INTERRUPTED, "interrupted by a signal");
    return (!signalled && clock_milliseconds() < sleeper->next_report_ms) ||
           sleeper_report(sleeper, error);
}
