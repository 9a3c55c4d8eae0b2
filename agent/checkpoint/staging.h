/* Saving a checkpoint: its files are made in a staging folder, PARENT/.tshard-save-HEX, filled by
 * write steps, and then published in one rename. Every task may be repeated. For the executor's
 * thread. */
#ifndef AGENT_CHECKPOINT_STAGING_H
#define AGENT_CHECKPOINT_STAGING_H

#include "agent/agent.h"

/* The folders that this agent has staged. The arguments must outlive it. */
struct stagings *stagings_create(const struct data_dirs *dirs, const struct abort_signal *abort);
/* Removes them. */
void stagings_destroy(struct stagings *stagings);

/* Also removes the folders that a crash left in the same parent. */
bool staging_stage(struct stagings *stagings, const Wire__Staging *request, struct error *error);
bool staging_probe(const struct stagings *stagings, const Wire__Staging *request,
                   struct error *error);
/* Only on the agent that staged. */
bool staging_publish(struct stagings *stagings, const Wire__Staging *request, struct error *error);
void staging_discard(struct stagings *stagings, const Wire__Staging *request);
void staging_discard_all(struct stagings *stagings);

/* Whether a path names a file right inside a staging folder. */
bool staging_holds(const char *path);

#endif
