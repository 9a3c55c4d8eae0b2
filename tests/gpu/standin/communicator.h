/* NCCL's communicators, and the launches that run on them.
 *
 * The operations of one group make one launch. It is ncclInProgress until each of its communicators
 * has been polled past that state, and only then joins its stream. When the stream reaches it, each
 * operation sends a message to every member it involves, and ends when it has one from each. So a
 * send waits for its receive, and every rank sees what the others think they are doing. */
#ifndef TESTS_GPU_STANDIN_COMMUNICATOR_H
#define TESTS_GPU_STANDIN_COMMUNICATOR_H

#include "tests/gpu/standin/link.h"
#include "tests/gpu/standin/stream.h"

struct launch;

struct ncclComm {
    int rank, size, device;
    ncclResult_t state;
    bool seen_in_progress, connects_in_vain, aborted;
    struct bootstrap *bootstrap; /* NULL once the communicator is connected */
    struct launch *launching;    /* its launch that is ncclInProgress, or NULL */
    struct mark last_launch;
    struct ncclComm *prev, *next, *next_aborted;
    struct link *links[];
};

struct operation {
    struct signature signature;
    ncclComm_t communicator;
    int peer; /* the other end of a send or a receive */
    const void *source;
    void *target;
    cudaStream_t stream;
    /* While the operation runs, these hold a copy of its source and each member's message. */
    char *contribution;
    struct message **received;
    struct operation *prev, *next;
};

/* communicator.c defines these two. */
ncclComm_t communicators_all(void);
/* Adds a copy of the operation to the thread's group, or launches it alone. This takes the lock
 * itself. */
ncclResult_t group_add(const struct operation *operation);

/* launch.c defines these three. A new launch takes over the list of operations. */
void launch_create(struct operation *operations);
/* Moves a communicator past its launch's ncclInProgress. */
void launch_acknowledge(ncclComm_t communicator);
/* Lets a device's launches run, for a rank that waits for something else. */
void launches_advance(int device);

/* operation.c defines the rest. */
const char *operation_name(enum operation_kind kind);
void operation_check(const struct operation *operation);
bool operation_involves(const struct operation *operation, int member);
/* Copies the source into the operation's contribution. */
void operation_start(struct operation *operation);
/* Returns the part of the contribution that `member` gets. */
char *operation_payload(const struct operation *operation, int member, size_t *bytes);
/* Writes the target from what was received. */
void operation_finish(const struct operation *operation);
void operation_destroy(struct operation *operation);

#endif
