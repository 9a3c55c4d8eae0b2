#include "agent/control/control.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "agent/base/errands.h"
#include "agent/control/tasks.h"
#include "agent/control/uplink.h"
#include "agent/data/memory.h"
#include "proto/base/entropy.h"
#include "proto/base/log.h"
#include "proto/base/units.h"
#include "proto/process/watchdog.h"
#include "proto/wire/guard.h"
#include "proto/wire/parcel.h"

enum {
    BEAT_MILLISECONDS = 500,
    /* Patience is counted in beats, so that time spent frozen does not use it up. */
    ABORT_BEATS = MAX_ABORT_SECONDS * 1000 / BEAT_MILLISECONDS,
    RETRY_BEATS = 10000 / BEAT_MILLISECONDS,
    SILENT_BEATS = 3000 / BEAT_MILLISECONDS,
    /* This limit keeps a flood of orders from holding up a heartbeat. */
    MAX_FRAMES_AT_ONCE = 64,
};

enum source {
    SOURCE_SOCKET,
    SOURCE_MONITOR,
    SOURCE_BELL,
    SOURCE_TIMER,
    SOURCE_SIGNALS,
    SOURCE_COUNT
};

struct control {
    struct agent *agent;
    struct mailbox *mailbox;
    const char *data_endpoint;
    int sources; /* an epoll set */
    /* The lock guards the fields below. The control thread gives it up only to sleep. */
    pthread_mutex_t lock;
    struct uplink uplink;
    struct tasks *tasks;
    uint64_t incarnation, epoch, cluster;
    Wire__Standing standing;
    bool welcomed;
    bool greeting_due; /* a Register or a Heartbeat; never more than one waits */
    int silent_beats;  /* since the daemon was last within reach */
    bool rejected;
    int rejected_beats;
    uint64_t open_abort;
    int abort_beats;
    bool ended;
    enum control_end end;
};

static void end_with(struct control *control, enum control_end end)
{
    control->ended = true;
    control->end = end;
}

static bool send_message(struct control *control, Wire__ToDaemon *message)
{
    message->version = WIRE_VERSION;
    message->epoch = control->epoch;
    message->incarnation = control->incarnation;
    return wire_send(control->uplink.socket, &message->base, ZMQ_DONTWAIT) >= 0;
}

static bool send_registration(struct control *control)
{
    const struct agent *agent = control->agent;
    Wire__Register body = WIRE__REGISTER__INIT;
    body.name = (char *)agent->options.name;
    body.node = (char *)agent->options.node;
    body.device = (char *)agent->options.device;
    body.pid = getpid();
    body.memory_limit = agent->options.memory;
    body.data_endpoint = (char *)control->data_endpoint;
    if (agent->guard)
        body.data_key = (ProtobufCBinaryData){KEY_BYTES, (uint8_t *)guard_public_key(agent->guard)};
    body.communicator_bytes = agent->facts.communicator_bytes;
    body.spare = agent->options.spare;
    body.cluster = control->cluster;
    body.standing = &control->standing;
    body.values = mailbox_lasting_values(control->mailbox, agent->memory, &body.n_values);
    bool sent = send_message(control, WIRE_TO_DAEMON(REGISTRATION, .registration = &body));
    free(body.values);
    return sent;
}

static bool send_heartbeat(struct control *control)
{
    Wire__Heartbeat body = WIRE__HEARTBEAT__INIT;
    body.run = control->agent->run;
    body.step = control->agent->progress.step;
    body.revision = control->standing.revision;
    body.memory_used = memory_used(control->agent->memory);
    if (control->agent->backend->communicators_lingering)
        body.lingering_communicators = (uint32_t)control->agent->backend->communicators_lingering();
    struct arena arena = {0};
    errands_list_stalls(control->agent->errands, &arena, &body);
    bool sent = send_message(control, WIRE_TO_DAEMON(HEARTBEAT, .heartbeat = &body));
    arena_free(&arena);
    return sent;
}

/* Returns false if something is left for when the socket has room. */
static bool send_what_waits(struct control *control)
{
    if (control->greeting_due) {
        if (!(control->welcomed ? send_heartbeat(control) : send_registration(control)))
            return false;
        control->greeting_due = false;
        control->silent_beats = 0;
    }
    return !control->welcomed || mailbox_send_reports(control->mailbox, control->uplink.socket);
}

/* Copies the fields one by one, since the message may carry unknown ones in the order's arena. */
static void take_standing(struct control *control, const Wire__Standing *standing)
{
    if (!standing)
        return;
    control->standing.epoch = standing->epoch;
    control->standing.revision = standing->revision;
    control->standing.seat = standing->seat;
}

