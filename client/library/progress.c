#include "client/library/progress.h"

#include <errno.h>

#include "proto/base/integers.h"
#include "proto/base/units.h"

enum {
    REPORT_INTERVAL_MS = 100,
    LONGEST_POLL_MS = 60 * 1000,
};

struct progress progress_create(tshard_progress callback, void *context)
{
    return (struct progress){callback, context, call_deadline(REPORT_INTERVAL_MS)};
}

bool progress_report(struct progress *progress, struct error *error)
{
    progress->next_report_ms = call_deadline(REPORT_INTERVAL_MS);
    return !progress->callback ||
           progress->callback(progress->context, progress->bytes_done, progress->bytes_total) ||
           fail(error, ERROR_INTERRUPTED, "interrupted");
}

bool progress_poll(struct progress *progress, zmq_pollitem_t *items, size_t count, int64_t deadline,
                   struct error *error)
{
    int64_t now = clock_milliseconds();
    if (now >= deadline)
        return fail(error, ERROR_PENDING, "the time to wait is up");
    int64_t until = min64(deadline, now + LONGEST_POLL_MS);
    if (progress->callback)
        until = min64(until, max64(progress->next_report_ms, now));
    bool signalled = zmq_poll(items, (int)count, (long)(until - now)) < 0;
    if (signalled && errno != EINTR)
        return fail(error, ERROR_SYSTEM, "cannot wait: %s", zmq_strerror(errno));
    if (!progress->callback)
        return !signalled || fail(error, ERROR_INTERRUPTED, "interrupted by a signal");
    return (!signalled && clock_milliseconds() < progress->next_report_ms) ||
           progress_report(progress, error);
}
