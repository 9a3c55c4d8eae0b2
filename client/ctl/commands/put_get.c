/* tshardctl put and get: tensors between this host's files and the cluster. */
#include "client/ctl/commands/commands.h"
#include "client/ctl/common/outputs.h"
#include "client/ctl/common/session.h"
#include "proto/base/limits.h"

static bool run_put(struct context *context)
{
    tshard_job_options options = session_job_options(context);
    const char *name = context->arguments.items[0], *path = input_path(context->arguments.items[1]);
    const char *placement = option_text(context, "placement");
    tshard_job *job;
    return session_open(context) &&
           succeeded(context,
                     tshard_put_file(context->client, name, path, placement, &options, &job)) &&
           job_conclude(context, job, "stored");
}

static bool run_get(struct context *context)
{
    tshard_job_options options = session_job_options(context);
    int member = (int)option_integer(context, "member", 0, MAX_RANKS - 1, TSHARD_WHOLE);
    tshard_selection tensors = {sizeof tensors, context->arguments.items, context->arguments.count};
    struct words paths;
    tshard_job *job;
    return outputs_check(context, &paths) && session_open(context) &&
           succeeded(context, tshard_get(context->client, &tensors, member, &options, &job)) &&
           session_wait(context, job) && results_deliver(context, job, paths);
}

const struct command put_command = {
    "put",
    "Store a .npy file as a tensor",
    "FILE.npy may be - for standard input. A placement is auto, replicate, on(I), shard(D), "
    "shard(D, sizes=[...], order=[...]), boxes(offsets=[...], sizes=[...]), partial(sum), or a "
    "list with one entry for each axis of the group's mesh.\n\n"
    "Example:\n"
    "  tshardctl put w weights.npy --placement 'shard(0)'",
    "NAME FILE.npy",
    .options = (const struct argp_option[]){GROUP_OPTION("The group that will hold it"),
                                            {"placement", 'p', "PLACEMENT", 0,
                                             "How the members share it (default: auto)"},
                                            TIMEOUT_OPTION,
                                            {0}},
    .run = run_put,
};

const struct command get_command = {
    "get",
    "Print tensors, or write them to a file",
    "A NAME that is no tensor's is a glob. A .safetensors file holds any number of tensors. Any "
    "other file is .npy and holds one, with bf16 as f32; - is standard output.\n\n"
    "Examples:\n"
    "  tshardctl get w -o w.npy\n"
    "  tshardctl get 'mlp.*' -o mlp.safetensors",
    "NAME...",
    .options =
        (const struct argp_option[]){
            {"out", 'o', "FILE", 0, "Write to FILE instead of printing"},
            {"member", 'm', "I", 0, "What member I holds, not the whole value"},
            TIMEOUT_OPTION,
            {0}},
    .run = run_get,
};
