#include "proto/process/output.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/base/units.h"

/* A path such as /dev/stdout may lead to a regular file. It must be written in place, since whoever
 * opened the descriptor would not see a file that was renamed over it. */
static bool names_open_descriptor(const char *path)
{
    return fnmatch("@(/dev/std@(out|err)|/dev/fd/*|/proc/*/fd/*)", path, FNM_EXTMATCH) == 0;
}

bool output_open(struct output *output, struct arena *arena, const char *path, int flags)
{
    *output = (struct output){.target = path};
    struct stat old;
    bool exists = stat(path, &old) == 0;
    if (!exists && (errno != ENOENT || !*path))
        return false;
    if (exists)
        output->target =
            S_ISREG(old.st_mode) ? realpath(path, arena_allocate(arena, 1, PATH_MAX)) : NULL;
    if (exists && (!S_ISREG(old.st_mode) || names_open_descriptor(path))) {
        output->is_pipe = S_ISFIFO(old.st_mode);
        output->descriptor = open(path, O_WRONLY | O_APPEND | O_NOCTTY | O_CLOEXEC | flags);
        return output->descriptor >= 0;
    }
    if (!output->target || (exists && access(path, W_OK) != 0))
        return false;
    output->temporary =
        arena_format(arena, "%s/.tshard-%d-%" PRIx64 ".tmp",
                     dirname(arena_string(arena, output->target)), gettid(), clock_nanoseconds());
    mode_t mode = exists ? old.st_mode & 0777 : 0666;
    output->descriptor = open(output->temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (output->descriptor >= 0 && exists)
        fchmod(output->descriptor, mode); /* whatever the umask is */
    return output->descriptor >= 0;
}

bool sync_if_possible(int descriptor)
{
    return fsync(descriptor) == 0 || errno == EINVAL;
}

bool output_sync_name(int descriptor, const char *path)
{
    char copy[PATH_MAX];
    snprintf(copy, sizeof copy, "%s", path);
    int folder = open(dirname(copy), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    /* A user may be allowed to write in a folder, and not to open it. */
    if (folder < 0)
        return syncfs(descriptor) == 0;
    bool synced = sync_if_possible(folder);
    close(folder);
    return synced;
}

bool output_close(struct output *output, bool complete)
{
    bool named = complete && sync_if_possible(output->descriptor) &&
                 (!output->temporary || rename(output->temporary, output->target) == 0);
    bool kept = named && (!output->target || output_sync_name(output->descriptor, output->target));
    int cause = errno;
    close(output->descriptor);
    if (!named && output->temporary)
        unlink(output->temporary);
    errno = cause;
    return kept;
}
