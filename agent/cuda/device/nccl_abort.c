#include "agent/cuda/device/nccl_abort.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "agent/cuda/device/library_errors.h"
#include "proto/base/arena.h"
#include "proto/base/log.h"

enum {
    /* NCCL's proxy thread looks at the flag twice a second. Waiting this long for a healthy abort
     * lets the next job have its memory. */
    PATIENCE_SECONDS = 3
};

/* An abort under way. nccl_abort() frees it, unless it lingers, in which case its own thread
 * does. */
struct abort {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    bool flagged, finished, lingering;
    int device_index;
    size_t count;
    ncclComm_t handles[];
};

static atomic_int lingering_communicators;

static bool is_in_progress(ncclComm_t handle)
{
    ncclResult_t state = ncclSuccess;
    return ncclCommGetAsyncError(handle, &state) == ncclSuccess && state == ncclInProgress;
}

/* Aborting a communicator that is in progress joins its thread at once. The others' kernels may be
 * holding that thread up, so that communicator goes last. */
static bool raise_flags(const struct abort *abort, struct error *error)
{
    bool ok = true;
    ncclComm_t last = NULL;
    for (size_t i = 0; i < abort->count; i++) {
        if (!last && is_in_progress(abort->handles[i]))
            last = abort->handles[i];
        else
            ok = CALL_NCCL(error, ncclCommAbort, abort->handles[i]) && ok;
    }
    return (!last || CALL_NCCL(error, ncclCommAbort, last)) && ok;
}

/* Sets one of the abort's flags, and says whether it has been left to linger. */
static bool announce(struct abort *abort, bool *flag)
{
    pthread_mutex_lock(&abort->lock);
    *flag = true;
    bool lingering = abort->lingering;
    pthread_cond_signal(&abort->changed);
    pthread_mutex_unlock(&abort->lock);
    return lingering;
}

/* If communicators were aborted one by one, an abort could wait for ever on a kernel of the next.
 * In an NCCL group each call is only the first half, and the group's end is all the second
 * halves. */
static void *run_abort(void *argument)
{
    struct abort *abort = argument;
    struct error error;
    ncclGroupStart();
    bool ok = raise_flags(abort, &error);
    announce(abort, &abort->flagged);
    /* A new thread starts on GPU 0, and NCCL would otherwise make a context there. */
    ok = CALL_CUDA(&error, cudaSetDevice, abort->device_index) && ok;
    if (!check_nccl(ncclGroupEnd(), "ncclCommAbort", &error) || !ok)
        log_event(LOG_WARNING, "%s", error.message);
    if (announce(abort, &abort->finished)) {
        lingering_communicators -= (int)abort->count;
        log_event(LOG_INFO, "NCCL has now freed the communicators that it was keeping");
        free(abort);
    }
    return NULL;
}

/* Waits for the abort to finish. Returns false if it is left to linger, and the caller then no
 * longer owns it. */
static bool await_abort(struct abort *abort)
{
    pthread_mutex_lock(&abort->lock);
    while (!abort->flagged)
        pthread_cond_wait(&abort->changed, &abort->lock);
    struct timespec deadline;
    clock_gettime(CLOCK_MONOTONIC, &deadline);
    deadline.tv_sec += PATIENCE_SECONDS;
    while (!abort->finished &&
           pthread_cond_clockwait(&abort->changed, &abort->lock, CLOCK_MONOTONIC, &deadline) == 0)
        continue;
    bool finished = abort->finished;
    abort->lingering = !finished;
    lingering_communicators += finished ? 0 : (int)abort->count;
    pthread_mutex_unlock(&abort->lock);
    return finished;
}

void nccl_abort(int device_index, const ncclComm_t *handles, size_t count)
{
    if (count == 0)
        return;
    struct abort *abort = heap_allocate(1, sizeof *abort + count * sizeof(ncclComm_t));
    *abort = (struct abort){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER,
                            .device_index = device_index, .count = count};
    memcpy(abort->handles, handles, count * sizeof(ncclComm_t));
    pthread_t thread;
    if (pthread_create(&thread, NULL, run_abort, abort) != 0) {
        /* An abort that might wait is better than none. */
        run_abort(abort);
    } else if (await_abort(abort)) {
        pthread_join(thread, NULL);
    } else {
        pthread_detach(thread);
        log_event(LOG_WARNING,
                  "NCCL is keeping the memory of %zu aborted communicator%s, probably until a "
                  "frozen agent on this node resumes or ends; this rank works on without it",
                  count, count == 1 ? "" : "s");
        return;
    }
    free(abort); // NOLINT(clang-analyzer-unix.Malloc): run_abort() frees only one that lingers
}

int nccl_abort_count_lingering(void)
{
    return lingering_communicators;
}
