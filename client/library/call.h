/* The conventions of every public call: statuses, option structs, timeouts and descriptions. */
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
/* Ends a call whose handle is NULL, as the failure that left it so ended. */
tshard_status call_without_handle(void);
/* Refuses a NULL argument, calling it `what`. */
#define call_require(pointer, what, error)                                                         \
    ((pointer) != NULL || fail(error, ERROR_INVALID, "%s is NULL", what))
bool call_require_strings(const char *const *strings, size_t count, struct error *error);

/* Fills `known` from the caller's options, which may be NULL, or of another release's size. So
 * that this stays sound, a new field must start past the old size, never in its padding. */
bool call_options(void *known, size_t size, const void *given, struct error *error);
bool call_selection(tshard_selection *known, const tshard_selection *given, struct error *error);
/* On the clock of clock_milliseconds(). A negative timeout has no deadline. */
int64_t call_deadline(int64_t timeout_ms);

/* A copy of `value` for tshard_free(). It takes over the arena that `value` points into. */
const void *description_seal(struct arena *arena, const void *value, size_t size);

#endif
