#include "client/library/call.h"

#include <stdalign.h>
#include <string.h>

#include "proto/base/units.h"

_Static_assert((int)TSHARD_PROTOCOL == ERROR_PROTOCOL, "the two lists of codes must agree");

struct description {
    struct arena arena;
    alignas(max_align_t) char value[];
};

static _Thread_local struct error latest;

const char *tshard_message(void)
{
    return latest.message;
}

const char *tshard_status_name(tshard_status status)
{
    static const char *const names[] = {
        [TSHARD_OK] = "ok",
        [TSHARD_INVALID] = "invalid",
        [TSHARD_NOT_FOUND] = "not_found",
        [TSHARD_NO_MEMORY] = "no_memory",
        [TSHARD_BUSY] = "busy",
        [TSHARD_UNAVAILABLE] = "unavailable",
        [TSHARD_LOST] = "lost",
        [TSHARD_TIMEOUT] = "timeout",
        [TSHARD_CANCELLED] = "cancelled",
        [TSHARD_UNREACHABLE] = "unreachable",
        [TSHARD_SYSTEM] = "system",
        [TSHARD_PEER] = "peer",
        [TSHARD_FATAL] = "fatal",
        [TSHARD_DENIED] = "denied",
        [TSHARD_PROTOCOL] = "protocol",
        [TSHARD_PENDING] = "pending",
        [TSHARD_INTERRUPTED] = "interrupted",
    };
    return (size_t)status < COUNT_OF(names) && names[status] ? names[status] : "unknown";
}

const char *tshard_version(void)
{
    return TSHARD_VERSION;
}

tshard_status call_end(bool succeeded, const struct error *error)
{
    if (succeeded)
        return TSHARD_OK;
    latest = *error;
    return (tshard_status)latest.code;
}

tshard_status call_without_handle(void)
{
    if (latest.code == ERROR_NONE || latest.code == ERROR_PENDING)
        error_set(&latest, ERROR_INVALID, "the handle is NULL");
    return (tshard_status)latest.code;
}

bool call_options(void *known, size_t size, const void *given, struct error *error)
{
    memset(known, 0, size);
    if (!given)
        return true;
    size_t given_size = *(const size_t *)given;
    if (given_size < sizeof given_size || given_size % sizeof given_size || given_size > 4096)
        return fail(error, ERROR_INVALID, "the options' size is %zu; set it to their sizeof",
                    given_size);
    for (size_t i = size; i < given_size; i++)
        if (((const char *)given)[i])
            return fail(error, ERROR_INVALID,
                        "an option is set that libtshard " TSHARD_VERSION " does not have");
    memcpy(known, given, given_size < size ? given_size : size);
    return true;
}

int64_t call_deadline(int64_t timeout_ms)
{
    int64_t deadline;
    if (timeout_ms < 0 || __builtin_add_overflow(clock_milliseconds(), timeout_ms, &deadline))
        return NO_DEADLINE;
    return deadline;
}

const void *description_seal(struct arena *arena, const void *value, size_t size)
{
    struct description *description = arena_allocate(arena, 1, sizeof *description + size);
    arena_move(&description->arena, arena);
    return memcpy(description->value, value, size);
}

void tshard_free(const void *description)
{
    if (description)
        arena_free((struct arena *)((char *)description - offsetof(struct description, value)));
}

bool call_require_strings(const char *const *strings, size_t count, struct error *error)
{
    for (size_t i = 0; i < count; i++)
        if (!strings || !strings[i])
            return fail(error, ERROR_INVALID, "string %zu of a list of %zu is NULL", i, count);
    return true;
}

bool call_selection(tshard_selection *known, const tshard_selection *given, struct error *error)
{
    return call_options(known, sizeof *known, given, error) &&
           call_require_strings(known->patterns, known->pattern_count, error);
}
