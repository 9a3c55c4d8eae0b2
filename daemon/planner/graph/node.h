/* Making a node: its arguments, its results, and the names that its op's texts see. */
#ifndef DAEMON_PLANNER_GRAPH_NODE_H
#define DAEMON_PLANNER_GRAPH_NODE_H

#include "daemon/planner/graph/graph.h"

/* Gives a parameter its argument, or one more of them, if that is of the right kind. */
bool node_bind(struct planner *planner, struct node *node, int parameter, struct value value);
bool node_add_result(struct planner *planner, struct node *node, enum dtype dtype,
                     const struct shape *shape);
/* Gives the op's texts a name, which hides a parameter of that name. */
void node_define(struct planner *planner, struct node *node, const char *name, struct value value);
void define_integer(struct planner *planner, struct node *node, const char *name, int64_t integer);
void define_shape(struct planner *planner, struct node *node, const char *name,
                  const struct shape *shape);
/* Defines the list of those of `count` dims whose bits are set. */
void define_dims(struct planner *planner, struct node *node, const char *name, int count,
                 unsigned dims);
/* Finds what a name means in the node's texts. */
bool node_resolve(const struct node *node, const char *name, struct value *value);
/* Puts the node's position and name before the message of an error that it caused. Gives false. */
bool node_fail(const struct node *node, struct error *error);

#endif
