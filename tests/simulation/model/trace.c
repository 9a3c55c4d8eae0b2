/* This file also stands in for proto/base/log.c, so that the daemon's log is a part of the trace.
 */
#include "tests/simulation/model/trace.h"
#include "proto/base/log.h"

#include <stdarg.h>
#include <stdio.h>

#include "tests/simulation/model/world.h"

__attribute__((format(printf, 2, 0))) static void print_line(const char *prefix, const char *format,
                                                             va_list arguments)
{
    if (!model.traces)
        return;
    printf("%6ld %s", model.now, prefix);
    vprintf(format, arguments);
    putchar('\n');
    fflush(stdout);
}

void trace(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    print_line("", format, arguments);
    va_end(arguments);
}

void log_event(int priority, const char *format, ...)
{
    (void)priority;
    va_list arguments;
    va_start(arguments, format);
    print_line("log: ", format, arguments);
    va_end(arguments);
}

static void print_message(const ProtobufCMessage *message);

/* Ids are printed in hexadecimal, which shows their epoch. Bytes and real numbers are left out. */
static void print_value(const ProtobufCFieldDescriptor *field, const void *values, size_t index)
{
    if (field->type == PROTOBUF_C_TYPE_MESSAGE) {
        const ProtobufCMessage *message = ((const ProtobufCMessage *const *)values)[index];
        if (message) {
            printf(" %s {", field->name);
            print_message(message);
            printf(" }");
        }
    } else if (field->type == PROTOBUF_C_TYPE_STRING) {
        const char *text = ((const char *const *)values)[index];
        if (text && *text)
            printf(" %s=\"%s\"", field->name, text);
    } else if (field->type == PROTOBUF_C_TYPE_UINT64 || field->type == PROTOBUF_C_TYPE_INT64) {
        uint64_t number = ((const uint64_t *)values)[index];
        if (number)
            printf(number >> 32 ? " %s=%#lx" : " %s=%lu", field->name, number);
    } else if (field->type == PROTOBUF_C_TYPE_UINT32 || field->type == PROTOBUF_C_TYPE_BOOL) {
        uint32_t number = ((const uint32_t *)values)[index];
        if (number || field->label == PROTOBUF_C_LABEL_REPEATED)
            printf(" %s=%u", field->name, number);
    }
}

static void print_message(const ProtobufCMessage *message)
{
    for (unsigned i = 0; i < message->descriptor->n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &message->descriptor->fields[i];
        const void *value = (const char *)message + field->offset;
        const void *quantifier = (const char *)message + field->quantifier_offset;
        if (field->label == PROTOBUF_C_LABEL_REPEATED)
            for (size_t n = 0; n < *(const size_t *)quantifier; n++)
                print_value(field, *(const void *const *)value, n);
        else if (!(field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF) ||
                 *(const uint32_t *)quantifier == field->id)
            print_value(field, value, 0);
    }
}

void trace_message(const char *from, const char *to, const ProtobufCMessage *message)
{
    if (!model.traces || !message)
        return;
    printf("%6ld %s -> %s:", model.now, from, to);
    print_message(message);
    putchar('\n');
    fflush(stdout);
}
