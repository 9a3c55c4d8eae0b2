/* The read and write steps of one run, on the executor's thread. A porter does their I/O. Waking it
 * costs more than a small step does, so steps are put off until they make a batch. */
#ifndef AGENT_CHECKPOINT_FILES_H
#define AGENT_CHECKPOINT_FILES_H

#include "agent/base/agent.h"
#include "agent/data/memory.h"

/* It lives in the arena, and needs files_close() before that is freed. The extents of
 * what passes are added to `done`, in the arena `answer`. */
struct files *files_create(struct arena *arena, const struct agent *agent, uint64_t run,
                           const Wire__Plan *plan, struct arena *answer, Wire__Done *done);
void files_close(struct files *files);

/* The view is dense. Only staged files can be written. Until files_flush(), nothing else may use
 * or release the buffer. */
bool files_read(struct files *files, const Wire__FileAccess *access, const struct operand *target,
                struct error *error);
bool files_write(struct files *files, const Wire__FileAccess *access, const struct operand *source,
                 struct error *error);
/* Completes the steps that were put off. */
bool files_flush(struct files *files, struct error *error);
/* The same, and closes the files. What was written is not durable until the save syncs it. */
bool files_finish(struct files *files, struct error *error);

/* After a failure: whether I/O that was abandoned may still touch the buffer. */
bool files_may_touch(const struct files *files, const struct buffer *buffer);
/* Takes over a reference to such a buffer's value, and releases it when that I/O has ended. */
void files_hold(struct files *files, struct value *value);

#endif
