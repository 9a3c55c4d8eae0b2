/* The table behind which a device computes and communicates.
 *
 * A back end is a module, tshard-cpu.so or tshard-cuda.so, that exports one struct backend named
 * tshard_backend. It knows nothing of sharding: the planner has done all that is subtle, and has
 * promised what the comments below call given.
 *
 * All calls come from the executor's thread, unless noted. Work takes effect in the order of the
 * calls, but may still be under way when a call returns; finish() waits for it. Every wait ends
 * with ERROR_CANCELLED soon after the abort signal is raised, and so does long arithmetic.
 *
 * After any failure or abort the executor calls recover() before it computes again. A failure
 * that is probably another rank's is ERROR_PEER. One that spoils the device is ERROR_FATAL, and
 * the agent exits. Messages name the library's call, its own words, and the likely remedy.
 *
 * Given: no view is empty; each lies within its buffer; a target does not repeat an element or
 * overlap a source, unless noted. Integer arithmetic wraps around. bf16 and f16 are computed in
 * f32 and rounded once. */
#ifndef AGENT_BACKEND_H
#define AGENT_BACKEND_H

#include <stdatomic.h>

#include "proto/tensor/primitive.h"
#include "proto/tensor/view.h"

enum {
    BACKEND_ABI = 2,
    MAX_CARD_BYTES = 8192,
};

struct device;
struct communicator;

/* Device memory, aligned to 256 bytes. A back end may make this the head of a larger struct. */
struct buffer {
    char *data;
    int64_t bytes;
};

struct operand {
    struct buffer *buffer;
    struct view view;
};

/* Raised by the control thread. The descriptor is readable for as long as the flag is set; a back
 * end may poll it, and never reads it. */
struct abort_signal {
    atomic_bool raised;
    int descriptor;
};

struct device_options {
    int index;             /* the N of cuda:N */
    int threads;           /* for arithmetic on the CPU */
    const char *interface; /* for traffic between ranks; NULL leaves it to the library */
    const struct abort_signal *abort;
};

struct device_facts {
    int64_t memory_bytes;       /* what tensors may take, if --memory does not say */
    int64_t communicator_bytes; /* what each communicator takes out of that */
    char libraries[256];        /* names and versions, which should match across a group */
    char driver[128];           /* empty on the CPU */
    char identity[64];          /* the GPU's UUID; empty on the CPU */
};

/* The executor's lane is ordered with its work. The transfer thread's lane never waits for that
 * work and ignores the abort signal; it only touches buffers that no unfinished work writes. */
enum lane {
    LANE_EXECUTOR,
    LANE_TRANSFER
};

/* Evaluates the instructions at each position of `shape`, and hands some of their values to the
 * targets. Every elementwise op and reduction is one of these, and so is a fused chain of them.
 *
 * Views have that shape, any strides, and any type but c64. Loads and stores convert as
 * agent/element.h says. A target with a reduction (sum, max or min) is arithmetic or bool, has the
 * stride 0 in the dims whose bits are set in `reduced`, and is overwritten with the reduction over
 * them. That is done in the instruction's type or a wider one, a sum's error grows far slower than
 * its length, and max and min propagate NaN. A target with no reduction may be the very view that a
 * source is: at each position, all loads come before any store.
 *
 * Each instruction is rounded by itself, and a value that is not reduced depends only on the loaded
 * elements, so fusing changes no bit of it. The order of a reduction depends on shape and strides
 * only, not on threads or addresses, so replicas stay alike. If every view, and every position, is
 * ordered once they are coalesced, it depends only on their shape and on which dims are reduced. */
struct formula {
    struct shape shape;
    unsigned reduced;
    int source_count, instruction_count, target_count;
    struct operand sources[MAX_FORMULA_SOURCES];
    struct instruction instructions[MAX_INSTRUCTIONS];
    struct formula_target {
        struct operand operand;
        int instruction;
        enum reduction reduction;
    } targets[MAX_FORMULA_TARGETS];
};

/* Pairs each element of `picked` with the element of `table` at the same position, except along
 * `dim`, where that is the element of `index` less `first`. An index that then falls outside the
 * table has no partner.
 *
 * Given: `index` is i64 or i32, with the shape of `picked`. `table` has that shape too, but for
 * `dim`, and the type of `picked`, which is arithmetic or, for take(), bool. Strides are any. */
struct indexing {
    struct operand table, picked, index;
    int dim;
    int64_t first;
};

/* The k best of each row of source[rows, n], best first, into the dense values[rows, k] and
 * indices[rows, k], which is i64. Given: 1 <= k <= n, an arithmetic type, and any strides. */
struct selection {
    struct operand source, values, indices;
    enum preference preference;
};

/* target[batch, m, n] = left[batch, m, k] x right[batch, k, n] + bias[n], overwriting the target.
 * Given: the sides have one arithmetic type, and the target and the bias have that too, or are f32
 * where the sides are bf16 or f16. The bias is added before the one rounding. In `left` and `right`
 * one of the last two strides is 1 and the other is at least the extent of that dim, and the batch
 * stride is anything, 0 too. The target is such a view whose last stride is 1. The bias is dense,
 * or has no buffer. Offsets are arbitrary, so only an element's alignment can be assumed. f32 is
 * not lowered to TF32. */
struct gemm {
    struct operand target, left, right, bias;
};

