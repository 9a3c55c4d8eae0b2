/* tshardctl tensor: the catalog of stored tensors. */

#include "client/ctl/commands/commands.h"
#include "client/ctl/common/outputs.h"
#include "client/ctl/common/session.h"
#include "client/ctl/render/drawing.h"
#include "client/ctl/render/info.h"
#include "client/ctl/render/table.h"

static json_t *json_of_tensor(const tshard_tensor_info *tensor)
{
    json_t *object = json_object();
    json_set_text(object, "name", tensor->name);
    json_set_text(object, "dtype", tshard_dtype_name(tensor->dtype));
    json_set_shape(object, "shape", tensor->shape, tensor->dims);
    json_set_integer(object, "bytes", tensor->bytes);
    json_set_text(object, "group", tensor->group);
    json_set_text(object, "placement", tensor->placement);
    json_set_text(object, "state", tensor->state);
    json_set_text(object, "reason", tensor->reason);
    json_set_texts(object, "files", tensor->files, tensor->file_count);
    json_t *shards = json_set_list(object, "shards");
    for (size_t member = 0; member < tensor->shard_count; member++) {
        const tshard_shard_info *info = tensor->shards[member];
        json_t *shard = json_add_object(shards);
        json_set_integer(shard, "member", (int64_t)member);
        json_set_integer(shard, "rank", info->rank);
        json_set_shape(shard, "offset", info->offset, tensor->dims);
        json_set_shape(shard, "shape", info->shape, tensor->dims);
        json_set_integer(shard, "bytes", info->bytes);
    }
    return object;
}

static void print_tensors(struct arena *arena, const tshard_tensor_list *list)
{
    struct table table = table_create(arena, "NAME|DTYPE|SHAPE|>SIZE|GROUP|PLACEMENT|STATE|REASON");
    for (size_t i = 0; i < list->count; i++) {
        const tshard_tensor_info *tensor = list->tensors[i];
        table_add(&table, tensor->name);
        table_add(&table, tshard_dtype_name(tensor->dtype));
        table_add(&table, dims_text(arena, tensor->shape, tensor->dims));
        table_add_size(&table, tensor->bytes);
        table_add(&table, tensor->group);
        table_add(&table, tensor->placement);
        table_add_in(&table, state_colour(tensor->state), tensor->state);
        table_add(&table, tensor->reason);
    }
    table_print(&table);
}

static bool run_list(struct context *context)
{
    tshard_selection tensors = {sizeof tensors, context->arguments.items, context->arguments.count};
    const tshard_tensor_list *list;
    if (!session_open(context) ||
        !succeeded(context, tshard_tensors(context->client, &tensors, &list)))
        return false;
    if (context->json) {
        json_t *document = json_object(), *entries = json_set_list(document, "tensors");
        for (size_t i = 0; i < list->count; i++)
            json_array_append_new(entries, json_of_tensor(list->tensors[i]));
        json_print(document);
    } else if (list->count) {
        print_tensors(&context->arena, list);
    } else {
        print_note("no tensor %s", tensors.pattern_count ? "matches" : "is stored");
    }
    tshard_free(list);
    return true;
}

/* Neighbouring members that hold the same box share a row. */
static void print_shards(struct arena *arena, const tshard_tensor_info *tensor)
{
    struct table table = table_create(arena, "MEMBER|RANK|OFFSET|SHAPE|>SIZE");
    uint32_t *members = ARENA_ARRAY(arena, uint32_t, tensor->shard_count);
    uint32_t *ranks = ARENA_ARRAY(arena, uint32_t, tensor->shard_count);
    for (uint32_t member = 0; member < tensor->shard_count;) {
        const tshard_shard_info *shard = tensor->shards[member];
        size_t count = 0;
        do {
            members[count] = member;
            ranks[count++] = tensor->shards[member++]->rank;
        } while (member < tensor->shard_count &&
                 shards_are_equal(tensor, shard, tensor->shards[member]));
        table_add(&table, ranges_text(arena, members, count));
        table_add(&table, ranges_text(arena, ranks, count));
        table_add(&table, shard->absent ? "-" : dims_text(arena, shard->offset, tensor->dims));
        table_add(&table, shard->absent ? "-" : dims_text(arena, shard->shape, tensor->dims));
        table_add(&table, shard->bytes ? size_text(shard->bytes).text : "empty");
    }
    table_print(&table);
}

static void print_tensor(struct arena *arena, const tshard_tensor_info *tensor)
{
    print_field("name", tensor->name);
    print_field("type", arena_format(arena, "%s %s, %s", tshard_dtype_name(tensor->dtype),
                                     dims_text(arena, tensor->shape, tensor->dims),
                                     size_text(tensor->bytes).text));
    print_field("group", tensor->group);
    print_field("placement", tensor->placement);
    print_state(tensor->state, tensor->reason);
    for (size_t i = 0; i < tensor->file_count; i++)
        print_field("file", tensor->files[i]);
    putchar('\n');
    drawing_print(arena, tensor);
    print_shards(arena, tensor);
}

static bool run_show(struct context *context)
{
    const tshard_tensor_info *tensor;
    if (!session_open(context) ||
        !succeeded(context,
                   tshard_tensor_show(context->client, context->arguments.items[0], &tensor)))
        return false;
    if (context->json)
        json_print(json_of_tensor(tensor));
    else
        print_tensor(&context->arena, tensor);
    tshard_free(tensor);
    return true;
}

static bool run_delete(struct context *context)
{
    tshard_job_options options = session_job_options(context);
    tshard_selection tensors = {sizeof tensors, context->arguments.items, context->arguments.count};
    tshard_job *job;
    return session_open(context) &&
           succeeded(context, tshard_delete(context->client, &tensors, &options, &job)) &&
           job_conclude(context, job, "deleted");
}

static const struct command list_command = {
    "list",
    "List the stored tensors, or those that match",
    "Example:\n  tshardctl tensor list 'h.0.*'",
    "[GLOB...]",
    .run = run_list,
};

static const struct command show_command = {
    "show",
    "Draw which member holds which part of a tensor",
    "Members in one cell hold copies, or contributions if it says partial. The drawing is not to "
    "scale.\n\nExample:\n  tshardctl tensor show wte.weight",
    "NAME",
    .run = run_show,
};

static const struct command delete_command = {
    "delete",
    "Delete tensors, and free their memory",
    "A NAME that is no tensor's is a glob. If one matches nothing, nothing is deleted.\n\n"
    "Example:\n  tshardctl tensor delete w 'optimizer.*'",
    "NAME...",
    .options = (const struct argp_option[]){TIMEOUT_OPTION, {0}},
    .run = run_delete,
};

const struct command tensor_family = {
    "tensor",
    "List, show and delete stored tensors",
    "Example:\n  tshardctl tensor show wte.weight",
    .members = (const struct command *const[]){&list_command, &show_command, &delete_command, NULL},
};
