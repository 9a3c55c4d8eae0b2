/* One GPU, and the functions from which device.c makes the back end's table. agent/backend.h says
 * what each of them does. */
#ifndef AGENT_CUDA_DEVICE_DEVICE_H
#define AGENT_CUDA_DEVICE_DEVICE_H

#include "agent/cuda/device/stream.h"
#include "agent/operand.h"

enum {
    LANE_COUNT = 2,
    STAGE_BYTES = 32 << 20, /* work in stages goes in batches that need no more scratch memory */
};

struct device {
    int index;
    int multiprocessors;
    struct stream streams[LANE_COUNT];
    struct memory *memory;
    struct recipes *recipes;
    void *loaded_kernels; /* a tsearch() tree of their addresses */
};

/* CUDA's current device belongs to the thread, so every way into the back end starts here. */
bool device_enter(const struct device *device, struct error *error);

/* memory.c. Close the memory even if opening it fails. */
bool memory_open(struct device *device, struct error *error);
void memory_close(struct device *device);
struct buffer *memory_allocate(struct device *device, int64_t bytes, struct error *error);
void memory_release(struct device *device, struct buffer *buffer);
void memory_trim(struct device *device);
/* As memory_trim(), and so waits for the executor's work. */
bool memory_empty_pool(struct device *device, struct error *error);
/* At least `bytes` for the primitive at hand, until the next allocation or call of this. It comes
 * out of the memory that tensors may not take, and is kept until the pool is emptied. */
struct buffer *memory_scratch(struct device *device, int64_t bytes, struct error *error);
bool memory_write(struct device *device, enum lane lane, struct buffer *buffer, int64_t offset,
                  const void *host, int64_t bytes, struct error *error);
bool memory_read(struct device *device, enum lane lane, const struct buffer *buffer, int64_t offset,
                 void *host, int64_t bytes, struct error *error);

/* elementwise.c */
bool elementwise_copy(struct device *device, const struct operand *target,
                      const struct operand *source, struct error *error);
bool elementwise_reduce(struct device *device, enum reduction reduction,
                        const struct operand *target, const struct operand *source,
                        struct error *error);
bool elementwise_fill(struct device *device, const struct fill *fill, struct error *error);

/* formula.c */
bool formula_run(struct device *device, const struct formula *formula, struct error *error);

/* indexing.c */
bool indexing_take(struct device *device, const struct indexing *indexing, struct error *error);
bool indexing_spread(struct device *device, const struct indexing *indexing, struct error *error);

/* ranking.c */
bool ranking_select(struct device *device, const struct selection *selection, struct error *error);

/* gemm.c */
bool gemm_run(struct device *device, const struct gemm *gemm, struct error *error);

/* communicator.c. NCCL reads its settings once, so they come before any other call of it. */
void communicators_configure(const char *interface);
struct communicator *communicator_open(struct device *device, int member, int size, bool one_node,
                                       struct card *card, struct error *error);
bool communicator_connect(struct device *device, struct communicator *communicator,
                          const struct card *cards, struct error *error);
void communicators_close(struct device *device, struct communicator **communicators, size_t count);
bool communicate(struct device *device, const struct transfer *transfers, size_t count,
                 struct error *error);

#endif
