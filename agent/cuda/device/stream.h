/* A lane's CUDA stream, and every wait for it.
 *
 * CUDA's own waits cannot be interrupted, and nor can a launch into a full queue, so behind a
 * collective whose peer has died either would last for ever. So waits here poll, and the host is
 * kept only a short way ahead of the GPU. One thread at a time uses a stream. */
#ifndef AGENT_CUDA_DEVICE_STREAM_H
#define AGENT_CUDA_DEVICE_STREAM_H

#include "agent/backend.h"
#include "agent/cuda/device/library_errors.h"

enum {
    STREAM_MARKS = 8
};

/* An NCCL communicator, as a stream sees it. */
struct watch {
    ncclComm_t handle;
    const char *call;          /* the latest one, to which a late error is put down */
    struct watch *prev, *next; /* prev is NULL unless it is watched */
};

struct stream {
    cudaStream_t handle;
    const struct abort_signal *abort; /* NULL while it is to be ignored */
    struct watch *watches;            /* communicators with unfinished work */
    cudaEvent_t marks[STREAM_MARKS];  /* a ring of points that the GPU has yet to pass */
    int next_mark;
    int64_t unmarked_cost;
};

/* Starts from a zeroed struct. Close it even if this fails. */
bool stream_open(struct stream *stream, const struct abort_signal *abort, struct error *error);
void stream_close(struct stream *stream);

/* Call before queueing work that takes about as long as moving `bytes` through the GPU's memory. */
bool stream_admit(struct stream *stream, int64_t bytes, struct error *error);
bool stream_await_event(struct stream *stream, cudaEvent_t event, struct error *error);
/* Waits until NCCL is done with the latest call on each watched communicator. Only then is that
 * work on the stream. */
bool stream_await_nccl(struct stream *stream, struct error *error);
/* Waits for all the work, and stops watching its communicators. */
bool stream_finish(struct stream *stream, struct error *error);

void stream_watch(struct stream *stream, struct watch *watch, const char *call);
void stream_unwatch(struct stream *stream, struct watch *watch);

#endif
