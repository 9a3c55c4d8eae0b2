/* tshardctl node: the hosts, and taking them in and out of service. */
#include <string.h>

#include "client/ctl/commands/commands.h"
#include "client/ctl/common/session.h"
#include "client/ctl/render/info.h"
#include "client/ctl/render/table.h"

struct node {
    const char *name;
    struct numbers ranks, down, spares;
    size_t drained_count;
    int64_t memory_used, memory_limit;
};

static struct node *nodes_of(struct arena *arena, const tshard_cluster_info *cluster, size_t *count)
{
    struct node *nodes = ARENA_ARRAY(arena, struct node, cluster->rank_count);
    *count = 0;
    for (size_t i = 0; i < cluster->rank_count; i++) {
        const tshard_rank_info *rank = cluster->ranks[i];
        struct node *node = nodes;
        while (node->name && strcmp(node->name, rank->node) != 0)
            node++;
        *count += !node->name;
        node->name = rank->node;
        numbers_add(arena, &node->ranks, rank->rank);
        if (!rank_is_ready(rank))
            numbers_add(arena, &node->down, rank->rank);
        if (rank->spare)
            numbers_add(arena, &node->spares, rank->rank);
        node->drained_count += rank->drained;
        node->memory_used += rank->memory_used;
        node->memory_limit += rank->memory_limit;
    }
    return nodes;
}

static const char *node_state(const struct node *node)
{
    if (node->drained_count == node->ranks.count)
        return "drained";
    if (node->down.count > 0)
        return node->down.count == node->ranks.count ? "down" : "degraded";
    return node->spares.count == node->ranks.count ? "spare" : "ready";
}

static json_t *json_of_nodes(const struct node *nodes, size_t count)
{
    json_t *document = json_object();
    json_t *list = json_set_list(document, "nodes");
    for (const struct node *node = nodes; node < nodes + count; node++) {
        json_t *object = json_add_object(list);
        json_set_text(object, "name", node->name);
        json_set_text(object, "state", node_state(node));
        json_set_numbers(object, "ranks", node->ranks.items, node->ranks.count);
        json_set_numbers(object, "down", node->down.items, node->down.count);
        json_set_numbers(object, "spares", node->spares.items, node->spares.count);
        json_set_integer(object, "memory_used", node->memory_used);
        json_set_integer(object, "memory_limit", node->memory_limit);
    }
    return document;
}

static void print_nodes(struct arena *arena, const struct node *nodes, size_t count)
{
    struct table table = table_create(arena, "NODE|STATE|RANKS|DOWN|SPARES|>USED|>MEMORY");
    for (const struct node *node = nodes; node < nodes + count; node++) {
        table_add(&table, node->name);
        table_add_in(&table, state_colour(node_state(node)), node_state(node));
        table_add(&table, ranges_text(arena, node->ranks.items, node->ranks.count));
        table_add(&table, ranges_text(arena, node->down.items, node->down.count));
        table_add(&table, ranges_text(arena, node->spares.items, node->spares.count));
        table_add_size(&table, node->memory_used);
        table_add_size(&table, node->memory_limit);
    }
    table_print(&table);
}

static bool run_list(struct context *context)
{
    const tshard_cluster_info *cluster = session_cluster(context);
    if (!cluster)
        return false;
    size_t count;
    const struct node *nodes = nodes_of(&context->arena, cluster, &count);
    if (context->json)
        json_print(json_of_nodes(nodes, count));
    else if (count)
        print_nodes(&context->arena, nodes, count);
    else
        print_note("there is no node; start a tshard-agent for each device");
    return true;
}

typedef tshard_status node_call(tshard_client *client, const char *node,
                                const tshard_job_options *options, tshard_job **job);

static bool change_node(struct context *context, node_call *call, const char *verb)
{
    const char *name = context->arguments.items[0];
    tshard_job_options options = session_job_options(context);
    tshard_job *job;
    if (!session_open(context) ||
        !succeeded(context, call(context->client, name, &options, &job)) ||
        !session_wait(context, job))
        return false;
    const tshard_job_info *info = tshard_job_outcome(job);
    if (context->json)
        json_print(json_of_job(info));
    else if (info->tensor_count > 0)
        print_note("%s node \"%s\", moving %s of %s", verb, name, size_text(info->bytes_moved).text,
                   count_text(&context->arena, info->tensor_count, "tensor"));
    else
        print_note("%s node \"%s\"", verb, name);
    return true;
}

static bool run_drain(struct context *context)
{
    return change_node(context, tshard_node_drain, "drained");
}

static bool run_undrain(struct context *context)
{
    return change_node(context, tshard_node_undrain, "undrained");
}

static bool run_remove(struct context *context)
{
    return change_node(context, tshard_node_remove, "removed");
}

static const struct argp_option job_options[] = {TIMEOUT_OPTION, {0}};

static const struct command list_command = {
    "list",
    "List the nodes, with their ranks and memory",
    "Example:\n  tshardctl node list --json",
    .run = run_list,
};

static const struct command drain_command = {
    "drain",
    "Move every shard off a node, and take it out of service",
    "Spares take the places of its ranks. Where there is none, the groups do without the rank "
    "until it is undrained, and their tensors are spread over the rest. If there is no room for "
    "that, nothing changes. Jobs on those groups wait while the shards move.\n\n"
    "Example:\n  tshardctl node drain gpu07",
    "NODE",
    .options = job_options,
    .run = run_drain,
};

static const struct command undrain_command = {
    "undrain",
    "Put a drained node back in service",
    "Groups that did without its ranks grow back. A rank whose place a spare took is now a spare "
    "itself.\n\n"
    "Example:\n  tshardctl node undrain gpu07",
    "NODE",
    .options = job_options,
    .run = run_undrain,
};

static const struct command remove_command = {
    "remove",
    "Forget a node whose agents have stopped",
    "Its ranks must be in no group, so drain it first; that works on a node that is down, too.\n\n"
    "Example:\n  tshardctl node remove gpu07",
    "NODE",
    .options = job_options,
    .run = run_remove,
};

const struct command node_family = {
    "node",
    "List, drain, undrain and remove nodes",
    "Example:\n  tshardctl node drain gpu07",
    .members = (const struct command *const[]){&list_command, &drain_command, &undrain_command,
                                               &remove_command, NULL},
};
