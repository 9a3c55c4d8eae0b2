/* A program as a list of calls on tensors, and the table of ops that they come from.
 *
 * Planning has two passes. The first evaluates the text into nodes, and gives each result its type
 * and shape. The second drops the nodes that nothing needs, visits the rest in order, places each
 * result and emits the steps.
 *
 * Few ops have steps of their own. The others, and all gradients, are texts in the job language,
 * which the first pass evaluates into nodes of simpler ops. */
#ifndef DAEMON_PLANNER_GRAPH_GRAPH_H
#define DAEMON_PLANNER_GRAPH_GRAPH_H

#include "daemon/planner/placement/fetch.h"
#include "daemon/planner/syntax/syntax.h"

enum {
    MAX_PARAMETERS = 12,
    /* Of one program as it is written, counting an op on a list once for each tensor. */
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
    PARAMETER_FLOATING, /* a tensor of f64, f32, bf16 or f16 */
    PARAMETER_OPERAND,  /* a tensor or a number */
    PARAMETER_TENSOR_LIST,
    PARAMETER_TENSORS, /* one or more, with a result for each; bound as a list */
    PARAMETER_INTEGER,
    PARAMETER_NUMBER,
    PARAMETER_BOOLEAN, /* the number 1 or 0 */
    PARAMETER_STRING,
    PARAMETER_PAIR,     /* two integers, or one for both; bound as a list of two */
    PARAMETER_INTEGERS, /* a list, or integers one after another */
    PARAMETER_DATA,     /* a number or a list */
    PARAMETER_DTYPE,
    PARAMETER_REDUCTION,
    PARAMETER_PLACEMENT,
    PARAMETER_GROUP,
    /* These hold the place of PyTorch's options that have no other value here. */
    PARAMETER_NONE,
    PARAMETER_FALSE,
    PARAMETER_ANY,
};

struct parameter {
    const char *name;
    enum parameter_kind kind;
    enum {
        REQUIRED,
        OPTIONAL,
        KEYWORD /* optional, and given only by name */
    } use;
    /* The text of its default. Without one, an argument that is left out is `none`. */
    const char *otherwise;
    /* A text for the gradient of this argument. It sees what the op's definition saw and assigned,
     * `result` and its gradient `grad`, and for further results `result1` and `grad1` and so on.
     * Its value is then summed over the dims that were broadcast, cast and placed. In a list, the
     * parameter's name stands for the tensor at the position `item`. */
    const char *gradient;
};

struct local {
    struct local *next;
    const char *name;
    struct value value;
};

/* Of a node that reads or writes a name outside the program. */
struct access {
    const char *name;
    enum scope scope;
    const struct layout *found; /* what the name means until then; may be NULL */
    struct reference lookup;
    struct reference replaced;    /* the lookup by which the program has read `found`, if any */
    const struct layout *awaited; /* where a large input is yet to be uploaded */
};

struct node {
    struct node *next, *previous;
    const struct op *op;
    const char *caller; /* the op that the program named, if this node is a part of that */
    size_t call;        /* equal for the parts of one such op */
    struct position position;
    struct value arguments[MAX_PARAMETERS]; /* VALUE_NONE where one was left out */
    struct tensor **results;
    size_t result_count;
    const struct group *group; /* where it runs; set for the second pass */
    struct access access;
    const char *definition; /* the op's, unless `infer` chooses another */
    struct local *locals;   /* for the op's texts; the latest first */
    struct value *defined;  /* of an op with a definition and gradients: what its results are */
};

struct evaluator;

/* Both passes report through builder->error, which then gains the position and the op's name. */
struct op {
    const char *name;
    struct parameter parameters[MAX_PARAMETERS];
    /* The shape rule: checks the arguments and, if there is `lower`, calls node_add_result(). With
     * neither a result nor a definition, the op's value is what this leaves as argument 0. */
    bool (*infer)(struct builder *builder, struct node *node);
    /* The placement rule and the steps: calls node_set_result(). */
    bool (*lower)(struct builder *builder, struct node *node);
    int variant; /* for ops that share their functions */
    /* For program_check(), which has only the text: how many results there are, if more than one.
     * There is one, though, if a call leaves out a parameter named here, or gives it as false. */
    int result_count;
    const char *results_with[2];
    /* In place of `lower`: statements over the parameters' names. The last gives the results. If
     * no parameter has a gradient, the op is differentiated through these. */
    const char *definition;
    const char *backward; /* statements that run once before the parameters' gradients */
    /* In place of a definition: adds nodes, and the call's values to a list. */
    bool (*expand)(struct evaluator *evaluator, struct node *node, struct value *list);
    /* Its texts see bf16 and f16 tensors as f32, and f32 results are rounded to the type of the
     * first argument if that was one of them. */
    bool widens;
    bool is_internal; /* only the texts of other ops may call it */
    bool has_effect;  /* it runs even if nothing reads its results */
    bool has_no_result;
};

/* Ends with NULL, and each table with an entry that has no name. */
extern const struct op *const op_tables[];

/* The nodes that names and statements make. Programs cannot call these. */
extern const struct op input_op, stored_op, store_op, keep_op, return_op;

/* NULL, with a message, if there is no such op. */
const struct op *op_find(const char *name, bool may_be_internal, struct error *error);
bool op_has_gradient(const struct op *op);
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
/* For `infer`: gives the op's texts a name, which hides a parameter of that name. */
void node_define(struct builder *builder, struct node *node, const char *name, struct value value);
/* The result's type and shape, in the node's group. */
struct layout node_layout(const struct node *node, size_t result);
void node_set_result(struct node *node, size_t result, const struct tensor *tensor);

/* For the rules of ops. */
struct value value_of_integer(int64_t integer);
struct value value_of_boolean(bool truth);
struct value value_of_real(double real);
struct value value_of_tensor(const struct tensor *tensor);
struct value value_of_integers(struct arena *arena, const int64_t *integers, size_t count);
/* Sets a bit for each dim in a list, or for every dim if that is empty or left out. */
bool read_dims(const struct value *list, const struct tensor *tensor, unsigned *dims,
               struct error *error);
bool dtype_is_half(enum dtype dtype);
/* f64, f32 or i64: the type of the instructions for elements of this type. */
enum dtype computing_type(enum dtype dtype);
/* The only instruction of a formula that converts its source from one real type to another. */
struct instruction cast_instruction(enum dtype from, enum dtype to);
bool read_dim(const struct value *value, const struct tensor *tensor, int *dim,
              struct error *error);
/* The array lives in the arena. */
int64_t *read_integers(struct arena *arena, const struct value *list);
bool require_arithmetic(const struct tensor *tensor, const char *label, struct error *error);
/* The same, but bool will do too. */
bool require_computable(const struct tensor *tensor, const char *label, struct error *error);
enum dtype promote_types(enum dtype a, enum dtype b);
bool broadcast_shapes(const struct shape *a, const struct shape *b, struct shape *result);
const struct tensor *tensor_cast(struct builder *builder, const struct tensor *tensor,
                                 enum dtype dtype);

/* A placement given outside a program. Empty text is `auto`. */
const struct rules *rules_parse(struct builder *builder, const char *text);

/* The second pass, in the group builder->plan->group. */
bool lower_nodes(struct builder *builder, struct node *first, struct node *last);

#endif
