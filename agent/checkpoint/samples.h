/* The checksums of parts of files. By them the daemon learns whether a file still holds a tensor,
 * and whether two copies of a checkpoint are equal. */
#ifndef AGENT_CHECKPOINT_SAMPLES_H
#define AGENT_CHECKPOINT_SAMPLES_H

#include "agent/checkpoint/contents.h"

/* Gives the XXH3-64 of some bytes. If `listed` has a stamp, this fails unless the file is still
 * that version. */
bool sample_checksum(const struct inspection *inspection, const Wire__File *listed, int64_t offset,
                     int64_t bytes, uint64_t *checksum, struct error *error);

/* Reports an extent for each sample that is this agent's and can be read. If one cannot,
 * `done->declined` says why. The files are those of `done->manifest`, or else the request's path.
 * The answer is in the arena. */
void take_samples(struct arena *arena, const struct agent *agent, const struct abort_signal *abort,
                  const Wire__Inspect *request, Wire__Done *done);

#endif
