/* tshardctl group: ordered lists of ranks. */
#include <string.h>

#include "client/ctl/commands/commands.h"
#include "client/ctl/common/session.h"
#include "client/ctl/render/info.h"
#include "client/ctl/render/table.h"
#include "proto/base/limits.h"

/* Parses a list like "3,2,0-1", in which a range may run downwards. */
static struct numbers ranks_parse(struct context *context, const char *text)
{
    struct numbers ranks = {0};
    char *rest = arena_string(&context->arena, text);
    for (char *last_text; (last_text = strsep(&rest, ","));) {
        last_text += strspn(last_text, " ");
        const char *first_text = strsep(&last_text, "-");
        int64_t first, last;
        if (!whole_number_parse(first_text, &first) ||
            !whole_number_parse(last_text ? last_text : first_text, &last))
            usage_error(context, "--ranks: \"%s\" is not a list like 3,2,0-1", text);
        int64_t step = last < first ? -1 : 1;
        for (int64_t rank = first;; rank += step) {
            if (rank >= MAX_RANKS || ranks.count == MAX_RANKS)
                usage_error(context, "--ranks: a cluster has at most ranks 0-%d", MAX_RANKS - 1);
            numbers_add(&context->arena, &ranks, (uint32_t)rank);
            if (rank == last)
                break;
        }
    }
    return ranks;
}

/* Parses a shape like "2x4". */
static struct numbers mesh_parse(struct context *context, const char *text)
{
    struct numbers mesh = {0};
    char *rest = arena_string(&context->arena, text);
    for (const char *item; (item = strsep(&rest, "xX"));) {
        int64_t extent;
        if (!whole_number_parse(item, &extent) || extent < 1 || extent > MAX_RANKS)
            usage_error(context, "--mesh: \"%s\" is not a shape like 2x4", text);
        numbers_add(&context->arena, &mesh, (uint32_t)extent);
    }
    return mesh;
}

static bool run_create(struct context *context)
{
    const char *ranks_text = option_text(context, "ranks");
    const char *mesh_text = option_text(context, "mesh");
    struct numbers ranks = {.count = (size_t)option_integer(context, "size", 1, MAX_RANKS, 0)};
    if (!ranks_text == !ranks.count)
        usage_error(context, "give either --ranks or --size");
    if (ranks_text)
        ranks = ranks_parse(context, ranks_text);
    struct numbers mesh = mesh_text ? mesh_parse(context, mesh_text) : (struct numbers){0};
    tshard_group_options options = {sizeof options, ranks.items, ranks.count, mesh.items,
                                    mesh.count};
    const tshard_group_info *group;
    if (!session_open(context) ||
        !succeeded(context, tshard_group_create(context->client, context->arguments.items[0],
                                                &options, &group)))
        return false;
    if (context->json)
        json_print(json_of_group(group));
    else
        print_note("created group \"%s\" of %s", group->name,
                   numbered_text(&context->arena, "rank", group->ranks, group->rank_count));
    tshard_free(group);
    return true;
}

static bool run_list(struct context *context)
{
    const tshard_cluster_info *cluster = session_cluster(context);
    if (!cluster)
        return false;
    if (context->json)
        json_print(json_pack("{s:o}", "groups", json_of_groups(cluster)));
    else if (cluster->group_count)
        print_groups(&context->arena, cluster->groups, cluster->group_count);
    else
        print_note("there is no group");
    return true;
}

static const char *mesh_position(struct arena *arena, const tshard_group_info *group, size_t member)
{
    int64_t *position = ARENA_ARRAY(arena, int64_t, group->mesh_axes);
    for (size_t axis = group->mesh_axes; axis-- > 0; member /= group->mesh[axis])
        position[axis] = (int64_t)(member % group->mesh[axis]);
    return group->mesh_axes > 1 ? dims_text(arena, position, group->mesh_axes) : "";
}

static void print_members(struct arena *arena, const tshard_cluster_info *cluster,
                          const tshard_group_info *group)
{
    struct table table = table_create(arena, ">MEMBER|AT|>RANK|NAME|NODE|DEVICE|STATE|REASON");
    for (size_t member = 0; member < group->rank_count; member++) {
        const tshard_rank_info *rank = rank_find(cluster, group->ranks[member]);
        if (!rank)
            continue;
        table_add_number(&table, (int64_t)member);
        table_add(&table, mesh_position(arena, group, member));
        table_add_number(&table, rank->rank);
        table_add(&table, rank->name);
        table_add(&table, rank->node);
        table_add(&table, rank->device);
        table_add_in(&table, state_colour(rank->state), rank->state);
        table_add(&table, rank->reason);
    }
    table_print(&table);
}

static bool run_show(struct context *context)
{
    const tshard_cluster_info *cluster = session_cluster(context);
    if (!cluster)
        return false;
    const tshard_group_info *group =
        group_find(cluster, context->arguments.items[0], &context->error);
    if (group && context->json) {
        json_print(json_of_group(group));
    } else if (group) {
        print_groups(&context->arena, &group, 1);
        putchar('\n');
        print_members(&context->arena, cluster, group);
    }
    return group != NULL;
}

static bool run_delete(struct context *context)
{
    const char *name = context->arguments.items[0];
    if (!session_open(context) || !succeeded(context, tshard_group_delete(context->client, name)))
        return false;
    if (context->json)
        json_print(json_pack("{s:o, s:s}", "name", json_of_text(name), "state", "deleted"));
    else
        print_note("deleted group \"%s\"", name);
    return true;
}

static const struct command create_command = {
    "create",
    "Make a group of the given ranks, or of a given size",
    "Members are numbered in the order of --ranks, and fill a mesh row by row. Groups may "
    "overlap.\n\n"
    "Examples:\n"
    "  tshardctl group create serving --ranks 3,2,0-1\n"
    "  tshardctl group create training --size 8 --mesh 2x4",
    "NAME --ranks LIST\nNAME --size N",
    .options =
        (const struct argp_option[]){
            {"ranks", 'r', "LIST", 0, "These ranks, in this order"},
            {"size", 'n', "N", 0, "N ready ranks, on the fewest nodes"},
            {"mesh", 'm', "SHAPE", 0, "Arrange the members as a mesh, such as 2x2"},
            {0}},
    .run = run_create,
};

static const struct command list_command = {
    "list",
    "List the groups",
    "Example:\n  tshardctl group list --json",
    .run = run_list,
};

static const struct command show_command = {
    "show", "Show a group's members", "Example:\n  tshardctl group show default",
    "NAME", .run = run_show,
};

static const struct command delete_command = {
    "delete",
    "Delete a group that holds no tensor",
    "Example:\n  tshardctl group delete serving",
    "NAME",
    .run = run_delete,
};

const struct command group_family = {
    "group",
    "Create, list, show and delete groups of ranks",
    "Example:\n  tshardctl group create training --size 8 --mesh 2x4",
    .members = (const struct command *const[]){&create_command, &list_command, &show_command,
                                               &delete_command, NULL},
};
