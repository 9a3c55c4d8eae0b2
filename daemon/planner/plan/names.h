/* What users may call a tensor, a group or an agent, and help for one who mistypes a name. */
#ifndef DAEMON_PLANNER_PLAN_NAMES_H
#define DAEMON_PLANNER_PLAN_NAMES_H

#include <stddef.h>

#include "proto/base/error.h"

/* Accepts any UTF-8 text of 1 to MAX_NAME_BYTES bytes. `what` is a phrase such as "a tensor". */
bool name_check(const char *name, const char *what, struct error *error);

/* Whether a glob matches a name. A pattern that is the very name always does. */
bool name_matches(const char *pattern, const char *name);

/* Finds the name that a user meant. Once every known name has been offered, `best` is the nearest
 * to `wanted`, or NULL if none is near. */
struct suggestion {
    const char *wanted;
    const char *best;
    size_t distance;
};

void suggestion_offer(struct suggestion *suggestion, const char *name);
/* Adds "; did you mean ...?" to the message if there is a near name, and gives false. */
bool suggestion_fail(const struct suggestion *suggestion, struct error *error);

#endif
