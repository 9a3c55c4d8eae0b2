#include "daemon/server/access.h"

#include "daemon/cluster/cluster.h"

unsigned access_rights(enum role role)
{
    static const unsigned rights[] = {[ROLE_NONE] = 0,
                                      [ROLE_AGENT] = RIGHT_AGENT,
                                      [ROLE_CLIENT] = RIGHT_CLIENT,
                                      [ROLE_ADMIN] = RIGHT_CLIENT | RIGHT_ADMIN,
                                      [ROLE_TRUSTED] = RIGHTS_ALL};
    return rights[role];
}

bool access_survives(enum role before, enum role after)
{
    return access_rights(before) & access_rights(after);
}

uint64_t access_welcomed(const ProtobufCMessage *message)
{
    const Wire__ToAgent *order = (const Wire__ToAgent *)message;
    bool welcomes = message->descriptor == &wire__to_agent__descriptor &&
                    order->body_case == WIRE__TO_AGENT__BODY_WELCOME;
    return welcomes ? order->incarnation : 0;
}

uint64_t access_incarnation(ProtobufCBinaryData packed)
{
    struct arena arena = {0};
    const Wire__ToDaemon *message =
        wire_unpack(&arena, &wire__to_daemon__descriptor, packed.data, packed.len);
    uint64_t incarnation = message ? message->incarnation : 0;
    arena_free(&arena);
    return incarnation;
}

static Wire__ToAgent *order_for(struct arena *arena, uint64_t incarnation,
                                Wire__ToAgent__BodyCase body)
{
    Wire__ToAgent *order = WIRE_NEW(arena, wire__to_agent);
    order->version = WIRE_VERSION;
    order->incarnation = incarnation;
    order->body_case = body;
    return order;
}

const ProtobufCMessage *access_clients(struct arena *arena, struct guard *guard,
                                       uint64_t incarnation)
{
    Wire__ToAgent *order = order_for(arena, incarnation, WIRE__TO_AGENT__BODY_CLIENTS);
    order->clients = guard_clients(guard, arena);
    return &order->base;
}

const ProtobufCMessage *access_revoked(struct arena *arena, uint64_t incarnation)
{
    struct error error;
    error_set(&error, ERROR_DENIED,
              "the key of this connection was revoked in the daemon's \"" KEYS_ALLOWED_FILE
              "\" file");
    if (incarnation) {
        Wire__ToAgent *order = order_for(arena, incarnation, WIRE__TO_AGENT__BODY_REJECTED);
        order->rejected = WIRE_NEW(arena, wire__rejected);
        order->rejected->failure = wire_failure(arena, &error);
        order->rejected->wait = true;
        return &order->base;
    }
    Wire__Reply *reply = WIRE_NEW(arena, wire__reply);
    reply->version = WIRE_VERSION;
    reply->body_case = WIRE__REPLY__BODY_FAILURE;
    reply->failure = wire_failure(arena, &error);
    return &reply->base;
}
