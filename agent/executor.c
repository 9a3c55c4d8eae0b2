/* When a run fails here, its peers may still be finishing the last collective of the run before.
 * Tearing down at once would fail that run too. So the executor reports the failure and halts,
 * keeping its communicators and the run's buffers until the daemon's Abort. */
#include "agent/executor.h"

#include <inttypes.h>
#include <malloc.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "agent/checkpoint/inspect.h"
#include "agent/checkpoint/staging.h"
#include "agent/checkup.h"
#include "agent/memory.h"
#include "agent/plans.h"
#include "agent/run.h"
#include "proto/log.h"
#include "proto/units.h"

enum {
    IDLE_MILLISECONDS = 1000,
    ENVELOPE_BYTES = 64,
};

struct executor {
    struct agent *agent;
    struct mailbox *mailbox;
    pthread_t thread;
    struct communicators communicators;
    struct stagings *stagings;
    struct plans plans;
    struct error connect_failure; /* for the next run */
    bool halted;
    struct run *failed_run;
    bool spoiled;
    uint64_t censuses;
};

static void report(struct executor *executor, const struct order *order, Wire__ToDaemon *message)
{
    message->version = WIRE_VERSION;
    message->epoch = order->message->epoch;
    message->incarnation = order->message->incarnation;
    mailbox_report(executor->mailbox, message,
                   executor->spoiled || message->body_case == WIRE__TO_DAEMON__BODY_CENSUS);
}

static void note_failure(struct executor *executor, const char *work, uint64_t id,
                         const struct error *error)
{
    executor->spoiled |= error->code == ERROR_FATAL;
    int priority = executor->agent->abort.raised ? LOG_DEBUG : LOG_WARNING;
    log_event(executor->spoiled ? LOG_ERR : priority, "%s %" PRIu64 " failed: %s", work, id,
              error->message);
}

static bool execute_plan(struct executor *executor, const Wire__Run *request, struct arena *arena,
                         Wire__Done *done, struct error *error)
{
    const Wire__Plan *plan = plans_get(&executor->plans, request, arena, error);
    if (!plan)
        return false;
    struct run *run = run_create(executor->agent, &executor->communicators, request, arena, done);
    if (!run_execute(run, plan, error)) {
        executor->failed_run = run;
        return false;
    }
    run_destroy(run);
    return true;
}

static bool perform(struct executor *executor, const Wire__Run *request, struct arena *arena,
                    Wire__Done *done, struct error *error)
{
    const struct agent *agent = executor->agent;
    const struct data_dirs *dirs = &agent->options.data_dirs;
    if (executor->connect_failure.code) {
        *error = executor->connect_failure;
        return false;
    }
    switch (request->task_case) {
    case WIRE__RUN__TASK_PLAN:
        return execute_plan(executor, request, arena, done, error);
    case WIRE__RUN__TASK_INSPECT:
        done->manifest = inspect_checkpoint(arena, dirs, &agent->abort, request->inspect, error);
        if (!done->manifest)
            done->declined = wire_failure(arena, error);
        return true;
    case WIRE__RUN__TASK_STAGE:
        return staging_stage(executor->stagings, request->stage, error);
    case WIRE__RUN__TASK_PROBE:
        if (!staging_probe(executor->stagings, request->probe, error))
            done->declined = wire_failure(arena, error);
        return true;
    case WIRE__RUN__TASK_PUBLISH:
        return staging_publish(executor->stagings, request->publish, error);
    case WIRE__RUN__TASK_CHECKUP:
        checkup_examine(arena, &agent->options, &agent->facts, done);
        return true;
    default:
        return fail(error, ERROR_PROTOCOL, "the run has no task that this agent knows");
    }
}

static void on_run(struct executor *executor, struct order *order)
{
    const Wire__Run *request = order->message->run;
    struct agent *agent = executor->agent;
    if (executor->halted)
        return;
    struct error error;
    Wire__Done done = WIRE__DONE__INIT;
    agent->step = 0;
    agent->run = request->id;
    int64_t start = clock_nanoseconds();
    bool ok = perform(executor, request, &order->arena, &done, &error);
    if (ok && wire__done__get_packed_size(&done) > MAX_MESSAGE_BYTES - ENVELOPE_BYTES)
        ok = fail(&error, ERROR_INVALID, "the answer is too long for one message");
    if (!ok) {
        note_failure(executor, "run", request->id, &error);
        executor->halted = true;
        wire__done__init(&done);
        done.failure = wire_failure(&order->arena, &error);
        done.step = agent->step;
    }
    done.run = request->id;
    done.nanoseconds = clock_nanoseconds() - start;
    agent->run = 0;
    Wire__ToDaemon message = WIRE__TO_DAEMON__INIT;
    message.body_case = WIRE__TO_DAEMON__BODY_DONE;
    message.done = &done;
    report(executor, order, &message);
}

static void on_free(struct executor *executor, struct order *order)
{
    const Wire__Ids *ids = order->message->free;
    for (size_t i = 0; i < ids->n_ids; i++)
        memory_free(executor->agent->memory, ids->ids[i]);
}

static void on_open(struct executor *executor, struct order *order)
{
    if (executor->halted)
        return;
    struct error error;
    struct card card = {0};
    Wire__Card body = WIRE__CARD__INIT;
    body.communicator = order->message->open->communicator;
    if (communicators_open(&executor->communicators, order->message->open, &card, &error)) {
        body.card = (ProtobufCBinaryData){card.size, card.data};
    } else {
        note_failure(executor, "opening communicator", body.communicator, &error);
        body.failure = wire_failure(&order->arena, &error);
    }
    Wire__ToDaemon message = WIRE__TO_DAEMON__INIT;
    message.body_case = WIRE__TO_DAEMON__BODY_CARD;
    message.card = &body;
    report(executor, order, &message);
}

