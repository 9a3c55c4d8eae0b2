/* Replaces the weights in a model's folder with staged ones, by renaming one file at a time. After
 * every step the folder has one whole checkpoint, the old or the new, for a reader that prefers the
 * single file (transformers) and for one that prefers the index (diffusers).
 *
 *   1. An old single file that gives way to shards gets a second name and an index, and then loses
 *      its own name.
 *   2. The new files get interim names, and an index of those replaces the old index. This is the
 *      moment at which the checkpoint changes.
 *   3. No reader uses the final names now, so the new files take them.
 *   4. The final index replaces the interim one, which for a single file is just removed.
 *   5. The interim names and the old shards are removed.
 *
 * A single file that replaces a single file needs only step 3. */
#ifndef AGENT_CHECKPOINT_REPLACE_H
#define AGENT_CHECKPOINT_REPLACE_H

#include "agent/base/agent.h"
#include "agent/checkpoint/destination.h"

/* The caller sets the first three fields and zeroes the rest. The files in the staging folder have
 * their final names, and are synced. */
struct replacement {
    int staging;
    const char *staging_path;
    const char *token; /* tells this save's interim names from those of others */

    struct change *changes;
    size_t count, done;
};

/* Does the replacement, taking turns with other saves into that folder. */
bool replacement_run(struct replacement *replacement, const struct destination *destination,
                     const struct abort_signal *abort, struct error *error);

/* Renames the staged file to a destination that is one file, taking turns in the same way. */
bool replacement_move_file(const struct replacement *replacement,
                           const struct destination *destination, const struct abort_signal *abort,
                           struct error *error);

/* Removes the interim files of an unfinished replacement, unless the checkpoint consists of them.
 */
void replacement_abandon(const struct replacement *replacement,
                         const struct destination *destination);

/* Writes the final index into the staging folder. */
bool replacement_write_index(const struct replacement *replacement,
                             const struct destination *destination, struct error *error);

#endif
