#include "tests/gpu/standin/link.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>
#include <utlist.h>

static struct link *links;

struct link *link_create(int socket, uint64_t endpoint)
{
    struct link *link = standin_allocate(sizeof *link);
    *link =
        (struct link){.socket = socket, .to_self = socket < 0, .proxy = -1, .endpoint = endpoint};
    DL_APPEND(links, link);
    return link;
}

void message_destroy(struct message *message)
{
    if (message)
        free(message->payload);
    free(message);
}

static void drop_outbox(struct link *link)
{
    for (struct message *message = link->outbox, *next; message; message = next) {
        next = message->next;
        free(message);
    }
    link->outbox = NULL;
}

static void hang_up(struct link *link)
{
    if (link->socket >= 0)
        close(link->socket);
    link->socket = -1;
    drop_outbox(link);
}

void link_leave_proxy(const struct link *link)
{
    if (link && link->proxy >= 0)
        shutdown(link->proxy, SHUT_WR);
}

void link_await_proxy(const struct link *link)
{
    if (!link || link->proxy < 0)
        return;
    standin_unlock();
    TEMP_FAILURE_RETRY(poll(&(struct pollfd){link->proxy, POLLRDHUP}, 1, -1));
    standin_lock();
}

void link_destroy(struct link *link)
{
    if (!link)
        return;
    if (link->proxy >= 0)
        close(link->proxy);
    hang_up(link);
    for (struct message *message = link->inbox, *next; message; message = next) {
        next = message->next;
        message_destroy(message);
    }
    message_destroy(link->arriving);
    DL_DELETE(links, link);
    free(link);
}

static void deliver(struct link *link, struct message *message)
{
    if (link->launch != message->header.launch)
        link->launch_messages = 0;
    link->launch = message->header.launch;
    link->launch_messages++;
    DL_APPEND(link->inbox, message);
}

void link_send(struct link *link, const struct header *header, char *payload)
{
    if (link->socket < 0 && !link->to_self)
        return;
    struct message *message = standin_allocate(sizeof *message);
    *message = (struct message){*header, payload};
    if (link->to_self) {
        message->payload = memcpy(standin_allocate(header->bytes), payload, header->bytes);
        deliver(link, message);
    } else {
        DL_APPEND(link->outbox, message);
    }
}

/* Returns the part of the header, or else of the payload, that has yet to move. It is empty once
 * both have moved. */
static struct iovec remainder_of(struct message *message)
{
    if (message->moved < sizeof message->header)
        return (struct iovec){(char *)&message->header + message->moved,
                              sizeof message->header - message->moved};
    size_t done = message->moved - sizeof message->header;
    return (struct iovec){message->payload + done, message->header.bytes - done};
}

static void pump_out(struct link *link)
{
    while (link->outbox) {
        struct message *message = link->outbox;
        struct iovec rest = remainder_of(message);
        if (rest.iov_len == 0) {
            DL_DELETE(link->outbox, message);
            free(message);
            continue;
        }
        /* A failure is ignored here. If the peer is gone, pump_in() finds that out after it has
         * read what the peer sent. */
        ssize_t sent = send(link->socket, rest.iov_base, rest.iov_len, MSG_DONTWAIT | MSG_NOSIGNAL);
        if (sent < 0)
            return;
        message->moved += (size_t)sent;
    }
}

static void pump_in(struct link *link)
{
    while (link->socket >= 0) {
        if (!link->arriving)
            link->arriving = standin_allocate(sizeof *link->arriving);
        struct message *message = link->arriving;
        if (message->moved == sizeof message->header && !message->payload)
            message->payload = standin_allocate(message->header.bytes);
        struct iovec rest = remainder_of(message);
        if (rest.iov_len == 0) {
            deliver(link, message);
            link->arriving = NULL;
            continue;
        }
        ssize_t received = recv(link->socket, rest.iov_base, rest.iov_len, MSG_DONTWAIT);
        if (received < 0 && errno == EAGAIN)
            return;
        if (received > 0)
            message->moved += (size_t)received;
        else
            hang_up(link);
    }
}

void links_pump(void)
{
    for (struct link *link = links; link; link = link->next) {
        pump_out(link);
        pump_in(link);
    }
}

bool links_sleep(void)
{
    struct link *link;
    nfds_t count;
    DL_COUNT(links, link, count);
    struct pollfd *sockets = standin_allocate(count * sizeof *sockets), *next = sockets;
    for (link = links; link; link = link->next)
        *next++ = (struct pollfd){link->socket, link->outbox ? POLLIN | POLLOUT : POLLIN};
    standin_unlock();
    bool ready = poll(sockets, count, 1) > 0;
    free(sockets);
    standin_lock();
    if (ready)
        links_pump();
    return ready;
}
