/* The model's file system, which all agents share. */
#ifndef TESTS_SIMULATION_MODEL_FILES_H
#define TESTS_SIMULATION_MODEL_FILES_H

#include "tests/simulation/model/world.h"

/* One version of a checkpoint. It stays in `model.files` after it has been deleted or replaced. */
struct model_file {
    const char *path;
    ProtobufCBinaryData data;
    int64_t offsets[NAMES]; /* 0 for a tensor that it does not have */
    bool is_away;           /* it has been deleted, or another file has taken its path */
    bool is_altered;        /* it has been damaged or rewritten */
    unsigned silent_agents; /* a bit for each agent whose reads of it hang */
    bool has_cached_header; /* those agents can still read its first byte and its header */
    bool is_finished;       /* its load has succeeded, or its save has swapped it in */
    bool passes_on;         /* it was loaded, and not as partial values */
    /* The ledger's values that were loaded from it or saved to it. */
    const struct contents *holds[NAMES];
    size_t failed_writes; /* of the daemon's disk, when its save began */
    /* Not 0 if the daemon's disk failed during its save: only this daemon need know of it. */
    uint64_t only_epoch;
    struct model_file *next;
};

/* NULL if nothing is at that path. */
struct model_file *file_find(const char *path);
/* Puts the file at its path, in place of whatever is there. */
void file_put_in_place(struct model_file *file);
/* The even names get the first of `sums`, and the odd ones the second. */
void files_make_checkpoint(const char *path, unsigned names, const struct contents *sums);
/* Returns whether a file that held the name's tensor has been altered, deleted or replaced. */
bool files_have_changed_for(int name);
/* A read or a write. */
enum error_code files_step(struct agent *agent, const Wire__Step *step);
/* The agent's run, which has no plan. */
enum error_code files_task(struct agent *agent);
/* The file that the task or the step reads, if that hangs for the agent; else NULL. */
const struct model_file *files_silent_for_task(const struct agent *agent, const Wire__Run *task);
const struct model_file *files_silent_for_step(const struct agent *agent, const Wire__Step *step);
bool file_is_silent(const struct model_file *file, const struct agent *agent);

#endif
