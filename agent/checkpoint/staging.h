/* A saved checkpoint's files are made in a staging folder, .tshard-save-HEX, filled by write steps,
 * and then published.
 *
 * Any thread may make these calls, several at once, but one folder is staged and published in turn.
 * To give a call up, raise its abort signal: from then on it begins no change to the destination.
 * The request and the signal must outlive the call. */
#ifndef AGENT_CHECKPOINT_STAGING_H
#define AGENT_CHECKPOINT_STAGING_H

#include "agent/base/agent.h"

/* Makes the list of the folders that this agent has staged. `dirs` must outlive it. */
struct stagings *stagings_create(const struct data_dirs *dirs);
/* Removes the folders and frees the list. No other call may be under way. */
void stagings_destroy(struct stagings *stagings);

/* Makes the folder and its files, and removes the folders that a crash has left beside it. The
 * answer is in the arena, and is NULL on failure. */
Wire__Staged *staging_stage(struct stagings *stagings, struct arena *arena,
                            const Wire__Staging *request, const struct abort_signal *abort,
                            struct error *error);
/* Checks that this agent can write to the files of a folder that another has staged. */
bool staging_probe(const struct stagings *stagings, const Wire__Staging *request,
                   const struct abort_signal *abort, struct error *error);
/* Puts the files in their place. Only the agent that staged them can do that. */
bool staging_publish(struct stagings *stagings, const Wire__Staging *request,
                     const struct abort_signal *abort, struct error *error);

/* Removes the folder. If another call is using it, that call removes it when it ends. */
void staging_discard(struct stagings *stagings, const Wire__Staging *request);
/* Marks every folder for removal. It does not touch the disk, so it never blocks. */
void staging_drop_all(struct stagings *stagings);
/* Removes the marked folders, except those in use, which the calls that use them remove. */
void staging_remove_dropped(struct stagings *stagings);

/* Whether a path names a file right inside a staging folder. */
bool staging_holds(const char *path);

#endif
