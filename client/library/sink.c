#include "client/library/sink.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

#include "proto/base/integers.h"

enum {
    READER_POLL_MS = 20
};

static bool fail_to_wait(const struct sink *sink, struct error *error)
{
    return error->code == ERROR_PENDING &&
           fail(error, ERROR_TIMEOUT, "timed out waiting for a reader of %s", sink->path);
}

bool sink_open(struct sink *sink, struct sleeper *sleeper, struct arena *arena, const char *path,
               int64_t deadline, struct error *error)
{
    *sink = (struct sink){.sleeper = sleeper, .deadline = deadline, .path = path};
    while (!output_open(&sink->output, arena, path, O_NONBLOCK)) {
        if (errno != ENXIO || !sink->output.is_pipe)
            return fail_on_file(error, "write", path);
        /* A named pipe has no reader yet, and there is nothing to poll until it has. */
        int64_t pause = min64(deadline, call_deadline(READER_POLL_MS));
        if (!sleeper_poll(sleeper, NULL, 0, pause, error) &&
            (error->code != ERROR_PENDING || pause == deadline))
            return fail_to_wait(sink, error);
    }
    return true;
}

/* Unlike write(), this does not end the caller's process if the reader has left. */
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
        ssize_t written = sink->output.temporary
                              ? pwrite(sink->output.descriptor, rest, size - done, offset + done)
                              : write_without_signal(sink->output.descriptor, rest, size - done);
        done += max64(written, 0);
        if (written >= 0)
            continue;
        if (errno != EAGAIN && errno != EINTR)
            return fail_on_file(error, "write", sink->path);
        zmq_pollitem_t item = {.fd = sink->output.descriptor, .events = ZMQ_POLLOUT};
        if (!sleeper_poll(sink->sleeper, &item, 1, sink->deadline, error))
            return fail_to_wait(sink, error);
    }
    return true;
}

bool sink_close(struct sink *sink, bool complete, struct error *error)
{
    return output_close(&sink->output, complete) ||
           (complete && fail_on_file(error, "write", sink->path));
}
