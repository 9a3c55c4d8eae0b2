#include "agent/mailbox.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>
#include <utlist.h>

#include "proto/units.h"

struct report {
    struct report *prev, *next;
    size_t size;
    uint8_t data[];
};

struct mailbox {
    pthread_mutex_t lock;
    pthread_cond_t posted;
    struct order *orders;
    struct report *reports;
    struct abort_signal *abort;
    uint64_t aborts_begun, aborts_finished;
    bool closed;
    int bell;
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
    pthread_cond_init(&mailbox->posted, NULL);
    mailbox->abort = abort;
    mailbox->bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    abort->descriptor = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (mailbox->bell >= 0 && abort->descriptor >= 0)
        return mailbox;
    error_set(error, ERROR_SYSTEM, "cannot make an eventfd: %s", strerror(errno));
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
    close(mailbox->abort->descriptor);
    free(mailbox);
}

static void unlock_and_wake(struct mailbox *mailbox)
{
    pthread_mutex_unlock(&mailbox->lock);
    pthread_cond_signal(&mailbox->posted);
}

void mailbox_post(struct mailbox *mailbox, struct order *order)
{
    pthread_mutex_lock(&mailbox->lock);
    DL_APPEND(mailbox->orders, order);
    unlock_and_wake(mailbox);
}

static void begin_abort(struct mailbox *mailbox)
{
    mailbox->aborts_begun++;
    mailbox->abort->raised = true;
    eventfd_write(mailbox->abort->descriptor, 1);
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
    begin_abort(mailbox);
    unlock_and_wake(mailbox);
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

bool mailbox_send_reports(struct mailbox *mailbox, void *socket)
{
    struct report *report, *next;
    pthread_mutex_lock(&mailbox->lock);
    DL_FOREACH_SAFE (mailbox->reports, report, next) {
        if (zmq_send(socket, report->data, report->size, ZMQ_DONTWAIT) < 0)
            break;
        DL_DELETE(mailbox->reports, report);
        free(report);
    }
    pthread_mutex_unlock(&mailbox->lock);
    return !report;
}

void mailbox_drop_reports(struct mailbox *mailbox)
{
    struct report *report, *next;
    pthread_mutex_lock(&mailbox->lock);
    DL_FOREACH_SAFE (mailbox->reports, report, next)
        free(report);
    mailbox->reports = NULL;
    pthread_mutex_unlock(&mailbox->lock);
}

bool mailbox_take(struct mailbox *mailbox, int milliseconds, struct order **order)
{
    int64_t end = clock_milliseconds() + milliseconds;
    struct timespec deadline = {end / 1000, end % 1000 * 1000000};
    int status = 0;
    pthread_mutex_lock(&mailbox->lock);
    while (!mailbox->orders && !mailbox->closed && status == 0)
        status = milliseconds < 0 ? pthread_cond_wait(&mailbox->posted, &mailbox->lock)
                                  : pthread_cond_clockwait(&mailbox->posted, &mailbox->lock,
                                                           CLOCK_MONOTONIC, &deadline);
    bool open = !mailbox->closed;
    struct order *first = open ? mailbox->orders : NULL;
    if (first)
        DL_DELETE(mailbox->orders, first);
    pthread_mutex_unlock(&mailbox->lock);
    *order = first;
    return open;
}

void mailbox_finish_abort(struct mailbox *mailbox)
{
    pthread_mutex_lock(&mailbox->lock);
    if (++mailbox->aborts_finished == mailbox->aborts_begun) {
        eventfd_t count;
        eventfd_read(mailbox->abort->descriptor, &count);
        mailbox->abort->raised = false;
    }
    pthread_mutex_unlock(&mailbox->lock);
}

void mailbox_report(struct mailbox *mailbox, const Wire__ToDaemon *message, bool last)
{
    struct report *report =
        heap_allocate(1, sizeof *report + wire__to_daemon__get_packed_size(message));
    report->size = wire__to_daemon__pack(message, report->data);
    pthread_mutex_lock(&mailbox->lock);
    bool first = !mailbox->reports;
    if (last || !mailbox->abort->raised)
        DL_APPEND(mailbox->reports, report);
    else
        free(report);
    pthread_mutex_unlock(&mailbox->lock);
    if (first)
        mailbox_ring(mailbox);
}

void mailbox_ring(struct mailbox *mailbox)
{
    eventfd_write(mailbox->bell, 1);
}
