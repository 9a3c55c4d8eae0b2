/* What the checks of excuses read from the daemon's own state: where values and groups are, and
 * which job a run is for. These calls change nothing, so they may be made in the middle of an
 * event.
 *
 * None of this can excuse a failure, since the faults themselves are known only from the models. A
 * set of agents is a mask, in which bit N is the agent of rank N. */
#ifndef TESTS_SIMULATION_CHECKS_INSIDE_H
#define TESTS_SIMULATION_CHECKS_INSIDE_H

#include "tests/simulation/model/network.h"

struct planning;

/* A value that the daemon keeps on the agents. */
struct value_view {
    uint64_t id;
    uint64_t next_id; /* The id that the value has once the drain under way is done. */
    unsigned members; /* The agents of the value's group. */
    unsigned holders; /* The members whose shards are not empty. */
    unsigned others;  /* A rebuild, a move or a takeover has put shards of the value on these. */
    bool lacks_shards, is_lost;
};

/* Returns every value but the transient ones. The array is valid until the next call. */
const struct value_view *inside_values(size_t *count);
/* Returns whether some value lacks a shard, which costs much less than inside_values(). */
bool inside_lacks_a_shard(void);
/* Returns the id of the value that a name has for the request, or 0. */
uint64_t inside_value_named(const struct ticket *ticket, const char *name);
/* Returns the id of the value that the request's job holds under a name, as a save does, or 0. */
uint64_t inside_value_held(const struct ticket *ticket, const char *name);
/* Returns the agents of the request's group, and of the tensors that it reads. */
unsigned inside_needs(const struct ticket *ticket, const struct session *session);
/* Returns NULL if the run has ended, or is for a job of the daemon's own. */
struct ticket *inside_ticket_of_run(uint64_t run);
/* Returns the request that a planning is for, or NULL. */
struct ticket *inside_ticket_of_planning(const struct planning *planning);
/* Returns the members of a group, or 0 if the daemon has no group of that name. */
unsigned inside_group(const char *name);

/* Sets of agents, by what the daemon takes their ranks to be. */
struct roster {
    unsigned known, up, spare, drained;
    unsigned leaving; /* A drain is moving the shards of these. */
    unsigned grouped; /* These are members of a group that has a name. */
};

struct roster inside_roster(void);
/* Returns whether some group has no member but these agents. */
bool inside_has_group_within(unsigned agents);
/* Returns whether a detached job is waiting. It keeps its place in the queue, whatever it waits
 * for. */
bool inside_has_promised_place(void);
/* Returns how many jobs have yet to end. */
size_t inside_job_count(void);

#endif
