/* The read and write steps of one run, on the executor's thread. A porter does their I/O. Waking it
 * costs more than a small step does, so steps are queued until they make a batch. */
#ifndef AGENT_CHECKPOINT_FILES_H
#define AGENT_CHECKPOINT_FILES_H

#include "agent/base/agent.h"
#include "agent/data/memory.h"

/* Its owner sets the first five fields, zeroes the rest, and calls files_close() in the end. */
struct files {
    const struct agent *agent;
    uint64_t run;
    const Wire__Plan *plan;
    struct arena *answer; /* for the batch, and for what goes into `done` */
    Wire__Done *done;     /* gets the extents that were read or written */

    /* The batch. The three pointers are NULL until the first step. */
    struct porter *porter;
    struct piece *pieces;
    struct purpose *purposes;
    size_t count;
    int64_t bytes;
};

void files_close(struct files *files);

/* The view is dense. Only staged files can be written. Until files_flush(), nothing else may use
 * or release the buffer. */
bool files_read(struct files *files, const Wire__FileAccess *access, const struct operand *target,
                struct error *error);
bool files_write(struct files *files, const Wire__FileAccess *access, const struct operand *source,
                 struct error *error);
/* Completes the steps that are queued. */
bool files_flush(struct files *files, struct error *error);
/* Completes the queued steps and closes the files. What was written is not durable until the save
 * syncs it. */
bool files_finish(struct files *files, struct error *error);

/* Tells, after a failure, whether I/O that was abandoned may still touch the buffer. */
bool files_may_touch(const struct files *files, const struct buffer *buffer);
/* Takes over a reference to such a buffer's value, and releases it when that I/O has ended. */
void files_hold(struct files *files, struct value *value);

#endif
