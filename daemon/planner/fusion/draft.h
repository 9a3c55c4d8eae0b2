/* A draft is a formula that is being put together from others. Equal sources and instructions are
 * shared. Wherever a value would have been stored and loaded, it is converted in the same way. */
#ifndef DAEMON_PLANNER_FUSION_DRAFT_H
#define DAEMON_PLANNER_FUSION_DRAFT_H

#include "daemon/planner/steps/steps.h"

struct draft {
    bool failed; /* it is past a formula's limits, or views did not compose */
    unsigned reduced;
    int source_count, instruction_count, target_count;
    struct part sources[MAX_FORMULA_SOURCES], targets[MAX_FORMULA_TARGETS];
    struct outlet outlets[MAX_FORMULA_TARGETS];
    struct instruction instructions[MAX_INSTRUCTIONS];
};

bool views_equal(const struct view *a, const struct view *b);
/* Counts a view's elements, and each only once if the view repeats it. */
int64_t distinct_elements(const struct view *view);

void draft_start(struct draft *draft);
/* Gives the instruction for what `window` would show of the producer's one target, which must be
 * all of a dense buffer. */
int draft_add_producer(struct draft *draft, const struct step *producer, const struct view *window);
/* Adds the instructions of a step of the draft's shape, and sets an outlet for each of its targets.
 * For each source, `supply` has the draft's instruction that replaces it, or -1. It may be NULL. */
void draft_add_step(struct draft *draft, const struct step *step, const int *supply,
                    struct outlet *outlets);
void draft_add_target(struct draft *draft, const struct part *target, struct outlet outlet);
/* Gives false if the step has a floating sum that the draft might add up in another order. */
bool draft_keeps_order(const struct draft *draft, const struct step *step);
void draft_commit(const struct draft *draft, struct arena *arena, struct step *step);

#endif
