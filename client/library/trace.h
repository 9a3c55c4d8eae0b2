/* Turns a job's trace into a timeline in the Trace Event format, which Perfetto opens. */
#ifndef CLIENT_LIBRARY_TRACE_H
#define CLIENT_LIBRARY_TRACE_H

#include "proto/wire/wire.h"
#include "tshard.h"

/* Describes a packed Wire__Trace in `arena`, or returns NULL if that is malformed. */
const tshard_trace_info *describe_trace(struct arena *arena, ProtobufCBinaryData packed,
                                        struct error *error);

#endif
