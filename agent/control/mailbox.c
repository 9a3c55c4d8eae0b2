#include "agent/control/mailbox.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <unistd.h>
#include <utlist.h>

#include "proto/base/limits.h"
#include "proto/base/units.h"
#include "proto/wire/parcel.h"

enum {
    HOLD_NANOSECONDS = 500 * 1000,
    ENVELOPE_BYTES = 64,
};

struct mailbox {
    pthread_mutex_t lock;
    struct order *orders;
    struct parcel *reports;
    size_t order_count, report_count;
    struct abort_signal *abort;
    uint64_t aborts_begun, aborts_finished;
    bool closed, holds_aborts;
    int bell, timer;
    /* The executor sleeps on an epoll set of the daemon's socket and its own alarm. */
    int bed, alarm;
    atomic_bool asleep;
};

struct order *order_unpack(const void *data, size_t size)
{
    struct arena arena = {0};
    struct order *order = ARENA_NEW(&arena, struct order);
    order->message = wire_unpack(&arena, &wire__to_agent__descriptor, data, size);
    order->arena = arena;
    if (order->message)
        return order;
    order_destroy(order);
    return NULL;
}

void order_destroy(struct order *order)
{
    arena_free(&order->arena);
}

struct mailbox *mailbox_create(struct abort_signal *abort, struct error *error)
{
    struct mailbox *mailbox = heap_allocate(1, sizeof *mailbox);
    pthread_mutex_init(&mailbox->lock, NULL);
    mailbox->abort = abort;
    mailbox->bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    abort->descriptor = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    mailbox->timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC);
    mailbox->alarm = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    mailbox->bed = epoll_create1(EPOLL_CLOEXEC);
    /* The alarm is watched by its edges, so that it need never be read. */
    struct epoll_event event = {EPOLLIN | EPOLLET};
    if (mailbox->bell >= 0 && mailbox->timer >= 0 && abort->descriptor >= 0 &&
        epoll_ctl(mailbox->bed, EPOLL_CTL_ADD, mailbox->alarm, &event) == 0)
        return mailbox;
    error_set(error, ERROR_SYSTEM, "cannot make the mailbox's descriptors: %s", strerror(errno));
    mailbox_destroy(mailbox);
    return NULL;
}

void mailbox_destroy(struct mailbox *mailbox)
{
    struct order *order, *next;
    DL_FOREACH_SAFE (mailbox->orders, order, next)
        order_destroy(order);
    mailbox_drop_reports(mailbox);
    close(mailbox->bell);
    close(mailbox->timer);
    close(mailbox->bed);
    close(mailbox->alarm);
    close(mailbox->abort->descriptor);
    free(mailbox);
}

bool mailbox_watch(struct mailbox *mailbox, int descriptor, struct error *error)
{
    struct epoll_event event = {EPOLLIN | EPOLLEXCLUSIVE};
    return epoll_ctl(mailbox->bed, EPOLL_CTL_ADD, descriptor, &event) == 0 ||
           fail(error, ERROR_SYSTEM, "cannot watch a socket: %s", strerror(errno));
}

static void unlock_and_wake(struct mailbox *mailbox)
{
    bool asleep = mailbox->asleep;
    mailbox->asleep = false;
    pthread_mutex_unlock(&mailbox->lock);
    if (asleep)
        eventfd_write(mailbox->alarm, 1);
}

void mailbox_post(struct mailbox *mailbox, struct order *order)
{
    pthread_mutex_lock(&mailbox->lock);
    DL_APPEND(mailbox->orders, order);
    mailbox->order_count++;
    unlock_and_wake(mailbox);
}

/* The caller holds the lock. */
static void update_signal(struct mailbox *mailbox)
{
    bool raised = mailbox->aborts_begun > mailbox->aborts_finished && !mailbox->holds_aborts;
    if (raised == mailbox->abort->raised)
        return;
    if (!raised)
        eventfd_read(mailbox->abort->descriptor, &(eventfd_t){0});
    mailbox->abort->raised = raised;
    if (raised)
        eventfd_write(mailbox->abort->descriptor, 1);
}

static void begin_abort(struct mailbox *mailbox)
{
    mailbox->aborts_begun++;
    update_signal(mailbox);
}

static bool is_dropped_by_abort(const struct order *order)
{
    Wire__ToAgent__BodyCase kind = order->message->body_case;
    return kind == WIRE__TO_AGENT__BODY_RUN || kind == WIRE__TO_AGENT__BODY_OPEN ||
           kind == WIRE__TO_AGENT__BODY_CONNECT || kind == WIRE__TO_AGENT__BODY_CLOSE;
}

void mailbox_abort(struct mailbox *mailbox, struct order *order)
{
    struct order *waiting, *next, *kept = NULL;
    pthread_mutex_lock(&mailbox->lock);
    DL_FOREACH_SAFE (mailbox->orders, waiting, next) {
        if (is_dropped_by_abort(waiting))
            order_destroy(waiting);
        else
            DL_APPEND(kept, waiting);
    }
    DL_APPEND(kept, order);
    mailbox->orders = kept;
    DL_COUNT(kept, waiting, mailbox->order_count);
    begin_abort(mailbox);
    unlock_and_wake(mailbox);
}

/* A shard that a rebuild has made has its tensor's id. If the rebuild was undone, the next daemon
 * must not count on that shard, since the Free outlasts its Welcome. */