/* Until the next abort, after which the back end may be asked to work again. */
static bool has_failed(const struct executor *executor)
{
    return executor->halted || executor->connect_failure.code;
}

static void on_connect(struct executor *executor, struct order *order)
{
    struct error error;
    if (!has_failed(executor) &&
        !communicators_connect(&executor->communicators, order->message->connect, &error))
        executor->connect_failure = error;
}

static void on_close(struct executor *executor, struct order *order)
{
    /* Failed work may be stuck on another communicator, and then all must go in one call. */
    if (!has_failed(executor))
        communicators_close(&executor->communicators, order->message->close);
}

static void on_discard(struct executor *executor, struct order *order)
{
    staging_discard(executor->stagings, order->message->discard);
}

static void recover(struct executor *executor)
{
    const struct agent *agent = executor->agent;
    struct error error;
    communicators_close(&executor->communicators, NULL);
    if (!agent->backend->recover(agent->device, &error)) {
        log_event(LOG_ERR, "the device did not recover: %s", error.message);
        executor->spoiled = true;
        return;
    }
    if (executor->failed_run)
        run_destroy(executor->failed_run);
    executor->failed_run = NULL;
    executor->halted = false;
    executor->connect_failure.code = ERROR_NONE;
}

static void count_values(struct executor *executor, struct order *order, Wire__Census *census,
                         const uint64_t *ids, size_t count, bool are_doubted)
{
    for (size_t i = 0; i < count; i++) {
        struct value *value = value_acquire(executor->agent->memory, ids[i]);
        if (!value)
            *ARENA_APPEND(&order->arena, census->missing, census->n_missing) = ids[i];
        else if (are_doubted)
            *ARENA_APPEND(&order->arena, census->held, census->n_held) = ids[i];
        if (value)
            value_release(value);
    }
}

/* For an Abort or a Welcome. */
static void on_abort(struct executor *executor, struct order *order)
{
    const Wire__ToAgent *asked = order->message;
    recover(executor);
    plans_clear(&executor->plans);
    mailbox_finish_abort(executor->mailbox);
    Wire__Census census = WIRE__CENSUS__INIT;
    census.number = ++executor->censuses;
    if (asked->body_case == WIRE__TO_AGENT__BODY_WELCOME) {
        const Wire__Welcome *welcome = asked->welcome;
        count_values(executor, order, &census, welcome->values, welcome->n_values, false);
        count_values(executor, order, &census, welcome->doubted, welcome->n_doubted, true);
    } else {
        count_values(executor, order, &census, asked->abort->ids, asked->abort->n_ids, true);
    }
    Wire__ToDaemon message = WIRE__TO_DAEMON__INIT;
    message.body_case = WIRE__TO_DAEMON__BODY_CENSUS;
    message.census = &census;
    if (census.n_held + census.n_missing > 0)
        report(executor, order, &message);
}

static void on_welcome(struct executor *executor, struct order *order)
{
    const Wire__Welcome *welcome = order->message->welcome;
    on_abort(executor, order);
    memory_free_all_but(executor->agent->memory, welcome->values, welcome->n_values);
    staging_discard_all(executor->stagings);
}

static void (*const handlers[])(struct executor *, struct order *) = {
    [WIRE__TO_AGENT__BODY_WELCOME] = on_welcome, [WIRE__TO_AGENT__BODY_ABORT] = on_abort,
    [WIRE__TO_AGENT__BODY_RUN] = on_run,         [WIRE__TO_AGENT__BODY_FREE] = on_free,
    [WIRE__TO_AGENT__BODY_OPEN] = on_open,       [WIRE__TO_AGENT__BODY_CONNECT] = on_connect,
    [WIRE__TO_AGENT__BODY_CLOSE] = on_close,     [WIRE__TO_AGENT__BODY_DISCARD] = on_discard,
};

static void *serve(void *argument)
{
    struct executor *executor = argument;
    struct agent *agent = executor->agent;
    struct order *order;
    bool untrimmed = false;
    while (!executor->spoiled &&
           mailbox_take(executor->mailbox, untrimmed ? IDLE_MILLISECONDS : -1, &order)) {
        if (order) {
            size_t kind = order->message->body_case;
            if (kind < COUNT_OF(handlers) && handlers[kind])
                handlers[kind](executor, order);
            order_destroy(order);
        } else {
            agent->backend->trim(agent->device);
            malloc_trim(0);
        }
        untrimmed = order && !has_failed(executor);
    }
    stagings_destroy(executor->stagings);
    plans_clear(&executor->plans);
    if (!executor->spoiled)
        recover(executor);
    if (executor->spoiled) {
        if (executor->failed_run)
            run_abandon(executor->failed_run);
        agent->spoiled = true;
        mailbox_ring(executor->mailbox);
    }
    return NULL;
}

struct executor *executor_start(struct agent *agent, struct mailbox *mailbox, struct error *error)
{
    struct executor *executor = heap_allocate(1, sizeof *executor);
    executor->agent = agent;
    executor->mailbox = mailbox;
    executor->communicators.agent = agent;
    executor->stagings = stagings_create(&agent->options.data_dirs, &agent->abort);
    int status = pthread_create(&executor->thread, NULL, serve, executor);
    if (status == 0)
        return executor;
    error_set(error, ERROR_SYSTEM, "cannot start a thread: %s", strerror(status));
    stagings_destroy(executor->stagings);
    free(executor);
    return NULL;
}

bool executor_stop(struct executor *executor, int seconds)
{
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += seconds;
    mailbox_close(executor->mailbox);
    if (pthread_timedjoin_np(executor->thread, NULL, &deadline) != 0)
        return false;
    free(executor);
    return true;
}
