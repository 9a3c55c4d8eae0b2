/* The one place where the library sleeps. It calls the user's progress callback meanwhile, so that
 * every wait can be watched and interrupted. */
#ifndef CLIENT_LIBRARY_SLEEPER_H
#define CLIENT_LIBRARY_SLEEPER_H

#include <zmq.h>

#include "client/library/call.h"

struct sleeper {
    tshard_progress callback; /* may be NULL */
    void *context;
    int64_t next_report_ms;
    int64_t bytes_done, bytes_total; /* of the transfer that is under way, if any */
};

struct sleeper sleeper_create(tshard_progress callback, void *context);
/* Calls the callback at once, and fails if that asks to stop. */
bool sleeper_report(struct sleeper *sleeper, struct error *error);
/* Sleeps until an item is ready, but may return sooner, so callers loop. It fails with
 * ERROR_INTERRUPTED, or with ERROR_PENDING if the deadline has passed. */
bool sleeper_poll(struct sleeper *sleeper, zmq_pollitem_t *items, size_t count, int64_t deadline,
                  struct error *error);

#endif
