/* What the ops of neural network layers share: checks of their arguments, and ways to derive one
 * tensor's boxes and views from another's. Everything lives in the builder's arena. */
#ifndef DAEMON_PLANNER_GRAPH_ARGUMENTS_H
#define DAEMON_PLANNER_GRAPH_ARGUMENTS_H

#include "daemon/planner/graph/graph.h"

bool argument_is_given(const struct node *node, int parameter);
/* These three are of an argument that is a tensor. The label is its name, or the parameter's. */
const char *argument_label(const struct node *node, int parameter);
const struct shape *argument_shape(const struct node *node, int parameter);
enum dtype argument_dtype(const struct node *node, int parameter);
/* Fails with "x is [2, 3]; " and the advice. */
bool refuse_shape(const struct node *node, int parameter, const char *advice, struct error *error);
/* Fails with "x is [2, 3] but y is [4]; " and the advice. */
bool refuse_shapes(const struct node *node, int first, int second, const char *advice,
                   struct error *error);

/* Each holds of an argument that was left out. */
bool require_indices(const struct node *node, int parameter, struct error *error);
bool require_type_of(const struct node *node, int parameter, int model, struct error *error);
/* The shape follows from the argument `model`, which the message names. */
bool require_shape(const struct node *node, int parameter, const struct shape *shape, int model,
                   struct error *error);
/* Holds of a tensor too, whose value is not known while planning. */
bool require_between(const struct value *value, const char *name, double least, double most,
                     struct error *error);

void define_integer(struct builder *builder, struct node *node, const char *name, int64_t integer);
void define_shape(struct builder *builder, struct node *node, const char *name,
                  const struct shape *shape);

/* Another shape, split alike in the dims whose bits are set in `kept`, and whole in the others. The
 * same members hold the same terms. */
struct layout layout_resized(struct builder *builder, const struct layout *layout,
                             const struct shape *shape, unsigned kept);

/* The same elements in another shape: a view if the part is dense, and else a copy. */
struct part part_reshaped(struct builder *builder, const struct part *part,
                          const struct shape *shape);

#endif
