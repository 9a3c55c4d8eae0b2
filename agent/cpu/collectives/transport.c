#include "agent/cpu/collectives/transport.h"

#include <errno.h>
#include <poll.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "agent/cpu/collectives/uncached.h"
#include "proto/base/units.h"

enum {
    /* Falling asleep and waking cost about this long. Yielding meanwhile lets the peer run if there
     * are more ranks than cores. */
    YIELD_NANOSECONDS = 100 * 1000,
    LONGEST_NAP_NANOSECONDS = 5 * 1000 * 1000,
    CARETAKER_PAUSE_MICROSECONDS = 2000,
};

static bool progress_all(const struct transport *transport)
{
    unsigned events = 0;
    for (struct communicator *each = transport->communicators; each; each = each->next)
        events += each->abandoned ? 0 : ucp_worker_progress(each->worker);
    return events > 0;
}

/* Asks each worker to signal its descriptor on the next event. Returns false if some worker has
 * something to do that its descriptor would not announce. */
static bool arm_all(const struct transport *transport)
{
    bool armed = true;
    for (struct communicator *each = transport->communicators; each; each = each->next)
        armed &= each->abandoned || ucp_worker_arm(each->worker) == UCS_OK;
    return armed;
}

static void *take_care(void *argument)
{
    struct transport *transport = argument;
    /* It is normal for peers to close first, and the next launch reports a real failure. */
    ucx_hush(true);
    pthread_mutex_lock(&transport->lock);
    while (!transport->stopping) {
        bool busy = progress_all(transport);
        /* While launches keep coming the workers stay unarmed, or each launch would wake this
         * thread. */
        bool parked = !busy && !transport->recently_used && arm_all(transport);
        transport->parked = parked;
        transport->recently_used = false;
        pthread_mutex_unlock(&transport->lock);
        if (parked) {
            struct pollfd watched[] = {{transport->events, POLLIN}, {transport->doorbell, POLLIN}};
            poll(watched, 2, -1);
            eventfd_read(transport->doorbell, &(eventfd_t){0});
        } else if (!busy) {
            usleep(CARETAKER_PAUSE_MICROSECONDS);
        }
        pthread_mutex_lock(&transport->lock);
    }
    pthread_mutex_unlock(&transport->lock);
    return NULL;
}

static void transport_free(struct transport *transport)
{
    for (int i = 0; i < 2; i++)
        if (transport->contexts[i])
            ucp_cleanup(transport->contexts[i]);
    if (transport->uncached)
        ucp_dt_destroy(transport->uncached);
    close(transport->events);
    close(transport->doorbell);
    pthread_mutex_destroy(&transport->lock);
    free(transport->interface);
    free(transport);
}

struct transport *transport_create(const char *interface, struct error *error)
{
    struct transport *transport = calloc(1, sizeof *transport);
    if (!transport) {
        error_set(error, ERROR_MEMORY, "out of memory");
        return NULL;
    }
    pthread_mutex_init(&transport->lock, NULL);
    transport->interface = interface ? strdup(interface) : NULL;
    transport->events = epoll_create1(EPOLL_CLOEXEC);
    transport->doorbell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    bool ready = transport->events >= 0 && transport->doorbell >= 0 &&
                 (transport->interface || !interface) &&
                 uncached_datatype_create(&transport->uncached) == UCS_OK;
    int problem = ready ? pthread_create(&transport->caretaker, NULL, take_care, transport) : errno;
    if (!problem)
        return transport;
    error_set(error, ERROR_SYSTEM, "cannot start the transport: %s", strerror(problem));
    transport_free(transport);
    return NULL;
}

void transport_destroy(struct transport *transport)
{
    transport_enter(transport);
    transport->stopping = true;
    transport_leave(transport);
    pthread_join(transport->caretaker, NULL);
    transport_free(transport);
}

void transport_enter(struct transport *transport)
{
    pthread_mutex_lock(&transport->lock);
}

void transport_leave(struct transport *transport)
{
    bool parked = transport->parked;
    transport->parked = false;
    transport->recently_used = true;
    /* The caretaker does not tend abandoned communicators, so their events must not wake it. */
    for (struct communicator *each = transport->communicators; each; each = each->next)
        if (each->abandoned)
            epoll_ctl(transport->events, EPOLL_CTL_DEL, each->descriptor, NULL);
    pthread_mutex_unlock(&transport->lock);
    if (parked)
        eventfd_write(transport->doorbell, 1);
}

bool transport_wait(const struct device *device, struct patience *patience, struct error *error)
{
    const struct transport *transport = device->transport;
    if (!device_may_continue(device, error))
        return false;
    if (progress_all(transport)) {
        patience->quiet_since = 0;
        return true;
    }
    int64_t now = clock_nanoseconds();
    if (patience->quiet_since == 0)
        patience->quiet_since = now;
    int64_t quiet = now - patience->quiet_since;
    if (quiet < YIELD_NANOSECONDS) {
        sched_yield();
        return true;
    }
    /* Nothing announces that a peer's full queue has room again, so an unarmed wait takes short
     * naps. */
    struct timespec nap = {.tv_nsec = min64(quiet / 4, LONGEST_NAP_NANOSECONDS)};
    struct pollfd watched[] = {{transport->events, POLLIN}, {device->abort->descriptor, POLLIN}};
    ppoll(watched, 2, arm_all(transport) ? &(struct timespec){.tv_sec = 1} : &nap, NULL);
    return true;
}
