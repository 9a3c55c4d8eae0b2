/* The kernels that evaluate a formula, and the form in which they take it. This header is C and
 * C++.
 *
 * A thread runs the codes on LANES neighbouring positions at once, which spreads the cost of
 * decoding them. The latest result stays in registers. Only one that is needed after the next code
 * goes to a slot. Slots are in the thread's local memory if they are few, and else in scratch
 * memory. More local memory would be taken for every thread that the GPU can hold, and for good. */
#ifndef AGENT_CUDA_FORMULA_INTERPRETER_H
#define AGENT_CUDA_FORMULA_INTERPRETER_H

#include "proto/tensor/half.h"
#include "proto/tensor/primitive.h"
#include "proto/tensor/view.h"

struct device;

enum {
    LANES = 8, /* 16 bytes of bf16 */
    /* The sources, then the targets, then a counter for each dim. */
    FIRST_TARGET = MAX_FORMULA_SOURCES,
    FIRST_POSITION = FIRST_TARGET + MAX_FORMULA_TARGETS,
    MAX_ACCESSES = FIRST_POSITION + MAX_DIMS,
    MAX_CODES = 2 * (MAX_INSTRUCTIONS + MAX_FORMULA_TARGETS),
    MAX_SLOTS = MAX_INSTRUCTIONS + MAX_FORMULA_TARGETS,
    /* An argument is a slot, or one of these. */
    LATEST = MAX_SLOTS,
    FIRST_CONSTANT,
    /* With the rest of a kernel's frame, this stays under the 1 KiB that every thread has anyway.
     */
    LOCAL_SLOT_BYTES = 768,
    LOCAL_WIDE_SLOTS = LOCAL_SLOT_BYTES / LANES / sizeof(uint64_t),
    LOCAL_NARROW_SLOTS = LOCAL_SLOT_BYTES / LANES / sizeof(uint32_t),
};

/* These follow enum operation, whose LOAD fetches bits, and whose CONVERT is one conversion. */
enum {
    CODE_STORE = OPERATION_COUNT,
    CODE_ACCUMULATE,
};

/* In this order its bytes never look like an address, which the tests' stand-in would refuse. */
struct code {
    uint8_t arguments[3];
    uint8_t argument_count;
    uint8_t index; /* an access, a total, or the dtype that is converted from */
    uint8_t dtype; /* of the result, or of what is stored */
    uint8_t operation;
    uint8_t slot; /* that keeps the result, or LATEST */
};

/* A target that is reduced. The running value of the first is in slot 0, and so on. */
struct total {
    uint64_t identity;
    enum reduction reduction;
    enum dtype dtype, stored;
    int access;
};

struct bytecode {
    int code_count, total_count, slot_count;
    int narrow; /* it computes in f32 alone, and nothing that it stores or loads is larger */
    struct code codes[MAX_CODES];
    uint64_t constants[MAX_INSTRUCTIONS];
    struct total totals[MAX_FORMULA_TARGETS];
};

struct access {
    char *data;
    int64_t stride[MAX_DIMS]; /* in bytes; a counter's is 0 or 1 */
};

/* The innermost dim comes first. Lanes run along it, and its extent counts packs of them.
 *
 * The dims that are not reduced make up the cells, and the others each cell's steps. A cell is
 * shared by `parts` threads. If that is more than one, they leave their totals in
 * partials[total][part][cell][lane], which has one lane if the lanes are reduced. */
struct layout {
    int dims;
    unsigned reduced;
    int64_t large; /* whether cells or steps cannot be counted in 31 bits */
    int64_t extent[MAX_DIMS];
    int64_t columns; /* the innermost extent, in elements */
    int64_t first_cell, cells, steps, parts;
    uint64_t *partials;
    /* If the slots are in scratch memory, only this many threads work, and else it is 0. */
    int64_t spilling_threads;
    uint64_t *spilled_slots; /* [thread][slot][lane] */
    struct access accesses[MAX_ACCESSES];
};

PORTABLE int lanes_kept(const struct layout *layout)
{
    return layout->reduced & 1 ? 1 : LANES;
}

PORTABLE int bytecode_is_narrow_and_local(const struct bytecode *bytecode)
{
    return bytecode->narrow && bytecode->slot_count <= LOCAL_NARROW_SLOTS;
}

bool kernel_interpret(struct device *device, const struct bytecode *bytecode,
                      const struct layout *layout, struct error *error);
/* Folds the first `from` parts into the first `to`, and if that is 1, into the targets. */
bool kernel_fold(struct device *device, const struct bytecode *bytecode,
                 const struct layout *layout, int64_t from, int64_t to, struct error *error);

#endif