/* Fills a dense target of an arithmetic type. The element at index i has the position
 * `position` + the sum of i[d] * position_stride[d], and agent/element.h gives its value. */
struct fill {
    enum fill_kind kind;
    struct operand target;
    struct scalar first, step;
    uint64_t seed;
    int64_t position;
    int64_t position_stride[MAX_DIMS];
};

/* With NCCL's meaning. Views are dense and one-dimensional; n is a count, P the communicator's
 * size (2 or more), and `peer` a member: the other end, or the root.
 *
 *                    source             target
 *   SEND, RECEIVE    n                  n                 each has only its own side
 *   ALL_REDUCE       n                  n                 every member gets the same bits
 *   REDUCE_SCATTER   P * n              n
 *   REDUCE           n                  n, on the root
 *   ALL_GATHER       n                  P * n
 *   BROADCAST        n, on the root     n                 on the root they may be the same view
 *
 * Given: what only moves is u8, and no rank sends to itself. A reduction is the sum or the product
 * of f64, f32, i64 or i32, or the max or min of an integer type; its order, and so its rounding, is
 * the back end's. The planner builds averages, NaN-aware max and min, and reductions of bf16 and
 * f16, which NCCL would round at each step, from other steps. */
struct transfer {
    enum transfer_kind kind;
    struct communicator *communicator;
    int peer;
    enum reduction reduction;
    struct operand source, target;
};

struct card {
    size_t size;
    unsigned char data[MAX_CARD_BYTES];
};

struct backend {
    int abi;
    /* A buffer's data is host memory and each call finishes its work, so files and sockets can
     * use it directly. */
    bool host_memory;

    /* open() and close() may run on another thread than the executor's, while it does not. */
    struct device *(*open)(const struct device_options *options, struct device_facts *facts,
                           struct error *error);
    void (*close)(struct device *device);

    /* The contents are undefined. Freed memory is pooled, without ever raising the process's
     * footprint much above the most that was in use at once. */
    struct buffer *(*allocate)(struct device *device, int64_t bytes, struct error *error);
    /* From any thread. Work already asked for may still use the buffer. */
    void (*release)(struct device *device, struct buffer *buffer);
    /* Gives pooled memory back to the system. Called when the agent has been idle for a while. */
    void (*trim)(struct device *device);

    /* `host` is any memory, and is done with on return. On LANE_TRANSFER a write is complete on
     * return too. Offsets are in bytes. */
    bool (*write)(struct device *device, enum lane lane, struct buffer *buffer, int64_t offset,
                  const void *host, int64_t bytes, struct error *error);
    bool (*read)(struct device *device, enum lane lane, const struct buffer *buffer, int64_t offset,
                 void *host, int64_t bytes, struct error *error);

    /* Views of one shape. Equal types, of any kind, are copied bit for bit. Else both are
     * arithmetic, and are converted as agent/element.h says. */
    bool (*copy)(struct device *device, const struct operand *target, const struct operand *source,
                 struct error *error);
    /* target[outer, inner] from source[outer, count, inner], both dense and of one arithmetic
     * type, combining in order of `count`. Max and min propagate NaN. A floating average is the
     * sum, in f64, over the count. An integer one truncates the exact sum's quotient. */
    bool (*reduce)(struct device *device, enum reduction reduction, const struct operand *target,
                   const struct operand *source, struct error *error);
    bool (*formula)(struct device *device, const struct formula *formula, struct error *error);
    /* Overwrites each element of `picked` with its partner, or with 0. */
    bool (*take)(struct device *device, const struct indexing *indexing, struct error *error);
    /* Overwrites each element of `table` with the sum of its partners, added in order of `dim` and
     * in f32 at least. */
    bool (*spread)(struct device *device, const struct indexing *indexing, struct error *error);
    bool (*select)(struct device *device, const struct selection *selection, struct error *error);
    bool (*gemm)(struct device *device, const struct gemm *gemm, struct error *error);
    bool (*fill)(struct device *device, const struct fill *fill, struct error *error);

    /* Local and quick. Gives this member's card, which may be empty. */
    struct communicator *(*communicator_open)(struct device *device, int member, int size,
                                              bool one_node, struct card *card,
                                              struct error *error);
    /* Every member calls this, with the cards of all in order. */
    bool (*communicator_connect)(struct device *device, struct communicator *communicator,
                                 const struct card *cards, struct error *error);
    /* Needs nothing of the other members, which may be dead, and ignores the abort signal. Ends
     * any work that is stuck on these communicators, connected or not. */
    void (*communicators_close)(struct device *device, struct communicator **communicators,
                                size_t count);
    /* From any thread, and may be NULL. How many closed communicators still hold their memory,
     * because the library frees it only with the help of a member that is frozen. */
    int (*communicators_lingering)(void);
    /* One launch, which may span communicators. Given: the ranks' launches are cut from one list,
     * so sends and receives pair up in order within a launch, and no transfer reads what another
     * in its launch writes. */
    bool (*communicate)(struct device *device, const struct transfer *transfers, size_t count,
                        struct error *error);

    bool (*finish)(struct device *device, struct error *error);
    /* Called once every communicator is closed, and ignoring the abort signal: waits out what is
     * left of the failed work. Until then its buffers are not released. False is fatal. */
    bool (*recover)(struct device *device, struct error *error);
};

#endif
