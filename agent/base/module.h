/* Finds and loads the module of a back end. */
#ifndef AGENT_BASE_MODULE_H
#define AGENT_BASE_MODULE_H

#include "agent/backend.h"

/* `name` is cpu or cuda. The module is in $TSHARD_MODULE_DIR if that is set, else in lib/tshard
 * beside the program's own folder. It sets variables that libraries read as they load, so call it
 * before starting any thread. The module stays loaded. */
const struct backend *module_load(const char *name, struct error *error);

#endif
