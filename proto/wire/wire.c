#include "proto/wire/wire.h"

#include <errno.h>
#include <fcntl.h>
#include <net/if.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

enum {
    MAX_SOCKET_PATH = sizeof((struct sockaddr_un *)0)->sun_path - 1
};

struct lock_path {
    char text[MAX_SOCKET_PATH + sizeof ".lock"];
};

const char *wire_ipc_path(const char *endpoint)
{
    return strncmp(endpoint, "ipc://", 6) == 0 ? endpoint + 6 : NULL;
}

bool wire_check_endpoint(const char *endpoint, const struct wire_access *access,
                         struct error *error)
{
    const char *path = wire_ipc_path(endpoint);
    if (path && *path)
        return strlen(path) <= MAX_SOCKET_PATH ||
               fail(error, ERROR_INVALID, "the path of %s is over %d bytes, the most for a socket",
                    endpoint, MAX_SOCKET_PATH);
    if (strncmp(endpoint, "tcp://", 6) != 0 || !strchr(endpoint + 6, ':'))
        return fail(error, ERROR_INVALID,
                    "\"%s\" is not an endpoint; write ipc://PATH or tcp://HOST:PORT", endpoint);
    if (access->keys && access->insecure)
        return fail(error, ERROR_INVALID,
                    "both --keys and --insecure are set, by a flag or by TSHARD_KEYS and "
                    "TSHARD_INSECURE; choose one");
    return access->keys || access->insecure ||
           fail(error, ERROR_DENIED,
                "%s is TCP, which needs --keys DIR (see `tshardctl keygen --help`), or --insecure "
                "to let anyone on the network read and use it",
                endpoint);
}

void wire_set_option(void *socket, int option, int value)
{
    zmq_setsockopt(socket, option, &value, sizeof value);
}

int wire_descriptor(void *socket)
{
    int descriptor = -1;
    zmq_getsockopt(socket, ZMQ_FD, &descriptor, &(size_t){sizeof descriptor});
    return descriptor;
}

int wire_events(void *socket)
{
    int events = 0;
    zmq_getsockopt(socket, ZMQ_EVENTS, &events, &(size_t){sizeof events});
    return events;
}

void *wire_socket(void *context, int type, struct error *error)
{
    void *socket = zmq_socket(context, type);
    if (!socket) {
        error_set(error, ERROR_SYSTEM, "cannot make a socket: %s", zmq_strerror(errno));
        return NULL;
    }
    wire_set_option(socket, ZMQ_LINGER, 0);
    wire_set_option(socket, ZMQ_TCP_KEEPALIVE, 1);
    wire_set_option(socket, ZMQ_TCP_KEEPALIVE_IDLE, 30);
    wire_set_option(socket, ZMQ_TCP_KEEPALIVE_INTVL, 10);
    wire_set_option(socket, ZMQ_TCP_KEEPALIVE_CNT, 3);
    if (type == ZMQ_ROUTER) {
        /* Other types of socket get no limit, as a connecting socket never reconnects after an
         * oversized frame. */
        int64_t limit = MAX_MESSAGE_BYTES;
        zmq_setsockopt(socket, ZMQ_MAXMSGSIZE, &limit, sizeof limit);
        wire_set_option(socket, ZMQ_ROUTER_MANDATORY, 1);
    }
    return socket;
}

void *wire_monitor(void *context, void *socket, int events, struct error *error)
{
    /* A name is never reused, because ZeroMQ frees a closed socket's name in the background. */
    static atomic_ulong monitors;
    char name[48];
    snprintf(name, sizeof name, "inproc://monitor-%lu", atomic_fetch_add(&monitors, 1));
    void *monitor = wire_socket(context, ZMQ_PAIR, error);
    if (!monitor)
        return NULL;
    /* ZeroMQ's thread would block on a full queue. */
    wire_set_option(monitor, ZMQ_RCVHWM, 0);
    if (zmq_socket_monitor(socket, name, events) == 0 && zmq_connect(monitor, name) == 0)
        return monitor;
    error_set(error, ERROR_SYSTEM, "cannot watch a socket: %s", zmq_strerror(errno));
    zmq_close(monitor);
    return NULL;
}

