/* What happens to the files that tensors can be rebuilt from, the faults that put tensors at risk,
 * and the audit of which tensors may be lost. */
#ifndef TESTS_SIMULATION_MODEL_SOURCES_H
#define TESTS_SIMULATION_MODEL_SOURCES_H

#include "tests/simulation/model/files.h"

/* Notes the file of a load that has taken effect in the ledger. */
void sources_note_load(const struct ticket *ticket);
/* Notes that a program has made `moved` by resharding `from`, which it found under that name. */
void sources_note_move(struct contents *moved, const struct contents *from, int name);
/* Notes that an agent has made the file for this run of a save. */
void sources_note_staged(struct model_file *file, uint64_t run);
/* Notes that an agent has swapped the file in. */
void sources_note_published(struct model_file *file);
/* Returns the path of a finished file for a save to replace, or NULL for a new path. */
const char *sources_choose_path(void);

/* Each of these events picks among the finished files. */
void sources_damage_file(void);
void sources_delete_file(void);
void sources_put_file_back(void);
/* Moves a file's tensors to other offsets, as another program that rewrote it might. */
void sources_rewrite_file(void);

/* Does one of the things that world_settle() does, or returns false. The daemon's disk comes last,
 * so that a write ends as late as it can. */
bool sources_take_step(void);

enum save_crash {
    CRASH_OF_MEMBER_0,
    CRASH_OF_DAEMON,
    CRASH_OF_DAEMON_AS_WRITE_LANDS,
    SAVE_CRASH_COUNT
};

/* Submits the save, takes that many steps, and then has the crash. Returns false if the save had
 * ended by then. */
bool sources_crash_in_save(struct order save, int steps, enum save_crash crash);
void sources_crash_in_some_save(void);
/* Freezes the node's agents until the daemon has missed them, and then asks for its drain. */
const struct ticket *sources_drain_frozen(const char *node);
void sources_drain_some_frozen_node(void);

/* Requires that no lost tensor is held by a file that it was loaded from or saved to, even if it
 * has been moved since its load. All faults must have ended. */
void sources_audit(void);

#endif
