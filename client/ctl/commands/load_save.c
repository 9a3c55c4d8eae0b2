/* tshardctl load and save: checkpoints, which the agents read and write themselves. */
#include "client/ctl/commands/commands.h"
#include "client/ctl/common/outputs.h"
#include "client/ctl/common/session.h"

static bool run_load(struct context *context)
{
    tshard_job_options options = session_job_options(context);
    struct words only = option_list(context, "only"), patterns, placements;
    option_pairs(context, "place", &patterns, &placements);
    tshard_load_options load = {
        .size = sizeof load,
        .prefix = option_text(context, "prefix"),
        .only = only.items,
        .only_count = only.count,
        .place_patterns = patterns.items,
        .placements = placements.items,
        .place_count = patterns.count,
        .dtype = option_text(context, "dtype"),
    };
    const char *path = context->arguments.items[0];
    tshard_job *job;
    return session_open(context) &&
           succeeded(context, tshard_load(context->client, path, &load, &options, &job)) &&
           job_conclude(context, job, "loaded");
}

static bool run_save(struct context *context)
{
    tshard_job_options options = session_job_options(context);
    tshard_save_options save = {
        .size = sizeof save,
        .patterns = context->arguments.items + 1,
        .pattern_count = context->arguments.count - 1,
        .max_file_bytes = option_size(context, "max-file-size", 0),
    };
    const char *path = context->arguments.items[0];
    tshard_job *job;
    return session_open(context) &&
           succeeded(context, tshard_save(context->client, path, &save, &options, &job)) &&
           job_conclude(context, job, "saved");
}

const struct command load_command = {
    "load",
    "Have the agents read a safetensors checkpoint",
    "PATH is a .safetensors file, an .index.json file or a model's folder, under the agents' "
    "--data-dir. The tensors appear together or not at all.\n\n"
    "Example:\n"
    "  tshardctl load gpt2 --only 'wte.*' --place 'wte.weight=shard(0)'",
    "PATH",
    .options =
        (const struct argp_option[]){
            GROUP_OPTION("The group that will hold them"),
            {"prefix", LONG_OPTION, "TEXT", 0, "Put TEXT before each name"},
            {"only", LONG_OPTION + 1, "GLOB...", 0, "Only the tensors that match"},
            {"place", LONG_OPTION + 2, "GLOB=PLACEMENT...", 0,
             "Place those that match (default: auto)"},
            {"dtype", LONG_OPTION + 3, "TYPE", 0, "Convert floating tensors, such as to bf16"},
            TIMEOUT_OPTION,
            {0}},
    .run = run_load,
};

const struct command save_command = {
    "save",
    "Have the agents write a safetensors checkpoint",
    "Without a GLOB it saves every stored tensor. PATH is on member 0's host: one file if it ends "
    "in .safetensors, else a folder. A checkpoint that is there stays whole until the new one "
    "replaces it.\n\n"
    "Example:\n"
    "  tshardctl save checkpoints/step-100 'model.*' --max-file-size 2GB",
    "PATH [GLOB...]",
    .options =
        (const struct argp_option[]){
            GROUP_OPTION("Whose member 0 has PATH (needed for tensors of several groups)"),
            {"max-file-size", LONG_OPTION, "SIZE", 0, "Of each file in a folder (default: 5GB)"},
            TIMEOUT_OPTION,
            {0}},
    .run = run_save,
};
