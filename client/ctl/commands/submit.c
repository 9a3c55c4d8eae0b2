/* tshardctl submit: runs a program. */
#include <inttypes.h>

#include "client/ctl/commands/commands.h"
#include "client/ctl/common/outputs.h"
#include "client/ctl/common/prepare.h"
#include "client/ctl/common/session.h"
#include "client/ctl/render/info.h"

static bool report_detached(struct context *context, uint64_t id)
{
    if (!context->json) {
        printf("%" PRIu64 "\n", id);
        return true;
    }
    const tshard_job_info *info;
    if (!succeeded(context, tshard_job_show(context->client, id, &info)))
        return fail_within(&context->error, "after starting job %" PRIu64, id);
    json_t *object = json_of_job(info);
    json_set_list(object, "results");
    json_print(object);
    tshard_free(info);
    return true;
}

static bool run_submit(struct context *context)
{
    tshard_job_options options = session_job_options(context);
    if (options.detach && option_text(context, "out"))
        usage_error(context, "a detached job's results are fetched later, by `job wait --out`");
    struct words paths;
    if (!outputs_check(context, &paths))
        return false;
    tshard_program *program = program_open(context);
    tshard_job *job;
    if (!program ||
        (paths.count && !outputs_fit(context, paths, tshard_program_result_count(program))) ||
        !succeeded(context, tshard_submit(program, &options, &job)))
        return false;
    if (options.detach)
        return report_detached(context, tshard_job_id(job));
    if (!session_wait(context, job) || !results_deliver(context, job, paths))
        return false;
    if (options.trace && !context->json)
        print_note("for the timeline: tshardctl job trace %" PRIu64 " --out trace.json",
                   tshard_job_id(job));
    return true;
}

const struct command submit_command = {
    "submit",
    "Run a program, and print or save what it returns",
    "FILE may be - for standard input. A large result is printed abbreviated, but whole with "
    "--json. Ctrl-C cancels the job, which then stores nothing.\n\n"
    "Examples:\n"
    "  tshardctl submit -e 'return linear(x, w)' --in x=x.npy --out y.npy\n"
    "  tshardctl submit step.ts --set lr=0.01 --bind w=mlp.fc1.weight --detach",
    "FILE\n-e TEXT",
    .options = explain_options + 1,
    .run = run_submit,
};
