/* A cluster that exists only as the planner sees it. Everything here lasts until the next
 * world_start(), and a helper fails the test when it does not get what it expects. */
#ifndef TESTS_UNIT_PLANNER_WORLD_H
#define TESTS_UNIT_PLANNER_WORLD_H

#include "daemon/planner/planner.h"
#include "tests/suite.h"

#define KIB (1LL << 10)
#define MIB (1LL << 20)
#define GIB (1LL << 30)
#define TEXT(...) arena_format(&scratch, __VA_ARGS__)

extern struct arena scratch;
extern struct world world;
/* Its text is set by each call below; add_input() gives it inputs. */
extern Wire__Program request;

/* With the group "default" of all ranks. */
void world_start(int ranks, int64_t memory);
/* A group of `rows` times `columns` ranks from `first` on. It has a mesh if `rows` is over 1. */
const struct group *add_group(const char *name, int first, int rows, int columns);
void add_input(const char *name, enum dtype dtype, struct shape shape);

/* Keeps the plan until the next world_start(). `plan` may be NULL. */
const struct plan *plan_hold(struct plan *plan);
const struct plan *plan_of(const char *text);
/* Plans a program, and enters what it stores in the catalog. */
const struct plan *run(const char *text);
const struct layout *stored(const char *name);
/* The program must be refused with a message that has these words. */
struct error expect_refusal(const char *text, const char *words);

/* The launches, in order: "all_gather send_receive". */
const char *launches_of(const struct plan *plan);
/* On the fullest rank. */
int64_t peak_of(const struct plan *plan);
/* `before`, then `item` so many times, then `after`. */
const char *repeated(const char *before, const char *item, size_t count, const char *after);

#endif
