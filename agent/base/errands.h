/* An errand is file work on a thread of its own. A call to a disk may never return and cannot be
 * interrupted, so no other thread of the agent makes one. An errand that is no longer wanted is
 * abandoned: it is asked to stop, and nobody waits for it. Any thread may make these calls. */
#ifndef AGENT_BASE_ERRANDS_H
#define AGENT_BASE_ERRANDS_H

#include "agent/backend.h"
#include "proto/wire/wire.h"

/* Its owner makes this the head of a larger struct, and sets the first five fields. */
struct errand {
    uint64_t run; /* the run that it serves, or 0 */
    /* If this is not NULL, the errand waits for the earlier ones with the same text to end. */
    const char *turn;
    void (*perform)(struct errand *errand);
    /* Frees the errand, on its own thread, after perform(). */
    void (*destroy)(struct errand *errand);
    const char *subject; /* the path that it only asks about, or NULL */

    struct abort_signal abandoned; /* it has no descriptor */
    /* When its present file call began, in milliseconds, or 0 while it makes none. */
    _Atomic int64_t waiting_since;
    struct errands *errands;
    struct errand *prev, *next;
};

struct errands *errands_create(void);
/* Every errand must have ended. */
void errands_destroy(struct errands *errands);

/* If this fails, the errand is still the caller's. It fails with ERROR_TIMEOUT if threads are
 * scarce and an abandoned errand is still stuck on the same subject. */
bool errand_start(struct errands *errands, struct errand *errand, struct error *error);
/* Restarts the wait of this thread's errand, if it has one, because a file call has returned or is
 * about to begin. */
void errand_note_progress(void);
/* Abandons the errands of these runs, or every errand if `runs` is NULL. */
void errands_abandon(struct errands *errands, const Wire__Ids *runs);
/* Adds the runs whose errands have waited for long to the heartbeat, in the arena. */
void errands_list_stalls(struct errands *errands, struct arena *arena, Wire__Heartbeat *heartbeat);
/* Waits for every errand to end. Returns false if one has not after this long. */
bool errands_await_end(struct errands *errands, int seconds);

#endif
