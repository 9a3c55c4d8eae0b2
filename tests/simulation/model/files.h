/* The model's file system, which all agents share. */
#ifndef TESTS_SIMULATION_MODEL_FILES_H
#define TESTS_SIMULATION_MODEL_FILES_H

#include "tests/simulation/model/world.h"

/* One version of a checkpoint. It stays in `model.files` after it has been deleted or replaced. */
struct model_file {
    const char *path;
    ProtobufCBinaryData data;
    int64_t offsets[NAMES]; /* The offset is 0 for a tensor that the file does not have. */
    bool is_away;           /* The file has been deleted, or another has taken its path. */
    bool is_altered;        /* The file has been damaged or rewritten. */
    unsigned silent_agents; /* These agents hang when they read the file. */
    bool has_cached_header; /* Those agents can still read the file's header. */
    bool is_finished;       /* The file's load has succeeded, or its save has swapped it in. */
    bool passes_on;         /* A tensor that was loaded from the file keeps it when it is moved. */
    /* The ledger's values that were loaded from the file or saved to it. */
    const struct contents *holds[NAMES];
    size_t failed_writes; /* The daemon's disk had failed this often when the save began. */
    /* If the daemon's disk failed during the save, only the daemon of this epoch need know of the
     * file. Otherwise this is 0. */
    uint64_t only_epoch;
    struct model_file *next;
};

/* Returns NULL if nothing is at that path. */
struct model_file *file_find(const char *path);
/* Puts the file at its path, in place of whatever is there. */
void file_put_in_place(struct model_file *file);
/* Makes a file in which the even names have the first of `sums`, and the odd ones the second. */
void files_make_checkpoint(const char *path, unsigned names, const struct contents *sums);
/* Returns whether a file that held the name's tensor has been altered, deleted or replaced. */
bool files_have_changed_for(int name);
/* Carries out a step that reads or writes a file. */
enum error_code files_step(struct agent *agent, const Wire__Step *step);
/* Carries out the task of the agent's run. */
enum error_code files_task(struct agent *agent);
/* These two return the file that a task or a step reads if that read hangs, or else NULL. */
const struct model_file *files_silent_for_task(const struct agent *agent, const Wire__Run *task);
const struct model_file *files_silent_for_step(const struct agent *agent, const Wire__Step *step);
bool file_is_silent(const struct model_file *file, const struct agent *agent);

#endif
