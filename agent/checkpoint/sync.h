/* Makes what this host wrote to a save's files durable. These calls block, so errands make them. */
#ifndef AGENT_CHECKPOINT_SYNC_H
#define AGENT_CHECKPOINT_SYNC_H

#include "agent/base/agent.h"
#include "agent/checkpoint/io.h"

/* Opens a file for writing, if it is in a staging folder. On failure its descriptor is -1. */
bool staged_file_open(const struct data_dirs *dirs, const char *path, struct open_file *file,
                      struct error *error);
bool sync_file(const struct open_file *file, const struct abort_signal *abort, struct error *error);
/* Syncs each of the request's files, in its staging folder. */
bool sync_staged_files(const struct data_dirs *dirs, const Wire__Staging *request,
                       const struct abort_signal *abort, struct error *error);

#endif