uint64_t *mailbox_lasting_values(struct mailbox *mailbox, struct memory *memory, size_t *count)
{
    struct arena arena = {0};
    uint64_t *freed = NULL;
    size_t freed_count = 0;
    pthread_mutex_lock(&mailbox->lock);
    for (const struct order *order = mailbox->orders; order; order = order->next) {
        const Wire__ToAgent *message = order->message;
        if (message->body_case != WIRE__TO_AGENT__BODY_FREE)
            continue;
        for (size_t i = 0; i < message->free->n_ids; i++)
            *ARENA_APPEND(&arena, freed, freed_count) = message->free->ids[i];
    }
    uint64_t *ids = memory_list_all_but(memory, freed, freed_count, count);
    pthread_mutex_unlock(&mailbox->lock);
    arena_free(&arena);
    return ids;
}

void mailbox_close(struct mailbox *mailbox)
{
    pthread_mutex_lock(&mailbox->lock);
    mailbox->closed = true;
    begin_abort(mailbox);
    unlock_and_wake(mailbox);
}

uint64_t mailbox_open_abort(struct mailbox *mailbox)
{
    pthread_mutex_lock(&mailbox->lock);
    uint64_t number = mailbox->abort->raised ? mailbox->aborts_finished + 1 : 0;
    pthread_mutex_unlock(&mailbox->lock);
    return number;
}

int mailbox_bell(const struct mailbox *mailbox)
{
    return mailbox->bell;
}

int mailbox_timer(const struct mailbox *mailbox)
{
    return mailbox->timer;
}

static void drop_first_parcel(struct mailbox *mailbox)
{
    struct parcel *parcel = mailbox->reports;
    DL_DELETE(mailbox->reports, parcel);
    mailbox->report_count -= parcel->count;
    parcel_destroy(parcel);
}

bool mailbox_send_reports(struct mailbox *mailbox, void *socket)
{
    pthread_mutex_lock(&mailbox->lock);
    while (mailbox->reports) {
        ProtobufCBinaryData frame = parcel_frame(mailbox->reports);
        if (zmq_send(socket, frame.data, frame.len, ZMQ_DONTWAIT) < 0)
            break;
        drop_first_parcel(mailbox);
    }
    bool sent = !mailbox->reports;
    pthread_mutex_unlock(&mailbox->lock);
    return sent;
}

void mailbox_drop_reports(struct mailbox *mailbox)
{
    pthread_mutex_lock(&mailbox->lock);
    while (mailbox->reports)
        drop_first_parcel(mailbox);
    pthread_mutex_unlock(&mailbox->lock);
}

bool mailbox_take(struct mailbox *mailbox, struct order **order)
{
    pthread_mutex_lock(&mailbox->lock);
    bool open = !mailbox->closed;
    struct order *first = open ? mailbox->orders : NULL;
    if (first) {
        DL_DELETE(mailbox->orders, first);
        mailbox->order_count--;
    }
    mailbox->asleep = !first;
    pthread_mutex_unlock(&mailbox->lock);
    *order = first;
    return open;
}

void mailbox_sleep(struct mailbox *mailbox, int milliseconds)
{
    epoll_wait(mailbox->bed, (struct epoll_event[2]){0}, 2, milliseconds);
    mailbox->asleep = false;
}

void mailbox_finish_abort(struct mailbox *mailbox)
{
    pthread_mutex_lock(&mailbox->lock);
    mailbox->aborts_finished++;
    update_signal(mailbox);
    pthread_mutex_unlock(&mailbox->lock);
}

void mailbox_hold_aborts(struct mailbox *mailbox, bool holds)
{
    pthread_mutex_lock(&mailbox->lock);
    mailbox->holds_aborts = holds;
    update_signal(mailbox);
    pthread_mutex_unlock(&mailbox->lock);
}

/* The caller holds the lock. */
static void add_report(struct mailbox *mailbox, const struct order *order, Wire__ToDaemon *message)
{
    message->version = WIRE_VERSION;
    message->epoch = order->message->epoch;
    message->incarnation = order->message->incarnation;
    parcels_add(&mailbox->reports, &message->base);
    mailbox->report_count++;
}

bool mailbox_report(struct mailbox *mailbox, const struct order *order, Wire__ToDaemon *message,
                    bool vital)
{
    pthread_mutex_lock(&mailbox->lock);
    if (vital || !mailbox->abort->raised)
        add_report(mailbox, order, message);
    bool held = !vital && mailbox->order_count > mailbox->report_count;
    bool first = mailbox->report_count == 1;
    pthread_mutex_unlock(&mailbox->lock);
    if (held && first)
        timerfd_settime(mailbox->timer, 0,
                        &(struct itimerspec){.it_value.tv_nsec = HOLD_NANOSECONDS}, NULL);
    return !held;
}

void mailbox_ring(struct mailbox *mailbox)
{
    eventfd_write(mailbox->bell, 1);
}

void mailbox_report_task(struct mailbox *mailbox, struct order *order, Wire__Done *done,
                         const struct error *failure)
{
    if (failure) {
        wire__done__init(done);
        done->failure = wire_failure(&order->arena, failure);
    }
    done->run = order->message->run->id;
    pthread_mutex_lock(&mailbox->lock);
    add_report(mailbox, order, WIRE_TO_DAEMON(DONE, .done = done));
    pthread_mutex_unlock(&mailbox->lock);
    mailbox_ring(mailbox);
}

bool done_fits(const Wire__Done *done, struct error *error)
{
    return wire__done__get_packed_size(done) <= MAX_MESSAGE_BYTES - ENVELOPE_BYTES ||
           fail(error, ERROR_INVALID, "the answer is too long for one message");
}
