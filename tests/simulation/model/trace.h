/* Prints what happens on stdout, if TSHARD_SIMULATION_TRACE is set. */
#ifndef TESTS_SIMULATION_MODEL_TRACE_H
#define TESTS_SIMULATION_MODEL_TRACE_H

#include "proto/wire/wire.h"

__attribute__((format(printf, 1, 2))) void trace(const char *format, ...);
void trace_message(const char *from, const char *to, const ProtobufCMessage *message);

#endif
