/* The planner turns a request into steps for each rank. It is pure: it sees the cluster only
 * through a struct world, and all that it makes is in the plan's arena.
 *
 * A program goes through a row of passes, each with a folder of its own:
 *
 *     text -> syntax -> graph -> placed graph -> steps -> fused steps -> plan
 *
 * Every rank's steps are cut from one list, so the ranks cannot disagree about a collective. */
#ifndef DAEMON_PLANNER_PLANNER_H
#define DAEMON_PLANNER_PLANNER_H

#include "daemon/planner/checkpoint/checkpoint.h"
#include "daemon/planner/cost/rates.h"

/* Checks what can be checked without the tensors. It reads only the text and the numbers. */
bool program_check(const Wire__Program *request, uint32_t *result_count, struct error *error);

/* Each of these gives NULL if the request is refused. */

struct plan *plan_program(const struct world *world, const Wire__Program *program,
                          struct error *error);
/* Plans the program as if its large inputs were uploaded, for plan_explain(). */
struct plan *plan_program_whole(const struct world *world, const Wire__Program *program,
                                struct error *error);
/* `member` is -1 for the whole values. */
struct plan *plan_get(const struct world *world, const char *const *names, size_t count,
                      int64_t member, struct error *error);
/* Gives the result of the pass that `program->pass` names, as text. */
const char *program_listing(struct arena *arena, const struct world *world,
                            const Wire__Program *program, struct error *error);

Wire__Explanation *plan_explain(struct arena *arena, const struct world *world,
                                const Wire__Program *program, const struct plan *plan,
                                const Wire__Rates *rates);

#endif
