#include "agent/control/tasks.h"

#include <inttypes.h>
#include <stdlib.h>

#include "agent/base/errands.h"
#include "agent/checkpoint/inspect.h"
#include "agent/checkpoint/samples.h"
#include "agent/checkpoint/staging.h"
#include "agent/checkpoint/sync.h"
#include "agent/control/checkup.h"
#include "proto/base/log.h"
#include "proto/base/units.h"

struct tasks {
    struct agent *agent;
    struct mailbox *mailbox;
    struct stagings *stagings;
};

struct task {
    struct errand errand;
    struct tasks *tasks;
    struct order *order; /* NULL for the removal of dropped folders */
};

struct tasks *tasks_create(struct agent *agent, struct mailbox *mailbox)
{
    struct tasks *tasks = heap_allocate(1, sizeof *tasks);
    *tasks = (struct tasks){agent, mailbox, stagings_create(&agent->options.data_dirs)};
    return tasks;
}

void tasks_destroy(struct tasks *tasks)
{
    stagings_destroy(tasks->stagings);
    free(tasks);
}

static bool perform(struct task *task, Wire__Done *done, struct error *error)
{
    const struct agent *agent = task->tasks->agent;
    const struct data_dirs *dirs = &agent->options.data_dirs;
    const struct abort_signal *abandoned = &task->errand.abandoned;
    const Wire__Run *request = task->order->message->run;
    struct stagings *stagings = task->tasks->stagings;
    struct arena *arena = &task->order->arena;
    switch (request->task_case) {
    case WIRE__RUN__TASK_INSPECT:
        if (!request->inspect->no_headers)
            done->manifest = inspect_checkpoint(arena, dirs, abandoned, request->inspect, error);
        if (done->manifest || request->inspect->no_headers)
            take_samples(arena, agent, abandoned, request->inspect, done);
        else
            done->declined = wire_failure(arena, error);
        return true;
    case WIRE__RUN__TASK_STAGE:
        done->staged = staging_stage(stagings, arena, request->stage, abandoned, error);
        return done->staged != NULL;
    case WIRE__RUN__TASK_PROBE:
        if (!staging_probe(stagings, request->probe, abandoned, error))
            done->declined = wire_failure(arena, error);
        return true;
    case WIRE__RUN__TASK_SYNC:
        return sync_staged_files(dirs, request->sync, abandoned, error);
    case WIRE__RUN__TASK_PUBLISH:
        return staging_publish(stagings, request->publish, abandoned, error);
    case WIRE__RUN__TASK_CHECKUP:
        checkup_examine(arena, &agent->options, &agent->facts, done);
        return true;
    default:
        return fail(error, ERROR_PROTOCOL, "the run has no task that this agent knows");
    }
}

static void answer(const struct task *task, Wire__Done *done, const struct error *failure)
{
    if (failure)
        log_event(LOG_WARNING, "run %" PRIu64 " failed: %s", task->errand.run, failure->message);
    mailbox_report_task(task->tasks->mailbox, task->order, done, failure);
}

static void perform_run(struct errand *errand)
{
    struct task *task = (struct task *)errand;
    struct error error;
    Wire__Done done = WIRE__DONE__INIT;
    int64_t start = clock_nanoseconds();
    bool ok = perform(task, &done, &error) && done_fits(&done, &error);
    done.nanoseconds = clock_nanoseconds() - start;
    if (!errand->abandoned.raised)
        answer(task, &done, ok ? NULL : &error);
}

static void perform_removal(struct errand *errand)
{
    const struct task *task = (struct task *)errand;
    if (task->order)
        staging_discard(task->tasks->stagings, task->order->message->discard);
    else
        staging_remove_dropped(task->tasks->stagings);
}

static void destroy(struct errand *errand)
{
    struct task *task = (struct task *)errand;
    if (task->order)
        order_destroy(task->order);
    free(task);
}

static void start(struct tasks *tasks, struct order *order, struct errand errand)
{
    struct error error;
    struct task *task = heap_allocate(1, sizeof *task);
    *task = (struct task){errand, tasks, order};
    task->errand.destroy = destroy;
    task->errand.waiting_since = clock_milliseconds();
    if (errand_start(tasks->agent->errands, &task->errand, &error))
        return;
    /* A folder that cannot be removed now is left for a later save to sweep up. */
    if (errand.perform == perform_run) {
        Wire__Done done = WIRE__DONE__INIT;
        if (error.code == ERROR_TIMEOUT)
            done.declined = wire_failure(&order->arena, &error);
        answer(task, &done, done.declined ? NULL : &error);
    }
    destroy(&task->errand);
}

/* Whatever changes a checkpoint's path, or the folder staged for it, takes turns. */
void tasks_start(struct tasks *tasks, struct order *order)
{
    const Wire__ToAgent *message = order->message;
    if (message->body_case == WIRE__TO_AGENT__BODY_DISCARD) {
        start(tasks, order, (struct errand){0, message->discard->path, perform_removal});
        return;
    }
    const Wire__Run *run = message->run;
    const char *turn = run->task_case == WIRE__RUN__TASK_STAGE     ? run->stage->path
                       : run->task_case == WIRE__RUN__TASK_PUBLISH ? run->publish->path
                                                                   : NULL;
    const char *subject = run->task_case == WIRE__RUN__TASK_INSPECT ? run->inspect->path : NULL;
    start(tasks, order, (struct errand){run->id, turn, perform_run, .subject = subject});
}

void tasks_abandon_all(struct tasks *tasks)
{
    errands_abandon(tasks->agent->errands, NULL);
    staging_drop_all(tasks->stagings);
    start(tasks, NULL, (struct errand){.perform = perform_removal});
}
