#include "tests/cluster/support/raw.h"

#include <stdlib.h>

#include "proto/wire/parcel.h"

/* The latest frame, and how much of it has been given out. */
struct inbox {
    zmq_msg_t frame;
    size_t position;
};

struct raw raw_connect(const char *endpoint)
{
    struct error error;
    struct raw raw = {zmq_ctx_new(), .inbox = heap_allocate(1, sizeof *raw.inbox)};
    zmq_msg_init(&raw.inbox->frame);
    raw.inbox->position = 1;
    raw.socket = wire_socket(raw.context, ZMQ_DEALER, &error);
    ck_assert_msg(raw.socket, "%s", error.message);
    wire_set_option(raw.socket, ZMQ_RCVHWM, 1);
    wire_set_option(raw.socket, ZMQ_SNDHWM, 0);
    ck_assert_int_eq(zmq_connect(raw.socket, endpoint), 0);
    return raw;
}

void raw_close(struct raw raw)
{
    zmq_msg_close(&raw.inbox->frame);
    free(raw.inbox);
    zmq_close(raw.socket);
    zmq_ctx_term(raw.context);
}

Wire__ToDaemon *raw_request(uint64_t id, Wire__Request__BodyCase kind)
{
    Wire__ToDaemon *message = WIRE_NEW(&scratch, wire__to_daemon);
    message->version = WIRE_VERSION;
    message->body_case = WIRE__TO_DAEMON__BODY_REQUEST;
    message->request = WIRE_NEW(&scratch, wire__request);
    message->request->id = id;
    message->request->body_case = kind;
    /* The bodies are one union, and any empty message packs alike. */
    message->request->hello = WIRE_NEW(&scratch, wire__empty);
    return message;
}

Wire__ToDaemon *raw_program(uint64_t id, const char *text)
{
    Wire__ToDaemon *message = raw_request(id, WIRE__REQUEST__BODY_START);
    Wire__Start *start = message->request->start = WIRE_NEW(&scratch, wire__start);
    start->kind_case = WIRE__START__KIND_PROGRAM;
    start->program = WIRE_NEW(&scratch, wire__program);
    start->program->text = arena_string(&scratch, text);
    return message;
}

void raw_send(struct raw raw, const Wire__ToDaemon *message)
{
    if (wire_send(raw.socket, &message->base, 0) < 0)
        ck_abort_msg("a request could not be sent");
}

/* The bytes that follow an agent's reply are dropped. */
static void *receive(struct raw raw, const ProtobufCMessageDescriptor *descriptor)
{
    static struct arena arena;
    arena_free(&arena);
    zmq_msg_t *frame = &raw.inbox->frame;
    ProtobufCBinaryData packed;
    while (!parcel_next(zmq_msg_data(frame), zmq_msg_size(frame), &raw.inbox->position, &packed)) {
        raw.inbox->position = 0;
        if (zmq_msg_recv(frame, raw.socket, 0) < 0)
            ck_abort_msg("no %s came", descriptor->name);
        if (zmq_msg_more(frame))
            ck_assert_int_ge(zmq_recv(raw.socket, &(char){0}, 1, 0), 0);
    }
    void *message = wire_unpack(&arena, descriptor, packed.data, packed.len);
    if (!message)
        ck_abort_msg("a malformed %s came", descriptor->name);
    return message;
}

const Wire__Reply *raw_reply(struct raw raw)
{
    for (;;) {
        const Wire__Reply *reply = receive(raw, &wire__reply__descriptor);
        if (reply->body_case != WIRE__REPLY__BODY__NOT_SET)
            return reply;
    }
}

void raw_ask_agent(struct raw raw, const Wire__Piece *piece, int64_t bytes, const void *data)
{
    Wire__DataRequest request = WIRE__DATA_REQUEST__INIT;
    request.version = WIRE_VERSION;
    request.value = piece->value;
    request.bytes = bytes;
    request.write = data != NULL;
    if (wire_send(raw.socket, &request.base, data ? ZMQ_SNDMORE : 0) < 0 ||
        (data && zmq_send(raw.socket, data, bytes, 0) < 0))
        ck_abort_msg("a request could not be sent");
}

enum error_code raw_agent_answer(struct raw raw)
{
    const Wire__DataReply *reply = receive(raw, &wire__data_reply__descriptor);
    return reply->failure ? reply->failure->code : ERROR_NONE;
}