static bool receive_start(void *socket, char *start, size_t size)
{
    while (zmq_recv(socket, start, size, ZMQ_DONTWAIT) < 0)
        if (errno != EINTR)
            return false;
    return true;
}

bool wire_next_event(void *monitor, struct wire_event *event)
{
    /* An event is two frames: its kind and value, then the endpoint. */
    char head[sizeof event->kind + sizeof event->value], scheme[3] = "";
    if (!receive_start(monitor, head, sizeof head) ||
        !receive_start(monitor, scheme, sizeof scheme))
        return false;
    memcpy(&event->kind, head, sizeof event->kind);
    memcpy(&event->value, head + sizeof event->kind, sizeof event->value);
    event->over_tcp = memcmp(scheme, "tcp", sizeof scheme) == 0;
    return true;
}

void wire_close(void *socket, void *monitor)
{
    if (socket) {
        /* Monitoring stops first, or ZeroMQ's thread would block on an event that nobody takes. */
        zmq_socket_monitor(socket, NULL, 0);
        zmq_close(socket);
    }
    if (monitor)
        zmq_close(monitor);
}

static struct lock_path lock_path(const char *path)
{
    struct lock_path result;
    snprintf(result.text, sizeof result.text, "%s.lock", path);
    return result;
}

static bool lock_socket(const char *path, int *lock, struct error *error)
{
    struct stat status;
    if (lstat(path, &status) == 0 && !S_ISSOCK(status.st_mode))
        return fail(error, ERROR_INVALID, "a file that is not a socket is there");
    int descriptor = open(lock_path(path).text, O_CREAT | O_RDWR | O_CLOEXEC, 0600);
    if (descriptor < 0)
        return fail(error, error_code_of(errno), "%s", strerror(errno));
    if (flock(descriptor, LOCK_EX | LOCK_NB) != 0) {
        close(descriptor);
        return fail(error, ERROR_BUSY, "another process is listening there");
    }
    *lock = descriptor;
    return true;
}

/* ZeroMQ takes a host that is no address for an interface, and finds only one with an address. */
static enum error_code bind_failure(const char *endpoint, int cause)
{
    if (cause != ENODEV)
        return error_code_of(cause);
    char name[IF_NAMESIZE + 1] = "";
    sscanf(endpoint, "tcp://%16[^:]", name);
    return if_nametoindex(name) ? ERROR_UNREACHABLE : ERROR_INVALID;
}

bool wire_bind(void *socket, const char *endpoint, int *lock, struct error *error)
{
    const char *path = wire_ipc_path(endpoint);
    *lock = -1;
    if (path && !lock_socket(path, lock, error))
        return fail_within(error, "cannot listen on %s", endpoint);
    if (zmq_bind(socket, endpoint) == 0)
        return true;
    int cause = errno;
    error_set(error, bind_failure(endpoint, cause), "cannot listen on %s: %s", endpoint,
              zmq_strerror(cause));
    wire_unbind(endpoint, *lock);
    *lock = -1;
    return false;
}

void wire_unbind(const char *endpoint, int lock)
{
    const char *path = wire_ipc_path(endpoint);
    if (!path || lock < 0)
        return;
    unlink(path);
    unlink(lock_path(path).text);
    close(lock);
}

int wire_send(void *socket, const ProtobufCMessage *message, int flags)
{
    zmq_msg_t frame;
    if (zmq_msg_init_size(&frame, protobuf_c_message_get_packed_size(message)) != 0)
        return -1;
    protobuf_c_message_pack(message, zmq_msg_data(&frame));
    int sent = zmq_msg_send(&frame, socket, flags);
    if (sent < 0) {
        int cause = errno;
        zmq_msg_close(&frame);
        errno = cause;
    }
    return sent;
}

ProtobufCBinaryData wire_pack(struct arena *arena, const ProtobufCMessage *message)
{
    uint8_t *data = arena_allocate(arena, 1, protobuf_c_message_get_packed_size(message));
    return (ProtobufCBinaryData){.len = protobuf_c_message_pack(message, data), .data = data};
}

