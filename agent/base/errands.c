#include "agent/base/errands.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#include "proto/base/limits.h"
#include "proto/base/units.h"

enum {
    STALL_MILLISECONDS = 1000,
    /* Up to this many threads, a path that has hung is tried again, as it may have been mounted
     * anew. The remaining threads are kept for the disks that answer. */
    MAX_THREADS_FOR_RETRIES = MAX_ERRANDS / 4,
};

struct errands {
    pthread_mutex_t lock; /* guards the fields below */
    pthread_cond_t changed;
    struct errand *list; /* oldest first */
    int thread_count; /* an errand leaves the list before it is destroyed, and this count after */
};

static _Thread_local struct errand *current;

struct errands *errands_create(void)
{
    struct errands *errands = heap_allocate(1, sizeof *errands);
    *errands = (struct errands){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};
    return errands;
}

void errands_destroy(struct errands *errands)
{
    free(errands);
}

static bool has_turn(const struct errand *errand)
{
    for (const struct errand *earlier = errand->errands->list; errand->turn && earlier != errand;
         earlier = earlier->next)
        if (earlier->turn && strcmp(earlier->turn, errand->turn) == 0)
            return false;
    return true;
}

static void *serve(void *argument)
{
    struct errand *errand = argument;
    struct errands *errands = errand->errands;
    pthread_mutex_lock(&errands->lock);
    while (!has_turn(errand))
        pthread_cond_wait(&errands->changed, &errands->lock);
    pthread_mutex_unlock(&errands->lock);

    current = errand;
    errand->perform(errand);
    current = NULL;
    pthread_mutex_lock(&errands->lock);
    DL_DELETE(errands->list, errand);
    pthread_mutex_unlock(&errands->lock);

    errand->destroy(errand);
    pthread_mutex_lock(&errands->lock);
    errands->thread_count--;
    pthread_cond_broadcast(&errands->changed);
    pthread_mutex_unlock(&errands->lock);
    return NULL;
}

/* How long its file call has waited, or 0 if that is too short to count. */
static int64_t stall_of(const struct errand *errand, int64_t now)
{
    int64_t since = errand->waiting_since;
    return since && now - since >= STALL_MILLISECONDS ? now - since : 0;
}

static bool is_stuck_on(const struct errands *errands, const char *subject)
{
    int64_t now = clock_milliseconds();
    for (const struct errand *errand = errands->list; subject && errand; errand = errand->next)
        if (errand->abandoned.raised && errand->subject && stall_of(errand, now) &&
            strcmp(errand->subject, subject) == 0)
            return true;
    return false;
}

static bool start_thread(struct errands *errands, struct errand *errand, struct error *error)
{
    if (errands->thread_count >= MAX_THREADS_FOR_RETRIES && is_stuck_on(errands, errand->subject))
        return fail(error, ERROR_TIMEOUT, "%s: its disk does not answer", errand->subject);
    if (errands->thread_count == MAX_ERRANDS)
        return fail(error, ERROR_BUSY, "%d loads and saves are waiting for a disk already",
                    MAX_ERRANDS);
    pthread_t thread;
    int status = pthread_create(&thread, NULL, serve, errand);
    if (status != 0)
        return fail(error, ERROR_SYSTEM, "cannot start a thread: %s", strerror(status));
    pthread_detach(thread);
    DL_APPEND(errands->list, errand);
    errands->thread_count++;
    return true;
}

bool errand_start(struct errands *errands, struct errand *errand, struct error *error)
{
    errand->errands = errands;
    errand->abandoned.descriptor = -1;
    pthread_mutex_lock(&errands->lock);
    bool started = start_thread(errands, errand, error);
    pthread_mutex_unlock(&errands->lock);
    return started;
}

void errand_note_progress(void)
{
    if (current)
        current->waiting_since = clock_milliseconds();
}

void errands_abandon(struct errands *errands, const Wire__Ids *runs)
{
    pthread_mutex_lock(&errands->lock);
    for (struct errand *errand = errands->list; errand; errand = errand->next) {
        bool named = !runs;
        for (size_t i = 0; !named && i < runs->n_ids; i++)
            named = errand->run == runs->ids[i];
        if (named)
            errand->abandoned.raised = true;
    }
    pthread_mutex_unlock(&errands->lock);
}

void errands_list_stalls(struct errands *errands, struct arena *arena, Wire__Heartbeat *heartbeat)
{
    int64_t now = clock_milliseconds();
    pthread_mutex_lock(&errands->lock);
    for (const struct errand *errand = errands->list; errand; errand = errand->next) {
        int64_t waited = stall_of(errand, now);
        if (!errand->run || !waited)
            continue;
        Wire__Stall *stall = WIRE_NEW(arena, wire__stall);
        stall->run = errand->run;
        stall->milliseconds = waited;
        *ARENA_APPEND(arena, heartbeat->stalls, heartbeat->n_stalls) = stall;
    }
    pthread_mutex_unlock(&errands->lock);
}

bool errands_await_end(struct errands *errands, int seconds)
{
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += seconds;
    pthread_mutex_lock(&errands->lock);
    for (int status = 0; errands->thread_count > 0 && status == 0;)
        status = pthread_cond_timedwait(&errands->changed, &errands->lock, &deadline);
    bool ended = errands->thread_count == 0;
    pthread_mutex_unlock(&errands->lock);
    return ended;
}
