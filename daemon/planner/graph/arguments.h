/* What an op's `infer` uses to read its arguments and to refuse wrong ones. */
#ifndef DAEMON_PLANNER_GRAPH_ARGUMENTS_H
#define DAEMON_PLANNER_GRAPH_ARGUMENTS_H

#include "daemon/planner/graph/node.h"
#include "daemon/planner/plan/types.h"

bool argument_is_given(const struct node *node, int parameter);
/* These three are for an argument that is a tensor. Its label is its name, or the parameter's. */
const char *argument_label(const struct node *node, int parameter);
const struct shape *argument_shape(const struct node *node, int parameter);
enum dtype argument_dtype(const struct node *node, int parameter);
/* This is the `infer` of an op whose result has the type and shape of its first argument. */
bool infer_same(struct planner *planner, struct node *node);

/* Reads one of the tensor's dims, which may count from the last. */
bool read_dim(const struct value *value, const struct tensor *tensor, int *dim,
              struct error *error);
/* Reads an argument as a dim of the argument `tensor`, and leaves it as a position from 0. */
bool read_plain_dim(struct node *node, int parameter, int tensor, struct error *error);
/* Sets a bit for each dim in a list, or for every dim if the list is empty or left out. */
bool read_dims(const struct value *list, const struct tensor *tensor, unsigned *dims,
               struct error *error);
int64_t *read_integers(struct arena *arena, const struct value *list);

/* Fails with "x is [2, 3]" and then the formatted text. */
#define refuse_input(error, tensor, format, ...)                                                   \
    fail(error, ERROR_INVALID, "%s is %s" format, tensor_label(tensor, "the input"),               \
         shape_text(&(tensor)->shape).text, __VA_ARGS__)
/* Fails with "x is [2, 3]; " and the advice. */
bool refuse_shape(const struct node *node, int parameter, const char *advice, struct error *error);
/* Fails with "x is [2, 3] but y is [4]; " and the advice. */
bool refuse_shapes(const struct node *node, int first, int second, const char *advice,
                   struct error *error);

bool require_arithmetic(const struct tensor *tensor, const char *label, struct error *error);
/* Accepts an arithmetic type, or bool. */
bool require_computable(const struct tensor *tensor, const char *label, struct error *error);
/* The rest accept an argument that was left out. */
bool require_indices(const struct node *node, int parameter, struct error *error);
bool require_type_of(const struct node *node, int parameter, int model, struct error *error);
/* The shape follows from the argument `model`, which the message names. */
bool require_shape(const struct node *node, int parameter, const struct shape *shape, int model,
                   struct error *error);
/* This accepts a tensor too, since its elements are not known while planning. */
bool require_between(struct planner *planner, const struct value *value, const char *name,
                     double least, double most);

#endif
