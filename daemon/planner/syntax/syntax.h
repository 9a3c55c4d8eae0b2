/* The first pass turns the text of a job program into a tree. Everything lives in the caller's
 * arena. */
#ifndef DAEMON_PLANNER_SYNTAX_SYNTAX_H
#define DAEMON_PLANNER_SYNTAX_SYNTAX_H

#include "daemon/planner/plan/numbers.h"

/* A place in the text. Lines and columns count from 1, and a column counts characters. */
struct position {
    int line, column;
};

struct expression {
    enum {
        EXPRESSION_NUMBER,
        EXPRESSION_STRING,
        EXPRESSION_NAME,
        EXPRESSION_LIST,
        EXPRESSION_CALL,
        EXPRESSION_NEGATE,
        /* A chain lists operands of equal precedence in order, so a long sum is no deep tree. */
        EXPRESSION_CHAIN,
    } kind;
    struct position position;
    const char *text; /* the name, the string, or the function */
    bool quoted;
    struct number number;
    struct item *items;
    size_t count;
};

struct item {
    const char *label; /* an argument's keyword, or the operator before an operand; else NULL */
    struct position position;
    struct expression *value;
};

struct statement {
    enum {
        STATEMENT_EVALUATE,
        STATEMENT_ASSIGN,
        STATEMENT_STORE,
        STATEMENT_KEEP,
        STATEMENT_RETURN,
    } kind;
    struct position position;
    const char **targets;
    size_t target_count;
    struct expression **values;
    size_t value_count;
};

struct syntax {
    struct statement *statements;
    size_t count;
};

bool syntax_parse(struct arena *arena, const char *text, struct syntax *syntax,
                  struct error *error);

/* Puts "LINE:COLUMN: " before the message, and gives false. */
#define fail_at(error, position) fail_within(error, "%d:%d", (position).line, (position).column)

#endif
