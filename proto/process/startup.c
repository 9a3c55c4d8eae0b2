#include "proto/process/startup.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <mntent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>

#include "proto/base/arena.h"
#include "proto/base/integers.h"
#include "proto/base/log.h"
#include "proto/process/flags.h"

enum {
    FIRST_PAUSE_MS = 50,
    LONGEST_PAUSE_MS = 2000,
};

static struct error awaited;
static int64_t pause_ms;

sigset_t startup_hold_signals(void)
{
    sigset_t stopping;
    sigemptyset(&stopping);
    sigaddset(&stopping, SIGTERM);
    sigaddset(&stopping, SIGINT);
    pthread_sigmask(SIG_BLOCK, &stopping, NULL);
    return stopping;
}

bool startup_wait(const struct error *error, int *exit_status)
{
    enum error_code code = error->code;
    if (code != ERROR_UNAVAILABLE && code != ERROR_UNREACHABLE) {
        log_event(LOG_ERR, "%s", error->message);
        bool wrong = code == ERROR_INVALID || code == ERROR_NOT_FOUND || code == ERROR_DENIED;
        *exit_status = wrong ? EXIT_USAGE : EXIT_FAILURE;
        return false;
    }
    if (strcmp(error->message, awaited.message) != 0) {
        awaited = *error;
        log_event(LOG_WARNING, "%s; waiting for it", error->message);
        /* A second line would be another order to systemd. */
        sd_notifyf(0, "STATUS=Waiting: %.*s", (int)strcspn(error->message, "\r\n"), error->message);
    }
    pause_ms = min64(max64(2 * pause_ms, FIRST_PAUSE_MS), LONGEST_PAUSE_MS);
    sigset_t stopping = startup_hold_signals();
    const struct timespec pause = {pause_ms / 1000, pause_ms % 1000 * 1000000};
    *exit_status = EXIT_SUCCESS;
    return sigtimedwait(&stopping, NULL, &pause) < 0;
}

void startup_finish(void)
{
    sd_notify(0, awaited.code ? "READY=1\nSTATUS=" : "READY=1");
}

/* Returns the deepest part of the path that exists, with its links followed and a final slash. */
static const char *existing_part(struct arena *arena, const char *path)
{
    char real[PATH_MAX];
    char *part = arena_string(arena, path);
    while (!realpath(part, real)) {
        if (strcmp(part, ".") == 0 || strcmp(part, "/") == 0)
            return "";
        part = dirname(part);
    }
    return arena_format(arena, "%s/", real);
}

static bool awaits_mount(const struct mntent *entry)
{
    struct statx status;
    return !hasmntopt(entry, MNTOPT_NOAUTO) &&
           statx(AT_FDCWD, entry->mnt_dir, 0, 0, &status) == 0 &&
           (status.stx_attributes_mask & ~status.stx_attributes & STATX_ATTR_MOUNT_ROOT);
}

bool startup_check_mounts(const char *flag, const char *path, struct error *error)
{
    FILE *table = path ? setmntent("/etc/fstab", "re") : NULL;
    if (!table)
        return true;
    struct arena arena = {0};
    const char *place = existing_part(&arena, path);
    bool mounted = true;
    /* Only entries above the path are looked at, since another's server may not be answering. */
    for (const struct mntent *entry; mounted && (entry = getmntent(table));) {
        size_t length = strlen(entry->mnt_dir);
        length -= length > 0 && entry->mnt_dir[length - 1] == '/';
        if (length > 0 && strncmp(place, entry->mnt_dir, length) == 0 && place[length] == '/' &&
            awaits_mount(entry))
            mounted = fail(error, ERROR_UNAVAILABLE, "%s %s: %s of /etc/fstab is not mounted", flag,
                           path, entry->mnt_dir);
    }
    endmntent(table);
    arena_free(&arena);
    return mounted;
}

bool startup_check_folder(const char *flag, const char *path, struct error *error)
{
    struct stat status;
    if (!startup_check_mounts(flag, path, error))
        return false;
    int cause = stat(path, &status) != 0 ? errno : S_ISDIR(status.st_mode) ? 0 : ENOTDIR;
    enum error_code code = error_code_of(cause);
    /* The rest are a missing folder, and the ways in which a file server fails. */
    if (code != ERROR_INVALID && code != ERROR_DENIED)
        code = ERROR_UNAVAILABLE;
    return !cause || fail(error, code, "%s %s: %s", flag, path, strerror(cause));
}
