/* Aborting NCCL's communicators without depending on their other members.
 *
 * An abort has two halves. The first raises a flag, which ends the communicator's kernels, and
 * needs nobody else. The second frees its memory, and before that waits until each member on this
 * node that is connected to this rank's proxy thread has aborted too, or died. A frozen member does
 * neither. So aborts run on a thread of their own, and one whose second half does not end soon is
 * left to linger.
 *
 * A lingering abort is in no call of CUDA's and has nothing on a stream, so the device works on. It
 * does keep the communicator's memory. When it resumes, its cudaFree() may wait for the kernels
 * that are running by then. Those end as usual, or by a later abort, whose first half calls no
 * CUDA. */
#ifndef AGENT_CUDA_DEVICE_NCCL_ABORT_H
#define AGENT_CUDA_DEVICE_NCCL_ABORT_H

#include <nccl.h>

/* On return the communicators' work is ending, and their handles must not be used again. */
void nccl_abort(int device_index, const ncclComm_t *handles, size_t count);
/* Counts the aborted communicators of this process that still hold memory. Any thread may ask. */
int nccl_abort_count_lingering(void);

#endif
