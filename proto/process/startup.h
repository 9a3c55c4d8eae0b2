/* How the daemon and the agent start. A start that fails has one of three outcomes, by its code:
 *
 * - ERROR_UNAVAILABLE and ERROR_UNREACHABLE: a folder or the network is not there yet. The program
 *   waits, and tries again by itself.
 * - ERROR_INVALID, ERROR_NOT_FOUND and ERROR_DENIED: a setting is wrong. The program exits with
 *   EXIT_USAGE, after which the units do not restart it.
 * - Any other: the program exits with EXIT_FAILURE, and a new process may do better. */
#ifndef PROTO_PROCESS_STARTUP_H
#define PROTO_PROCESS_STARTUP_H

#include <signal.h>

#include "proto/base/error.h"

/* Blocks SIGTERM and SIGINT, so that none is lost between two attempts, and gives them as a set.
 * Call it before any thread starts. */
sigset_t startup_hold_signals(void);

/* Logs the error of a failed attempt, and returns true once it is time for the next attempt.
 * Otherwise it sets the status with which to exit, which is 0 if a signal ended the wait. */
bool startup_wait(const struct error *error, int *exit_status);

/* Tells systemd that the program is ready. */
void startup_finish(void);

/* Fails with ERROR_UNAVAILABLE while /etc/fstab has a file system to mount at or above the path,
 * since the empty folder that stands in for it would take files and then hide them. `flag` is the
 * setting that names the path, which may be NULL. */
bool startup_check_mounts(const char *flag, const char *path, struct error *error);
/* Does the same, and also fails while the folder itself is missing. */
bool startup_check_folder(const char *flag, const char *path, struct error *error);

#endif
