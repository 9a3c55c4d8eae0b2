/* The table of the kinds of job. Each call returns NULL if there is no such kind. */
#ifndef DAEMON_CLUSTER_KINDS_KINDS_H
#define DAEMON_CLUSTER_KINDS_KINDS_H

#include "proto/wire/wire.h"

const struct job_kind *kind_of_request(const Wire__Start *request);
/* Finds a kind by the name that a job's record has. */
const struct job_kind *kind_named(const char *name);

#endif
