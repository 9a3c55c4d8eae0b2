/* An error is a code and a message that gains context on its way up.
 *
 * A function that can fail returns false (or NULL) and fills in the caller's struct error. */
#ifndef PROTO_BASE_ERROR_H
#define PROTO_BASE_ERROR_H

#include <stdbool.h>

/* These numbers travel on the wire. */
enum error_code {
    ERROR_NONE = 0,
    ERROR_INVALID = 1,     /* a wrong program, argument or file */
    ERROR_NOT_FOUND = 2,   /* no such tensor, group, job or file */
    ERROR_MEMORY = 3,      /* it does not fit */
    ERROR_BUSY = 4,        /* a queue is full; try again */
    ERROR_UNAVAILABLE = 5, /* a rank that is needed is down */
    ERROR_LOST = 6,        /* a shard is gone for good */
    ERROR_TIMEOUT = 7,
    ERROR_CANCELLED = 8,
    ERROR_UNREACHABLE = 9, /* the daemon does not answer */
    ERROR_SYSTEM = 10,     /* the operating system, a device or a library failed */
    ERROR_PEER = 11,       /* another rank stopped cooperating, so the cause is likely there */
    ERROR_FATAL = 12,      /* the device is unusable until the agent restarts */
    ERROR_DENIED = 13,
    ERROR_PROTOCOL = 14,
};

struct error {
    enum error_code code;
    char message[1024];
};

/* The arguments may include error->message itself. */
__attribute__((format(printf, 3, 4))) void error_set(struct error *error, enum error_code code,
                                                     const char *format, ...);
/* Puts "CONTEXT: " before the message. */
__attribute__((format(printf, 2, 3))) void error_prefix(struct error *error, const char *format,
                                                        ...);

void error_set_from_errno(struct error *error, const char *verb, const char *path);

/* Returns the code for a value of errno that comes from opening a path or binding an address. */
enum error_code error_code_of(int number);

/* These are for `return fail(...)`. They are macros, so that static analysis sees the false. */
#define fail(...) (error_set(__VA_ARGS__), false)
#define fail_within(...) (error_prefix(__VA_ARGS__), false)
#define fail_as(error, cause) (*(error) = *(cause), false)
/* Fails with errno, as in "cannot read PATH: No such file or directory". */
#define fail_on_file(error, verb, path) (error_set_from_errno(error, verb, path), false)

#endif
