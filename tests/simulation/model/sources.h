/* What happens to the files that tensors can be rebuilt from, the faults that put tensors at risk,
 * and the audit of which tensors may be lost. */
#ifndef TESTS_SIMULATION_MODEL_SOURCES_H
#define TESTS_SIMULATION_MODEL_SOURCES_H

#include "tests/simulation/model/files.h"

/* The load has taken effect in the ledger. */
void sources_note_load(const struct ticket *ticket);
/* A program has made `moved` by resharding `from`, which it found under that name. */
void sources_note_move(struct contents *moved, const struct contents *from, int name);
/* An agent has made the file for this run of a save. */
void sources_note_staged(struct model_file *file, uint64_t run);
/* An agent has swapped the file in. */
void sources_note_published(struct model_file *file);
/* The path of a finished file, for a save to replace, or NULL for a new one. */
const char *sources_choose_path(void);

/* Each of these events picks among the finished files. */
void sources_damage_file(void);
void sources_delete_file(void);
void sources_put_file_back(void);
/* As another program would: the same tensors, at other offsets. */
void sources_rewrite_file(void);

/* One of the things that world_settle() does; false if there is none. The disk comes last, so that
 * it is as late as it can be. */
bool sources_take_step(void);

enum save_crash {
    CRASH_OF_MEMBER_0,
    CRASH_OF_DAEMON,
    CRASH_OF_DAEMON_AS_WRITE_LANDS,
    SAVE_CRASH_COUNT
};

/* Submits the save, lets so many things happen, and then has the crash. False if the save had
 * ended by then. */
bool sources_crash_in_save(struct order save, int steps, enum save_crash crash);
void sources_crash_in_some_save(void);
/* Freezes the node's agents until the daemon has missed them, and then asks for its drain. */
const struct ticket *sources_drain_frozen(const char *node);
void sources_drain_some_frozen_node(void);

/* Once all faults have ended: a tensor is lost only if an agent has died, and no file that it was
 * loaded from or saved to is there and holds it. That includes a load before it was moved. */
void sources_audit(void);

#endif