static void on_welcome(struct control *control, struct order *order)
{
    log_event(LOG_INFO, "%s is rank %u of %s", control->agent->options.name,
              order->message->welcome->rank, control->agent->options.daemon);
    control->epoch = order->message->epoch;
    control->cluster = order->message->welcome->cluster;
    take_standing(control, order->message->welcome->standing);
    control->welcomed = true;
    control->rejected = false;
    control->rejected_beats = 0;
    tasks_abandon_all(control->tasks);
    mailbox_abort(control->mailbox, order);
    mailbox_drop_reports(control->mailbox);
}

/* An agent that the daemon refuses would not hear of a revoked client. */
static void allow_no_client(struct control *control)
{
    guard_allow(control->agent->guard, (ProtobufCBinaryData){0});
}

static void on_rejected(struct control *control, const Wire__Rejected *rejected)
{
    allow_no_client(control);
    struct error error;
    wire_read_failure(rejected->failure, &error);
    if (rejected->wait)
        control->rejected_beats = 0;
    if (!(rejected->retry || rejected->wait) || control->rejected_beats >= RETRY_BEATS) {
        log_event(LOG_ERR, "the daemon refused this agent: %s", error.message);
        end_with(control, error.code == ERROR_INVALID ? CONTROL_MISCONFIGURED : CONTROL_REJECTED);
    } else if (!control->rejected) {
        log_event(LOG_WARNING, "%s; trying again", error.message);
    }
    control->rejected = true;
    control->welcomed = false;
}

static void on_rejoin(struct control *control)
{
    if (!control->welcomed)
        return;
    log_event(LOG_INFO, "the daemon has restarted or lost contact; registering again");
    control->welcomed = false;
    control->greeting_due = true;
}

static bool is_task(const Wire__ToAgent *message)
{
    return message->body_case == WIRE__TO_AGENT__BODY_DISCARD ||
           (message->body_case == WIRE__TO_AGENT__BODY_RUN && run_has_task(message->run));
}

/* Returns true if the order went to the mailbox, or became a task. */
static bool dispatch(struct control *control, struct order *order)
{
    const Wire__ToAgent *message = order->message;
    if (message->incarnation != control->incarnation)
        return false;
    /* A daemon of another version can still reject this agent, or ask it to register again. */
    if (message->body_case == WIRE__TO_AGENT__BODY_REJECTED) {
        on_rejected(control, message->rejected);
        return false;
    }
    if (message->body_case == WIRE__TO_AGENT__BODY_REJOIN) {
        on_rejoin(control);
        return false;
    }
    if (message->version != WIRE_VERSION || message->body_case == WIRE__TO_AGENT__BODY_PING)
        return false;
    if (message->body_case == WIRE__TO_AGENT__BODY_CLIENTS) {
        guard_allow(control->agent->guard, message->clients);
        return false;
    }
    if (message->body_case == WIRE__TO_AGENT__BODY_STANDING) {
        if (message->epoch == control->epoch)
            take_standing(control, message->standing);
        control->greeting_due = true;
        return false;
    }
    if (message->body_case == WIRE__TO_AGENT__BODY_WELCOME) {
        on_welcome(control, order);
        return true;
    }
    if (!control->welcomed || message->epoch != control->epoch)
        return false;
    if (message->body_case == WIRE__TO_AGENT__BODY_ABANDON) {
        errands_abandon(control->agent->errands, message->abandon);
        return false;
    }
    if (is_task(message))
        tasks_start(control->tasks, order);
    else if (message->body_case == WIRE__TO_AGENT__BODY_ABORT)
        mailbox_abort(control->mailbox, order);
    else
        mailbox_post(control->mailbox, order);
    return true;
}

static bool receive_orders(struct control *control)
{
    zmq_msg_t frame;
    zmq_msg_init(&frame);
    bool received = zmq_msg_recv(&frame, control->uplink.socket, ZMQ_DONTWAIT) >= 0;
    ProtobufCBinaryData message;
    for (size_t position = 0;
         received && !control->ended &&
         parcel_next(zmq_msg_data(&frame), zmq_msg_size(&frame), &position, &message);) {
        struct order *order = order_unpack(message.data, message.len);
        if (!order)
            log_event(LOG_WARNING, "ignoring a malformed message from the daemon");
        else if (!dispatch(control, order))
            order_destroy(order);
    }
    zmq_msg_close(&frame);
    return received;
}

/* Leaves the socket's descriptor armed, or else rings for the control thread to go on. */
static void exchange(struct control *control)
{
    for (int i = 0; i < MAX_FRAMES_AT_ONCE && !control->ended; i++) {
        bool sent = send_what_waits(control);
        if (!receive_orders(control) && (sent || !wire_events(control->uplink.socket)))
            return;
    }
    mailbox_ring(control->mailbox);
}

void control_exchange(struct control *control)
{
    pthread_mutex_lock(&control->lock);
    exchange(control);
    pthread_mutex_unlock(&control->lock);
}

