/* The plans of recent programs.
 *
 * A program is known by its request, less the data of its inputs and the values of its numbers. It
 * keeps a plan for each recent set of layouts that it looked up, and of numbers that plan_bind()
 * cannot pass as parameters. Their number is bounded, so a program that needs a new plan each time
 * pushes out only its own. The shapes of the inputs are part of the request, so each set of them
 * counts as a program. */
#ifndef DAEMON_CLUSTER_PLANNING_PLAN_CACHE_H
#define DAEMON_CLUSTER_PLANNING_PLAN_CACHE_H

#include "daemon/cluster/planning/survey.h"

/* Gives the caller a reference to a cached recipe, or else to what planning_ask() gives. */
struct recipe *plan_cache_get(struct survey *survey, const Wire__Program *program,
                              struct error *error);
void plan_cache_clear(struct cluster *cluster);

#endif
