/* The plans of recent programs. */
#ifndef DAEMON_CLUSTER_PLANNING_PLAN_CACHE_H
#define DAEMON_CLUSTER_PLANNING_PLAN_CACHE_H

#include "daemon/cluster/planning/survey.h"

/* Gives the caller a reference to a cached recipe, or else plans the program and caches that. */
struct recipe *recipe_program(struct survey *survey, const Wire__Program *program,
                              struct error *error);
void plans_clear(struct cluster *cluster);

#endif
