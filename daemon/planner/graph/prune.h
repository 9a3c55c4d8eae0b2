/* Finishes a graph from all the nodes that the expander made. */
#ifndef DAEMON_PLANNER_GRAPH_PRUNE_H
#define DAEMON_PLANNER_GRAPH_PRUNE_H

#include "daemon/planner/graph/graph.h"

/* Lists the nodes that are needed, puts each body behind its owner, and numbers the tensors. */
void graph_prune(struct arena *arena, struct graph *graph, struct node *first, struct node *last);

#endif
