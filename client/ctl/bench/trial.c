/* A trial is a few jobs: one keeps the inputs on the ranks, one warms up, one repeats the
 * statement and is timed there, and one keeps a result, which is then fetched and checked. */
#include "client/ctl/bench/trial.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "client/ctl/bench/sample.h"
#include "client/ctl/common/outputs.h"
#include "client/ctl/common/session.h"

enum {
    COLLECTIVE_PERIOD = 251,
    LEFT_PERIOD = 31,
    RIGHT_PERIOD = 37,
};

const struct workload workloads[] = {
    {"all_reduce", "", SHARE_ALL, BUS_OTHERS_TWICE, .reduces = true},
    {"reduce_scatter", ", dim=0", SHARE_COLUMNS, BUS_OTHERS, .reduces = true,
     .counts_chunks = true},
    {"reduce", ", root=0", SHARE_ROOT, BUS_ONE, .reduces = true},
    {"all_gather", "", SHARE_ALL, BUS_OTHERS, .counts_chunks = true},
    {"gather", ", root=0", SHARE_ROOT, BUS_OTHERS, .counts_chunks = true},
    {"scatter", ", dim=0", SHARE_ROW, BUS_OTHERS, .counts_chunks = true, .from_root = true},
    {"broadcast", "", SHARE_ALL, BUS_ONE, .from_root = true, .single_row = true},
    {"all_to_all", ", dim=1", SHARE_COLUMNS, BUS_OTHERS, .counts_chunks = true},
    {"matmul", .multiplies = true},
    {NULL}};

static const char *const table_names[] = {"first_table", "second_table"};

struct run {
    struct context *context;
    struct trial *trial;
    struct arena arena;
    struct sample samples[COUNT_OF(table_names)];
};

void trial_fit(struct trial *trial, int64_t size)
{
    int64_t element_bytes = (int64_t)tshard_dtype_size(trial->dtype);
    int64_t elements = size / element_bytes;
    int64_t chunks = trial->workload->counts_chunks ? trial->members : 1;
    if (trial->workload->multiplies) {
        trial->count = (int64_t)sqrt((double)elements);
        chunks = trial->count;
    } else {
        trial->count = elements / chunks;
    }
    trial->bytes = trial->count * chunks * element_bytes;
}

/* Binds the first `sample_count` tables. `nanoseconds` may be NULL. */
static bool run_program(struct run *run, const char *text, size_t sample_count,
                        int64_t *nanoseconds)
{
    struct context *context = run->context;
    tshard_program *program;
    if (!succeeded(context, tshard_prepare(context->client, text, &program)))
        return false;
    bool ok = true;
    for (size_t i = 0; ok && i < sample_count; i++)
        ok = succeeded(context, sample_bind(program, table_names[i], &run->samples[i]));
    tshard_job *job;
    if (ok && (ok = succeeded(context, tshard_submit(program, &run->trial->options, &job)))) {
        ok = session_wait(context, job);
        if (ok && nanoseconds)
            *nanoseconds = tshard_job_outcome(job)->rank_nanoseconds;
        tshard_job_free(job);
    }
    tshard_program_free(program);
    return ok;
}

/* As statements of their own, which run though nothing reads their values. */
static const char *repeated(struct arena *arena, const char *expression, int64_t times)
{
    const char *line = arena_format(arena, "%s\n", expression);
    char *text = arena_allocate(arena, (size_t)times + 1, strlen(line));
    for (char *end = text; times-- > 0;)
        end = stpcpy(end, line);
    return text;
}

/* Leaves the expression's value kept as _bench_y. */
static bool time_expression(struct run *run, const char *expression)
{
    struct trial *trial = run->trial;
    int64_t nanoseconds = 0;
    if (trial->warmups &&
        !run_program(run, repeated(&run->arena, expression, trial->warmups), 0, NULL))
        return false;
    if (!run_program(run, repeated(&run->arena, expression, trial->iterations), 0, &nanoseconds))
        return false;
    trial->seconds = (double)nanoseconds / 1e9 / (double)trial->iterations;
    return run_program(run, arena_format(&run->arena, "keep _bench_y = %s", expression), 0, NULL);
}

