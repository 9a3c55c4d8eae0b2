/* A name that a checkpoint's metadata maps to a tensor is how tied weights are written, but it may
 * just as well be a note. So it replaces only a tensor that is known to be that tied weight. */
#ifndef DAEMON_CLUSTER_KINDS_TIES_H
#define DAEMON_CLUSTER_KINDS_TIES_H

#include "daemon/cluster/planning/survey.h"

/* Fails if loading `tie`, an entry of the file at `path`, would replace an unrelated tensor. */
bool tie_check(struct survey *survey, const Wire__Load *load, const char *path,
               const Wire__Entry *tie, struct error *error);

#endif
