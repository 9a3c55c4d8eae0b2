/* Prints the result of each pass, for `explain --pass` and for the tests of the passes. */
#ifndef DAEMON_PLANNER_LISTING_LISTING_H
#define DAEMON_PLANNER_LISTING_LISTING_H

#include "daemon/planner/placement/placement.h"

enum pass {
    PASS_SYNTAX,
    PASS_GRAPH,
    PASS_PLACEMENT,
    PASS_STEPS,
    PASS_FUSION,
};

/* An empty listing has only its arena set. Text past its limit is dropped. */
struct listing {
    struct arena *arena;
    char *text;
    size_t length;
};

bool pass_parse(const char *name, enum pass *pass, struct error *error);
__attribute__((format(printf, 2, 3))) void list(struct listing *listing, const char *format, ...);
bool listing_is_full(const struct listing *listing);
const char *listing_text(struct listing *listing);
/* Starts a line with the number of the program's line that it is for, unless that is 0. */
void list_line(struct listing *listing, int line);
/* Prints a user's name or string between two quotes, and keeps it on one line. */
void list_quoted(struct listing *listing, const char *quote, const char *text);
void list_number(struct listing *listing, struct number number);

void list_syntax(struct listing *listing, const struct syntax *syntax);
void list_graph(struct listing *listing, const struct graph *graph);
void list_placed_graph(struct listing *listing, const struct placed_graph *placed);
void list_steps(struct listing *listing, const struct plan *plan);

#endif