static void *allocate_in_arena(void *arena, size_t size)
{
    return arena_allocate(arena, 1, size);
}

static void free_with_arena(void *arena, void *pointer)
{
    (void)arena;
    (void)pointer;
}

void *wire_unpack(struct arena *arena, const ProtobufCMessageDescriptor *descriptor,
                  const void *data, size_t size)
{
    ProtobufCAllocator allocator = {allocate_in_arena, free_with_arena, arena};
    return protobuf_c_message_unpack(descriptor, &allocator, size, data);
}

void *wire_copy(struct arena *arena, const ProtobufCMessage *message)
{
    struct arena scratch = {0};
    ProtobufCBinaryData packed = wire_pack(&scratch, message);
    void *copy = wire_unpack(arena, message->descriptor, packed.data, packed.len);
    arena_free(&scratch);
    return copy;
}

void *wire_new(struct arena *arena, const ProtobufCMessageDescriptor *descriptor)
{
    void *message = arena_allocate(arena, 1, descriptor->sizeof_message);
    protobuf_c_message_init(descriptor, message);
    return message;
}

Wire__Failure *wire_failure(struct arena *arena, const struct error *error)
{
    Wire__Failure *failure = WIRE_NEW(arena, wire__failure);
    failure->code = error->code;
    failure->message = arena_string(arena, error->message);
    return failure;
}

void wire_read_failure(const Wire__Failure *failure, struct error *error)
{
    if (!failure)
        error_set(error, ERROR_PROTOCOL, "a failure was reported without its cause");
    else if (failure->code == ERROR_NONE || failure->code > ERROR_PROTOCOL)
        error_set(error, ERROR_SYSTEM, "%s", failure->message);
    else
        error_set(error, failure->code, "%s", failure->message);
}

Wire__TensorType *wire_type(struct arena *arena, enum dtype dtype, const struct shape *shape)
{
    Wire__TensorType *type = WIRE_NEW(arena, wire__tensor_type);
    type->dtype = dtype;
    type->n_shape = shape->dims;
    type->shape = arena_copy(arena, shape->extent, shape->dims * sizeof(int64_t));
    return type;
}

bool wire_read_type(const Wire__TensorType *type, enum dtype *dtype, struct shape *shape,
                    struct error *error)
{
    if (!type || type->dtype >= DTYPE_COUNT)
        return fail(error, ERROR_PROTOCOL, "the element type is missing or unknown");
    *dtype = type->dtype;
    return shape_make(shape, *dtype, type->n_shape, type->shape, error);
}

Wire__Box *wire_box(struct arena *arena, const struct box *box)
{
    Wire__Box *message = WIRE_NEW(arena, wire__box);
    message->n_offset = message->n_extent = box->dims;
    message->offset = arena_copy(arena, box->offset, box->dims * sizeof(int64_t));
    message->extent = arena_copy(arena, box->extent, box->dims * sizeof(int64_t));
    message->absent = box->absent;
    return message;
}

bool wire_read_box(const Wire__Box *message, const struct shape *shape, struct box *box,
                   struct error *error)
{
    size_t dims = shape->dims;
    if (!message || message->n_offset != dims || message->n_extent != dims)
        return fail(error, ERROR_PROTOCOL, "a box does not have its tensor's dims");
    *box = (struct box){.dims = shape->dims, .absent = message->absent};
    for (size_t d = 0; d < dims; d++) {
        box->offset[d] = message->offset[d];
        box->extent[d] = message->extent[d];
        if (box->offset[d] < 0 || box->extent[d] < 0 ||
            box->extent[d] > shape->extent[d] - box->offset[d])
            return fail(error, ERROR_PROTOCOL, "a box sticks out of its tensor");
    }
    return true;
}

Wire__Scalar *wire_scalar(struct arena *arena, double real, int64_t integer, uint32_t parameter)
{
    Wire__Scalar *scalar = WIRE_NEW(arena, wire__scalar);
    scalar->kept_case = WIRE__SCALAR__KEPT_REAL;
    scalar->real = real;
    scalar->integer = integer;
    scalar->parameter = parameter;
    return scalar;
}
