/* The conventions that all public calls share: statuses, options, timeouts and descriptions. */
#ifndef CLIENT_LIBRARY_CALL_H
#define CLIENT_LIBRARY_CALL_H

#include "proto/base/arena.h"
#include "proto/base/error.h"
#include "tshard.h"

/* The two statuses that never travel on the wire. */
#define ERROR_PENDING ((enum error_code)TSHARD_PENDING)
#define ERROR_INTERRUPTED ((enum error_code)TSHARD_INTERRUPTED)

#define NO_DEADLINE INT64_MAX

/* Ends a public call. If it failed, `error` becomes the thread's message. */
tshard_status call_end(bool succeeded, const struct error *error);
/* Ends a call whose handle is NULL. It repeats the thread's latest failure, which is likely why. */
tshard_status call_without_handle(void);
/* Refuses a NULL argument, calling it `what`. */
#define call_require(pointer, what, error)                                                         \
    ((pointer) != NULL || fail(error, ERROR_INVALID, "%s is NULL", what))
bool call_require_strings(const char *const *strings, size_t count, struct error *error);

/* Fills `known` from the caller's options, which may be NULL, or of another release's size. So
 * that this stays sound, a new field must start past the old size, never in its padding. */
bool call_options(void *known, size_t size, const void *given, struct error *error);
bool call_selection(tshard_selection *known, const tshard_selection *given, struct error *error);
/* Returns a time on the clock of clock_milliseconds(), or NO_DEADLINE for a negative timeout. */
int64_t call_deadline(int64_t timeout_ms);

/* Returns a copy of `value` for tshard_free(), which takes over the arena that it points into. */
const void *description_seal(struct arena *arena, const void *value, size_t size);

#endif
