#include "client/sink.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/source.h"
#include "proto/units.h"

enum {
    READER_POLL_MS = 20
};

static bool fail_to_write(const struct sink *sink, struct error *error)
{
    file_error(error, "write", sink->path);
    return false;
}

static bool fail_to_wait(const struct sink *sink, struct error *error)
{
    return error->code == ERROR_PENDING &&
           fail(error, ERROR_TIMEOUT, "timed out waiting for a reader of %s", sink->path);
}

/* Such a path may lead to a regular file, which its opener would lose sight of in a rename. */
static bool names_open_descriptor(const char *path)
{
    return fnmatch("@(/dev/std@(out|err)|/dev/fd/*|/proc/*/fd/*)", path, FNM_EXTMATCH) == 0;
}

static bool open_in_place(struct sink *sink, bool is_pipe, struct error *error)
{
    int flags = O_WRONLY | O_APPEND | O_NONBLOCK | O_NOCTTY | O_CLOEXEC;
    while ((sink->descriptor = open(sink->path, flags)) < 0) {
        if (errno != ENXIO || !is_pipe)
            return fail_to_write(sink, error);
        /* A named pipe has no reader yet, and there is nothing to poll until it has. */
        int64_t pause = min64(sink->deadline, call_deadline(READER_POLL_MS));
        if (!client_poll(sink->client, NULL, 0, pause, error) &&
            (error->code != ERROR_PENDING || pause == sink->deadline))
            return fail_to_wait(sink, error);
    }
    return true;
}

bool sink_open(struct sink *sink, tshard_client *client, struct arena *arena, const char *path,
               int64_t deadline, struct error *error)
{
    *sink = (struct sink){.client = client, .deadline = deadline, .path = path, .target = path};
    struct stat old;
    bool exists = stat(path, &old) == 0;
    if (!exists && (errno != ENOENT || !*path))
        return fail_to_write(sink, error);
    if (exists && (!S_ISREG(old.st_mode) || names_open_descriptor(path)))
        return open_in_place(sink, S_ISFIFO(old.st_mode), error);
    if (exists) {
        sink->target = realpath(path, arena_allocate(arena, 1, PATH_MAX));
        if (!sink->target || access(path, W_OK) != 0)
            return fail_to_write(sink, error);
    }
    sink->temporary =
        arena_format(arena, "%s/.tshard-%d-%" PRIx64 ".tmp",
                     dirname(arena_string(arena, sink->target)), gettid(), clock_nanoseconds());
    mode_t mode = exists ? old.st_mode & 0777 : 0666;
    sink->descriptor = open(sink->temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (sink->descriptor < 0)
        return fail_to_write(sink, error);
    if (exists)
        fchmod(sink->descriptor, mode); /* whatever the umask is */
    return true;
}

/* write(), except that a reader that has left does not end the caller's process. */
static ssize_t write_without_signal(int descriptor, const void *data, size_t size)
{
    sigset_t pipe_signal, before;
    sigemptyset(&pipe_signal);
    sigaddset(&pipe_signal, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &pipe_signal, &before);
    ssize_t written = write(descriptor, data, size);
    int cause = errno;
    if (written != (ssize_t)size && !sigismember(&before, SIGPIPE))
        sigtimedwait(&pipe_signal, NULL, &(struct timespec){0});
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    errno = cause;
    return written;
}

bool sink_write(struct sink *sink, const void *data, int64_t size, int64_t offset,
                struct error *error)
{
    for (int64_t done = 0; done < size;) {
        const char *rest = (const char *)data + done;
        ssize_t written = sink->temporary
                              ? pwrite(sink->descriptor, rest, size - done, offset + done)
                              : write_without_signal(sink->descriptor, rest, size - done);
        done += max64(written, 0);
        if (written >= 0)
            continue;
        if (errno != EAGAIN && errno != EINTR)
            return fail_to_write(sink, error);
        zmq_pollitem_t item = {.fd = sink->descriptor, .events = ZMQ_POLLOUT};
        if (!client_poll(sink->client, &item, 1, sink->deadline, error))
            return fail_to_wait(sink, error);
    }
    return true;
}

bool sink_close(struct sink *sink, bool complete, struct error *error)
{
    if (close(sink->descriptor) != 0 && complete)
        complete = fail_to_write(sink, error);
    if (!sink->temporary)
        return complete;
    if (complete && rename(sink->temporary, sink->target) != 0)
        complete = fail_to_write(sink, error);
    if (!complete)
        unlink(sink->temporary);
    return complete;
}
