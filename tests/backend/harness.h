/* The one open device of a test process, and the way its tests fail. */
#ifndef TESTS_BACKEND_HARNESS_H
#define TESTS_BACKEND_HARNESS_H

#include "tests/backend/perform.h"
#include "tests/suite.h"

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

extern const struct backend *backend;
extern struct device *device;
extern struct device_facts facts;
/* The error of the calls that the test's main thread makes. */
extern struct error failure;

bool harness_backend_is(const char *name);
void harness_open(int threads, const char *interface);
void harness_close(void);

void abort_raise(void);
/* Raises the abort signal from another thread, once this one has had time to start waiting. */
void abort_raise_soon(void);
void abort_lower(void);

/* Names the random case at hand, for the message of a failure. */
__attribute__((format(printf, 1, 2))) void harness_describe(const char *format, ...);
__attribute__((format(printf, 3, 4), noreturn)) void harness_fail(const char *file, int line,
                                                                  const char *format, ...);

/* Unlike ck_assert(), these write nothing when they pass, so they suit loops and forked ranks. */
#define require(condition, ...)                                                                    \
    ((condition) ? (void)0 : harness_fail(__FILE__, __LINE__, __VA_ARGS__))
#define require_success(call) require(call, "%s", failure.message)

/* Returns zeroed memory that the caller frees, or fails the test. */
void *host_allocate(int64_t bytes);

#endif
