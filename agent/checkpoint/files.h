/* The files of one run, for its read and write steps. Each is opened at its first use, and only a
 * few are open at once. */
#ifndef AGENT_CHECKPOINT_FILES_H
#define AGENT_CHECKPOINT_FILES_H

#include "agent/agent.h"

/* It lives in the arena, and needs files_close() before that is freed. The extents of
 * what passes are added to `done`, in the arena `answer`. */
struct files *files_create(struct arena *arena, const struct agent *agent, const Wire__Plan *plan,
                           struct arena *answer, Wire__Done *done);
void files_close(struct files *files);

/* The view is dense. Only staged files can be written. */
bool files_read(struct files *files, const Wire__FileAccess *access, const struct operand *target,
                struct error *error);
bool files_write(struct files *files, const Wire__FileAccess *access, const struct operand *source,
                 struct error *error);
/* Makes all that was written durable. */
bool files_sync(struct files *files, struct error *error);

#endif
