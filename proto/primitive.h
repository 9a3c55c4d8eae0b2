/* The words in which the planner tells agents what to compute. agent/backend.h says exactly what
 * each means. These numbers travel on the wire. */
#ifndef PROTO_PRIMITIVE_H
#define PROTO_PRIMITIVE_H

#include <stdint.h>

/* A number, as `real` where the type at hand is floating and as `integer` where it is not. */
struct scalar {
    double real;
    int64_t integer;
};

enum map_function {
    MAP_ADD,
    MAP_SUBTRACT,
    MAP_MULTIPLY,
    MAP_DIVIDE,
    MAP_FUNCTION_COUNT
};

enum fill_kind {
    FILL_CONSTANT,
    FILL_RANGE,
    FILL_UNIFORM,
    FILL_NORMAL,
    FILL_KIND_COUNT
};

enum transfer_kind {
    TRANSFER_SEND,
    TRANSFER_RECEIVE,
    TRANSFER_ALL_REDUCE,
    TRANSFER_REDUCE_SCATTER,
    TRANSFER_REDUCE,
    TRANSFER_ALL_GATHER,
    TRANSFER_BROADCAST,
    TRANSFER_KIND_COUNT
};

#endif
