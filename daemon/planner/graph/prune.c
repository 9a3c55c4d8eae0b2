#include "daemon/planner/graph/prune.h"

static bool is_needed(const struct node *node)
{
    bool needed = node->op->has_effect;
    for (size_t i = 0; i < node->result_count; i++)
        needed |= node->results[i]->is_read;
    return needed;
}

static void mark_reads(struct node *node)
{
    for (size_t i = 0; node->defined && i < node->result_count; i++)
        node->defined[i].tensor->is_read |= node->results[i]->is_read;
    for (int p = 0; p < MAX_PARAMETERS && !node->defined; p++) {
        const struct value *values;
        for (size_t i = 0, count = value_tensors(&node->arguments[p], &values); i < count; i++)
            values[i].tensor->is_read = true;
    }
}

static void add_node(struct arena *arena, struct graph *graph, struct node *node)
{
    struct node *owner = node->owner;
    if (owner && owner->body_count++ == 0) {
        owner->caller = node->caller;
        owner->call = node->call;
        owner->position = node->position;
        *ARENA_APPEND(arena, graph->nodes, graph->node_count) = owner;
    }
    *ARENA_APPEND(arena, graph->nodes, graph->node_count) = node;
    for (size_t i = 0; i < node->result_count; i++)
        node->results[i]->number = ++graph->tensor_count;
}

void graph_prune(struct arena *arena, struct graph *graph, struct node *first, struct node *last)
{
    for (size_t i = 0; i < graph->wanted_count; i++)
        graph->wanted[i]->is_read = true;
    for (struct node *node = last; node; node = node->previous)
        if (is_needed(node))
            mark_reads(node);
    size_t number = 0;
    for (struct node *node = first; node; node = node->next) {
        if (!is_needed(node))
            continue;
        node->number = ++number;
        /* A `defined` node served only `grad`. Its results are its definition's tensors. */
        for (size_t i = 0; node->defined && i < node->result_count; i++)
            node->results[i]->number = node->defined[i].tensor->number;
        if (!node->defined)
            add_node(arena, graph, node);
    }
}
