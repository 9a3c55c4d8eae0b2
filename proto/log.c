#include "proto/log.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *const level_names[] = {
    [LOG_ERR] = "error", [LOG_WARNING] = "warning", [LOG_INFO] = "info", [LOG_DEBUG] = "debug"};

static const char *log_name = "tshard";
static int log_level = LOG_INFO;
static bool to_journal;

bool log_open(const char *name, const char *level)
{
    log_name = name;
    to_journal = getenv("JOURNAL_STREAM") != NULL;
    for (int priority = 0; priority <= LOG_DEBUG; priority++) {
        if (level_names[priority] && strcmp(level, level_names[priority]) == 0) {
            log_level = priority;
            return true;
        }
    }
    return false;
}

void log_event(int priority, const char *format, ...)
{
    if (priority > log_level)
        return;
    char line[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    /* Users' names and paths must not forge a line or drive a terminal. */
    for (char *c = line; *c; c++)
        if (iscntrl((unsigned char)*c))
            *c = ' ';
    if (to_journal)
        fprintf(stderr, "<%d>%s\n", priority, line);
    else
        fprintf(stderr, "%s: %s: %s\n", log_name, level_names[priority], line);
}
