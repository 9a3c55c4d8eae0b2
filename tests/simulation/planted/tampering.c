#include "tests/simulation/planted/tampering.h"

#include "tests/simulation/model/world.h"

static struct planted_bug planted;

void tampering_plant(const struct planted_bug *bug)
{
    planted = *bug;
}

ProtobufCBinaryData tamper_with_arrival(struct link *link, ProtobufCBinaryData packed)
{
    if (!planted.to_daemon)
        return packed;
    Wire__ToDaemon *message =
        wire_unpack(&model.arena, &wire__to_daemon__descriptor, packed.data, packed.len);
    if (!planted.to_daemon(link, message))
        return (ProtobufCBinaryData){1, (uint8_t *)"\xff"};
    return wire_pack(&model.arena, &message->base);
}

bool tamper_with_departure(struct link *link, void *message)
{
    if (((const ProtobufCMessage *)message)->descriptor == &wire__to_agent__descriptor)
        return !planted.to_agent || planted.to_agent(link, message);
    return !planted.to_client || planted.to_client(link, message);
}

bool tamper_with_record(struct record *record)
{
    return !planted.to_disk || planted.to_disk(record);
}

void tamper_with_state(void)
{
    if (planted.after_event)
        planted.after_event();
}
