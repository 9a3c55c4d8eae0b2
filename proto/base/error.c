#include "proto/base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "proto/base/utf8.h"

void error_set(struct error *error, enum error_code code, const char *format, ...)
{
    char message[sizeof error->message];
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    if (length >= (int)sizeof message) {
        /* Cut between characters, so that the message is still UTF-8. */
        size_t end = sizeof message - sizeof "...";
        while (end > 0 && utf8_is_continuation(message[end]))
            end--;
        memcpy(message + end, "...", sizeof "...");
    }
    error->code = code;
    memcpy(error->message, message, strlen(message) + 1);
}

void error_prefix(struct error *error, const char *format, ...)
{
    char context[sizeof error->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(context, sizeof context, format, arguments);
    va_end(arguments);
    error_set(error, error->code, "%s: %s", context, error->message);
}

void error_set_from_errno(struct error *error, const char *verb, const char *path)
{
    error_set(error, error_code_of(errno), "cannot %s %s: %s", verb, path, strerror(errno));
}

enum error_code error_code_of(int number)
{
    switch (number) {
    case ENOENT:
        return ERROR_NOT_FOUND;
    case EACCES:
    case EPERM:
    case EROFS:
        return ERROR_DENIED;
    case EINVAL:
    case EISDIR:
    case ELOOP:
    case ENAMETOOLONG:
    case ENOTDIR:
        return ERROR_INVALID;
    case EADDRINUSE:
        return ERROR_BUSY;
    case EADDRNOTAVAIL:
        return ERROR_UNREACHABLE;
    default:
        return ERROR_SYSTEM;
    }
}
