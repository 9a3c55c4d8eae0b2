/* A command's connection to the daemon: errors, progress and Ctrl-C.
 *
 * Once connected, SIGINT, SIGTERM and SIGHUP only interrupt the library's waits, so that a command
 * can cancel its job and remove half-written files. The process dies by that signal at the end. */
#ifndef CLIENT_CTL_COMMON_SESSION_H
#define CLIENT_CTL_COMMON_SESSION_H

#include "client/ctl/common/command.h"

/* The options that session_job_options() reads. */
#define GROUP_OPTION(help)                                                                         \
    {                                                                                              \
        "group", 'g', "GROUP", 0, help                                                             \
    }
#define TIMEOUT_OPTION                                                                             \
    {                                                                                              \
        "timeout", 't', "DURATION", 0, "Cancel the job after this long (default: 10m)"             \
    }

/* Sets context->client, unless it is set. */
bool session_open(struct context *context);
/* The same, with a limit on each of the daemon's answers; 0 is the library's own. A NULL endpoint
 * is the user's. */
bool session_open_at(struct context *context, const char *endpoint, int64_t timeout_ms);
/* Does not return if a signal was caught. */
void session_close(struct context *context);

/* True for TSHARD_OK. Else the library's message becomes the context's error. */
bool succeeded(struct context *context, tshard_status status);
/* Connects and asks. The caller frees the answer with tshard_free(). NULL on failure. */
const tshard_cluster_info *session_cluster(struct context *context);
tshard_job_options session_job_options(const struct context *context);
/* Waits for a job of our own, and cancels it on a signal. True if it is done. */
bool session_wait(struct context *context, tshard_job *job);

bool session_interrupted(void);
/* False if a signal cut it short. */
bool session_pause(int64_t milliseconds);
/* Lets signals end the process at once again, for when there is nothing left to undo. */
void session_release_signals(void);

#endif
