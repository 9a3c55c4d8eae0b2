/* Finds the ranks at fault when a collective fails, by trying it on subsets of them. */
#ifndef CLIENT_CTL_DOCTOR_NARROW_H
#define CLIENT_CTL_DOCTOR_NARROW_H

#include "client/ctl/doctor/findings.h"

/* Tries the collective on these ranks. It returns NULL if that passes, and otherwise the cause,
 * which must outlast the search. */
typedef const char *(*probe_function)(void *argument, struct numbers ranks);

/* Adds at least one problem for the group, on whose `ranks` the probe has just given `failure`.
 * It takes a number of probes that is linear in theirs. */
void narrow_failure(struct findings *findings, const char *group, struct numbers ranks,
                    const char *failure, probe_function probe, void *argument);

#endif
