/* What the agent's three threads share.
 *
 * The control thread talks to the daemon and never touches the device. It passes orders through
 * the mailbox to the executor, which does the work, and fetches its own orders when it is idle. The
 * data server's thread serves clients' bulk reads and writes. None of them touches a file: errands
 * do that. The fields are set before the threads start, but for the atomics and the progress. */
#ifndef AGENT_BASE_AGENT_H
#define AGENT_BASE_AGENT_H

#include "agent/backend.h"
#include "agent/base/options.h"

struct agent {
    struct options options;
    const struct backend *backend;
    struct device *device;
    struct device_facts facts;
    struct memory *memory;
    struct errands *errands; /* control_create() makes them */
    struct guard *guard;     /* the data server's; NULL unless it listens on TCP with keys */
    struct abort_signal abort;
    /* Where the executor is, for the heartbeat. The run is 0 when it is idle. */
    _Atomic uint64_t run;
    struct progress progress;
    /* The device is unusable, and whoever found out has said so: the agent must exit. */
    atomic_bool spoiled;
};

/* The executor and errands call this between steps, to learn whether to stop. */
static inline bool abort_check(const struct abort_signal *abort, struct error *error)
{
    return !atomic_load(&abort->raised) || fail(error, ERROR_CANCELLED, "the run was aborted");
}

#endif
