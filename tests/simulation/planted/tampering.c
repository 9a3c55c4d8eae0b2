#include "tests/simulation/planted/tampering.h"

#include <string.h>

#include "tests/simulation/model/world.h"

static struct planted_bug planted;

void tampering_plant(const struct planted_bug *bug)
{
    planted = *bug;
}

static bool passes(void (*hook)(struct passage *), struct passage passage)
{
    if (hook)
        hook(&passage);
    return !passage.is_dropped;
}

ProtobufCBinaryData tamper_with_arrival(struct link *link, ProtobufCBinaryData packed)
{
    if (!planted.to_daemon)
        return packed;
    Wire__ToDaemon *message =
        wire_unpack(&model.arena, &wire__to_daemon__descriptor, packed.data, packed.len);
    if (!passes(planted.to_daemon, (struct passage){link, .to_daemon = message}))
        return (ProtobufCBinaryData){1, (uint8_t *)"\xff"};
    return wire_pack(&model.arena, &message->base);
}

bool tamper_with_departure(struct link *link, void *message)
{
    if (((const ProtobufCMessage *)message)->descriptor == &wire__to_agent__descriptor)
        return passes(planted.to_agent, (struct passage){link, .to_agent = message});
    return passes(link ? planted.to_client : planted.to_ledger,
                  (struct passage){link, .reply = message});
}

bool tamper_with_record(struct record *record)
{
    return passes(planted.to_disk, (struct passage){.record = record});
}

void tamper_with_state(void)
{
    if (planted.after_event)
        planted.after_event();
}

bool tampering_breaks(const char *function)
{
    return planted.broken_function && strcmp(planted.broken_function, function) == 0;
}

Wire__Start *start_in(const Wire__ToDaemon *message)
{
    bool is_start = message->body_case == WIRE__TO_DAEMON__BODY_REQUEST &&
                    message->request->body_case == WIRE__REQUEST__BODY_START;
    return is_start ? message->request->start : NULL;
}

Wire__Program *program_in(const Wire__ToDaemon *message)
{
    const Wire__Start *start = start_in(message);
    return start && start->kind_case == WIRE__START__KIND_PROGRAM ? start->program : NULL;
}

Wire__Done *done_in(const Wire__ToDaemon *message)
{
    return message->body_case == WIRE__TO_DAEMON__BODY_DONE ? message->done : NULL;
}

Wire__Register *registration_in(const Wire__ToDaemon *message)
{
    return message->body_case == WIRE__TO_DAEMON__BODY_REGISTRATION ? message->registration : NULL;
}

Wire__Run *plan_run_in(const Wire__ToAgent *message)
{
    bool has_plan = message->body_case == WIRE__TO_AGENT__BODY_RUN && !run_has_task(message->run);
    return has_plan ? message->run : NULL;
}

Wire__Job *job_in(const Wire__Reply *reply)
{
    return reply->body_case == WIRE__REPLY__BODY_JOB ? reply->job : NULL;
}

Wire__Failure *failure_of(enum error_code code, const char *message)
{
    struct error error;
    error_set(&error, code, "%s", message);
    return wire_failure(&model.arena, &error);
}
