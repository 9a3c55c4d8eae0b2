/* A command's connection to the daemon, with its errors, its progress bar and Ctrl-C. Closing it
 * frees the client's programs and jobs, so a command that runs only one need not.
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
/* Does so at the given endpoint, or at the user's if that is NULL. `timeout_ms` limits each of the
 * daemon's answers, and 0 leaves that to the library. */
bool session_open_at(struct context *context, const char *endpoint, int64_t timeout_ms);
/* This does not return if a signal was caught. */
void session_close(struct context *context);

/* Returns true for TSHARD_OK. Otherwise the library's message becomes the context's error. */
bool succeeded(struct context *context, tshard_status status);
/* Connects and asks, or returns NULL. The answer lasts until the next call or session_close(). */
const tshard_cluster_info *session_cluster(struct context *context);
tshard_job_options session_job_options(const struct context *context);
/* Waits for the command's own job, which a signal cancels, and returns whether it succeeded. */
bool session_wait(struct context *context, tshard_job *job);

bool session_interrupted(void);
/* Returns false if a signal cut the pause short. */
bool session_pause(int64_t milliseconds);
/* Lets signals end the process at once again, for when there is nothing left to undo. */
void session_release_signals(void);

#endif