/* What a member holds of the result, for the caller to free. */
static void *fetch_result(struct run *run, int member, int64_t *bytes)
{
    struct context *context = run->context;
    tshard_selection selection = {sizeof selection, (const char *[]){"_bench_y"}, 1, true};
    tshard_job *job;
    if (!succeeded(context,
                   tshard_get(context->client, &selection, member, &run->trial->options, &job)))
        return NULL;
    void *data = session_wait(context, job) ? result_read(context, job, 0) : NULL;
    if (data)
        *bytes = tshard_job_outcome(job)->results[0]->bytes;
    tshard_job_free(job);
    return data;
}

static bool check_members(struct run *run, const struct sample *expected)
{
    struct trial *trial = run->trial;
    enum share share = trial->workload->share;
    for (int member = 0; member < (share == SHARE_ROOT ? 1 : trial->members); member++) {
        struct sample_box box = {0, 0, expected->rows, expected->length};
        if (share == SHARE_ROW)
            box = (struct sample_box){member, 0, 1, expected->length};
        if (share == SHARE_COLUMNS)
            box = (struct sample_box){0, member * trial->count, expected->rows, trial->count};
        int64_t bytes = 0;
        void *data = fetch_result(run, member, &bytes);
        if (!data)
            return false;
        trial->wrong += sample_count_wrong(expected, box, data, bytes);
        free(data);
    }
    return true;
}

static bool run_collective(struct run *run)
{
    const struct trial *trial = run->trial;
    const struct workload *workload = trial->workload;
    struct arena *arena = &run->arena;
    struct sample *sample = &run->samples[0];
    *sample = (struct sample){trial->dtype, .rows = workload->single_row ? 1 : trial->members,
                              .length = trial->count *
                                        (workload->share == SHARE_COLUMNS ? trial->members : 1),
                              .period = COLLECTIVE_PERIOD};
    sample_fill(arena, sample, trial->reduction, 1);
    const char *source = sample_expression(arena, sample, table_names[0],
                                           workload->from_root ? "on(0)" : "shard(0)");
    struct sample expected = *sample;
    if (workload->reduces) {
        source =
            arena_format(arena, "as_partial(%s, %s)", source, reduction_name(trial->reduction));
        expected = sample_reduce(arena, sample, trial->reduction);
    }
    return run_program(run, arena_format(arena, "keep _bench_x = %s", source), 1, NULL) &&
           time_expression(
               run, arena_format(arena, "%s(_bench_x%s)", workload->name, workload->keywords)) &&
           check_members(run, &expected);
}

/* As in a tensor-parallel layer: every member has the input, and some rows of the weight. */
static bool run_matmul(struct run *run)
{
    static const struct {
        const char *name, *placement;
        int64_t period;
    } operands[] = {{"_bench_x", "replicate", LEFT_PERIOD}, {"_bench_w", "shard(0)", RIGHT_PERIOD}};
    struct trial *trial = run->trial;
    struct arena *arena = &run->arena;
    int64_t side = trial->count;
    const char *text = "";
    for (uint32_t i = 0; i < COUNT_OF(operands); i++) {
        run->samples[i] = (struct sample){trial->dtype, 1, side * side, operands[i].period};
        sample_fill(arena, &run->samples[i], REDUCTION_SUM, 1 + i);
        text = arena_format(arena,
                            "%skeep %s = reshard(reshape(%s, [%" PRId64 ", %" PRId64 "]), %s)\n",
                            text, operands[i].name,
                            sample_expression(arena, &run->samples[i], table_names[i], "replicate"),
                            side, side, operands[i].placement);
    }
    if (!run_program(run, text, COUNT_OF(operands), NULL) ||
        !time_expression(run, "linear(_bench_x, _bench_w)"))
        return false;
    int64_t bytes = 0;
    void *data = fetch_result(run, TSHARD_WHOLE, &bytes);
    if (!data)
        return false;
    trial->wrong =
        sample_count_wrong_products(&run->samples[0], &run->samples[1], side, data, bytes);
    free(data);
    return true;
}

bool trial_run(struct context *context, struct trial *trial)
{
    /* Makes room for the next trial. */
    static const char clearing[] = "keep _bench_x = zeros([0]); keep _bench_w = zeros([0]); "
                                   "keep _bench_y = zeros([0])";
    struct run run = {context, trial};
    trial->wrong = 0;
    bool ok = (trial->workload->multiplies ? run_matmul(&run) : run_collective(&run)) &&
              run_program(&run, clearing, 0, NULL);
    arena_free(&run.arena);
    return ok;
}
