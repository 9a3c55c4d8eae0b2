/* A program as a list of calls on tensors, and the table of ops that they come from.
 *
 * Planning has two passes. The first evaluates the text into nodes, and gives each result its type
 * and shape. The second visits the nodes in order, places each result and emits the steps. */
#ifndef DAEMON_PLANNER_GRAPH_H
#define DAEMON_PLANNER_GRAPH_H

#include "daemon/planner/reshard.h"
#include "daemon/planner/syntax.h"

enum {
    MAX_PARAMETERS = 6,
    /* Of one program, counting an op on a list once for each tensor. */
    MAX_OPS = 100000,
    /* The same, times the members of the job's group. */
    MAX_MEMBER_OPS = 400000,
};

struct value {
    enum {
        VALUE_NONE,
        VALUE_NUMBER,
        VALUE_STRING,
        VALUE_LIST,
        VALUE_TENSOR,
        VALUE_DTYPE,
        VALUE_REDUCTION,
        VALUE_RULE,
        VALUE_PLACEMENT,
    } kind;
    union {
        struct number number;
        const char *string;
        struct {
            struct value *items;
            size_t count;
        };
        struct tensor *tensor;
        enum dtype dtype;
        enum reduction reduction;
        const struct rule *rule;
        const struct rules *rules;
    };
};

enum parameter_kind {
    PARAMETER_TENSOR,
    PARAMETER_OPERAND, /* a tensor or a number */
    PARAMETER_TENSOR_LIST,
    PARAMETER_TENSORS, /* one or more, with a result for each; bound as a list */
    PARAMETER_INTEGER,
    PARAMETER_NUMBER,
    PARAMETER_INTEGERS, /* a list, or integers one after another */
    PARAMETER_DATA,     /* a number or a list */
    PARAMETER_DTYPE,
    PARAMETER_REDUCTION,
    PARAMETER_PLACEMENT,
    PARAMETER_GROUP,
};

struct parameter {
    const char *name;
    enum parameter_kind kind;
    enum {
        REQUIRED,
        OPTIONAL,
        KEYWORD /* optional, and given only by name */
    } use;
};

/* Of a node that reads or writes a name outside the program. */
struct access {
    const char *name;
    enum scope scope;
    const struct layout *found; /* what the name means until then; may be NULL */
    struct reference lookup;
    const struct layout *awaited; /* where a large input is yet to be uploaded */
};

struct node {
    struct node *next;
    const struct op *op;
    struct position position;
    struct value arguments[MAX_PARAMETERS]; /* VALUE_NONE where one was left out */
    struct tensor **results;
    size_t result_count;
    const struct group *group; /* where it runs; set for the second pass */
    struct access access;
};

/* Both passes report through builder->error, which then gains the position and the op's name. */
struct op {
    const char *name;
    struct parameter parameters[MAX_PARAMETERS];
    /* The shape rule: checks the arguments, and calls node_add_result(). */
    bool (*infer)(struct builder *builder, struct node *node);
    /* The placement rule and the steps: calls node_set_result(). */
    bool (*lower)(struct builder *builder, struct node *node);
    int variant; /* for ops that share their functions */
    bool has_no_result;
};

/* Each ends with an entry that has no name. */
extern const struct op constructor_ops[], arithmetic_ops[], matmul_ops[], shape_ops[], cat_ops[],
    collective_ops[], placement_ops[];

/* The nodes that names and statements make. Programs cannot call these. */
extern const struct op input_op, stored_op, store_op, keep_op, return_op;

/* NULL, with a message, if there is no such op. */
const struct op *op_find(const char *name, struct error *error);
/* Which parameter each argument of a call is for. */
const int *call_match(struct arena *arena, const struct op *op, const struct expression *call,
                      struct error *error);
/* Gives a parameter its argument, or one more of them, if that is of the right kind. */
bool node_bind(struct arena *arena, struct node *node, int parameter, struct value value,
               struct error *error);
const char *value_description(const struct value *value);
/* The tensors of an argument: itself, or the items of a list that starts with one. */
size_t value_tensors(struct value *argument, struct value **values);

bool node_add_result(struct builder *builder, struct node *node, enum dtype dtype,
                     const struct shape *shape);
/* The result's type and shape, in the node's group. */
struct layout node_layout(const struct node *node, size_t result);
void node_set_result(struct node *node, size_t result, const struct tensor *tensor);

/* Helpers for ops. */
bool read_dim(const struct value *value, const struct tensor *tensor, int *dim,
              struct error *error);
/* The array lives in the arena. */
int64_t *read_integers(struct arena *arena, const struct value *list);
bool require_arithmetic(const struct tensor *tensor, const char *label, struct error *error);
enum dtype promote_types(enum dtype a, enum dtype b);
bool broadcast_shapes(const struct shape *a, const struct shape *b, struct shape *result);
/* With any pending reduction done, and the same boxes. */
const struct tensor *tensor_reduced(struct builder *builder, const struct tensor *tensor);
const struct tensor *tensor_cast(struct builder *builder, const struct tensor *tensor,
                                 enum dtype dtype);
/* left and right are tensors or numbers; `layout` has no placement yet. */
const struct tensor *lower_elementwise(struct builder *builder, enum map_function function,
                                       struct layout layout, struct value left, struct value right);

/* The first pass. Names that are not literal words are asked of `resolve`, which gives false for
 * one that it does not know. */
struct evaluator {
    struct builder *builder;
    struct node *first, *last;
    size_t op_count;
    bool (*resolve)(struct evaluator *evaluator, const char *name, struct value *value);
    void (*suggest)(struct evaluator *evaluator, struct suggestion *suggestion);
};

/* Adds a copy of the node to the program, and gives it. Past MAX_OPS the builder fails. */
struct node *node_append(struct evaluator *evaluator, const struct node *node);
/* Adds the values of an expression to a list: a call may have any number. */
bool evaluate_all(struct evaluator *evaluator, const struct expression *expression,
                  struct value *list);
/* A number becomes a 0-d tensor. */
struct tensor *value_as_tensor(struct evaluator *evaluator, const struct value *value,
                               struct position position);
/* A placement given outside a program. Empty text is `auto`. */
const struct rules *rules_parse(struct builder *builder, const char *text);

/* The second pass, in the group builder->plan->group. */
bool lower_nodes(struct builder *builder, struct node *first);

#endif