static void beat(struct control *control)
{
    watchdog_feed();
    control->greeting_due = true;
    control->rejected_beats += control->rejected;
    if (!uplink_tend(&control->uplink))
        allow_no_client(control);
    else if (++control->silent_beats == SILENT_BEATS)
        log_event(LOG_WARNING, "the daemon at %s cannot be reached; still trying",
                  control->agent->options.daemon);
    uint64_t open_abort = mailbox_open_abort(control->mailbox);
    bool same = open_abort && open_abort == control->open_abort;
    control->abort_beats = same ? control->abort_beats + 1 : 0;
    control->open_abort = open_abort;
    if (control->abort_beats >= ABORT_BEATS) {
        log_event(LOG_ERR, "an abort has not finished in %d s; exiting", MAX_ABORT_SECONDS);
        end_with(control, CONTROL_BROKEN);
    }
}

static void sleep_on_sources(struct control *control, int64_t milliseconds)
{
    struct epoll_event events[SOURCE_COUNT];
    pthread_mutex_unlock(&control->lock);
    int count = epoll_wait(control->sources, events, SOURCE_COUNT, (int)milliseconds);
    pthread_mutex_lock(&control->lock);
    for (int i = 0; i < count; i++) {
        if (events[i].data.u32 == SOURCE_MONITOR && uplink_notice(&control->uplink))
            control->greeting_due = true;
        if (events[i].data.u32 == SOURCE_SIGNALS) {
            log_event(LOG_INFO, "stopping");
            end_with(control, CONTROL_SIGNALLED);
        }
    }
}

enum control_end control_serve(struct control *control)
{
    pthread_mutex_lock(&control->lock);
    for (int64_t next_beat = 0; !control->ended;) {
        int64_t now = clock_milliseconds();
        if (now >= next_beat) {
            next_beat = now + BEAT_MILLISECONDS;
            beat(control);
        }
        exchange(control);
        sleep_on_sources(control, next_beat - now);
        if (control->agent->spoiled) {
            log_event(LOG_ERR, "%s is unusable; exiting", control->agent->options.device);
            end_with(control, CONTROL_BROKEN);
        }
    }
    if (control->welcomed)
        mailbox_send_reports(control->mailbox, control->uplink.socket);
    /* The agent says goodbye even if it has had no Welcome, since one may be on its way. */
    if (control->end != CONTROL_REJECTED && control->end != CONTROL_MISCONFIGURED)
        send_message(control, WIRE_TO_DAEMON(GOODBYE, .goodbye = WIRE_EMPTY));
    uplink_close(&control->uplink);
    tasks_abandon_all(control->tasks);
    pthread_mutex_unlock(&control->lock);
    return control->end;
}

static bool watch_sources(struct control *control, int signals, struct error *error)
{
    const struct {
        int descriptor;
        uint32_t events;
    } sources[SOURCE_COUNT] = {
        [SOURCE_SOCKET] = {wire_descriptor(control->uplink.socket), EPOLLIN | EPOLLEXCLUSIVE},
        [SOURCE_MONITOR] = {wire_descriptor(control->uplink.monitor), EPOLLIN},
        [SOURCE_BELL] = {mailbox_bell(control->mailbox), EPOLLIN | EPOLLET},
        [SOURCE_TIMER] = {mailbox_timer(control->mailbox), EPOLLIN | EPOLLET},
        [SOURCE_SIGNALS] = {signals, EPOLLIN},
    };
    if (!mailbox_watch(control->mailbox, sources[SOURCE_SOCKET].descriptor, error))
        return false;
    for (uint32_t i = 0; i < SOURCE_COUNT; i++) {
        struct epoll_event event = {sources[i].events, {.u32 = i}};
        if (epoll_ctl(control->sources, EPOLL_CTL_ADD, sources[i].descriptor, &event) != 0)
            return fail(error, ERROR_SYSTEM, "cannot watch a socket: %s", strerror(errno));
    }
    return true;
}

struct control *control_create(struct agent *agent, struct mailbox *mailbox,
                               const char *data_endpoint, int signals, struct error *error)
{
    struct control *control = heap_allocate(1, sizeof *control);
    *control = (struct control){agent, mailbox, data_endpoint, epoll_create1(EPOLL_CLOEXEC),
                                PTHREAD_MUTEX_INITIALIZER};
    wire__standing__init(&control->standing);
    agent->errands = errands_create();
    control->tasks = tasks_create(agent, mailbox);
    if (uplink_open(&control->uplink, &agent->options, error) &&
        watch_sources(control, signals, error) &&
        entropy_fill(&control->incarnation, sizeof control->incarnation, error))
        return control;
    control_destroy(control);
    return NULL;
}

void control_destroy(struct control *control)
{
    uplink_close(&control->uplink);
    tasks_destroy(control->tasks);
    errands_destroy(control->agent->errands);
    close(control->sources);
    free(control);
}
