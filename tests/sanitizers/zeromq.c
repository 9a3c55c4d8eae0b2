/* Tells ThreadSanitizer what ZeroMQ does with our sockets and our memory.
 *
 * ZeroMQ is built without the sanitizer, which therefore sees neither its accesses nor the atomics
 * that order them. In a build with ThreadSanitizer, the linker sends each of our calls of zmq_NAME
 * to __wrap_zmq_NAME, which states the call's contract and then makes it:
 *
 * - A call on a socket writes that socket, so two threads must take turns with it.
 * - A send reads our bytes, and a receive writes them.
 * - ZeroMQ reads a lent buffer until it calls the release function, on any thread. That call comes
 *   after all that the lender did before it sent or closed the message.
 *
 * A send is not ordered before any receive, since the two are in different processes. */
#include <stdlib.h>
#include <zmq.h>

void __tsan_acquire(void *address);
void __tsan_release(void *address);
void __tsan_read_range(void *address, long size);
void __tsan_write_range(void *address, long size);

/* Declares both of the linker's names for a function, and begins the wrapper's definition. */
#define WRAP(name, ...)                                                                            \
    __typeof__(name) __real_##name, __wrap_##name;                                                 \
    int __wrap_##name(__VA_ARGS__)

struct loan {
    zmq_free_fn *release;
    void *hint;
    size_t size;
};

static void *use(void *socket)
{
    if (socket)
        __tsan_write_range(socket, 1);
    return socket;
}

static void end_loan(void *data, void *argument)
{
    if (data)
        __tsan_acquire(data);
    struct loan loan = *(struct loan *)argument;
    free(argument);
    __tsan_read_range(data, (long)loan.size);
    loan.release(data, loan.hint);
}

static zmq_msg_t *give_up(zmq_msg_t *message)
{
    void *data = zmq_msg_data(message);
    if (data)
        __tsan_release(data);
    return message;
}

WRAP(zmq_msg_init_data, zmq_msg_t *message, void *data, size_t size, zmq_free_fn *release,
     void *hint)
{
    if (!release)
        return __real_zmq_msg_init_data(message, data, size, NULL, hint);
    struct loan *loan = malloc(sizeof *loan);
    if (!loan)
        return -1;
    *loan = (struct loan){release, hint, size};
    int status = __real_zmq_msg_init_data(message, data, size, end_loan, loan);
    if (status != 0)
        free(loan);
    return status;
}

WRAP(zmq_msg_send, zmq_msg_t *message, void *socket, int flags)
{
    return __real_zmq_msg_send(give_up(message), use(socket), flags);
}

WRAP(zmq_msg_close, zmq_msg_t *message)
{
    return __real_zmq_msg_close(give_up(message));
}

WRAP(zmq_msg_recv, zmq_msg_t *message, void *socket, int flags)
{
    return __real_zmq_msg_recv(message, use(socket), flags);
}

WRAP(zmq_send, void *socket, const void *data, size_t size, int flags)
{
    __tsan_read_range((void *)data, (long)size);
    return __real_zmq_send(use(socket), data, size, flags);
}

WRAP(zmq_recv, void *socket, void *data, size_t room, int flags)
{
    int size = __real_zmq_recv(use(socket), data, room, flags);
    if (size > 0)
        __tsan_write_range(data, (size_t)size < room ? size : (long)room);
    return size;
}

WRAP(zmq_poll, zmq_pollitem_t *items, int count, long timeout)
{
    for (int i = 0; i < count; i++)
        use(items[i].socket);
    return __real_zmq_poll(items, count, timeout);
}

WRAP(zmq_getsockopt, void *socket, int option, void *value, size_t *size)
{
    return __real_zmq_getsockopt(use(socket), option, value, size);
}

WRAP(zmq_setsockopt, void *socket, int option, const void *value, size_t size)
{
    return __real_zmq_setsockopt(use(socket), option, value, size);
}

WRAP(zmq_bind, void *socket, const char *endpoint)
{
    return __real_zmq_bind(use(socket), endpoint);
}

WRAP(zmq_connect, void *socket, const char *endpoint)
{
    return __real_zmq_connect(use(socket), endpoint);
}

WRAP(zmq_disconnect, void *socket, const char *endpoint)
{
    return __real_zmq_disconnect(use(socket), endpoint);
}

WRAP(zmq_socket_monitor, void *socket, const char *endpoint, int events)
{
    return __real_zmq_socket_monitor(use(socket), endpoint, events);
}

WRAP(zmq_close, void *socket)
{
    return __real_zmq_close(use(socket));
}
