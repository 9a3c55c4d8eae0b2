/* A trial is a few jobs: one keeps the inputs on the ranks, one warms up, one repeats the
 * statement and is timed there, and one keeps a result, which is then fetched and checked. */
#include "client/ctl/bench/trial.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "client/ctl/common/outputs.h"
#include "client/ctl/common/session.h"

enum {
    COLLECTIVE_PERIOD = 251,
    LEFT_PERIOD = 31,
    RIGHT_PERIOD = 37,
};

const struct benchmark benchmarks[] = {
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

void trial_fit(struct trial *trial, int64_t size)
{
    int64_t element_bytes = (int64_t)tshard_dtype_size(trial->dtype);
    int64_t elements = size / element_bytes;
    int64_t chunks = trial->benchmark->counts_chunks ? trial->members : 1;
    if (trial->benchmark->multiplies) {
        trial->count = (int64_t)sqrt((double)elements);
        chunks = trial->count;
    } else {
        trial->count = elements / chunks;
    }
    trial->bytes = trial->count * chunks * element_bytes;
}

/* Runs a program on the tables of the first `sample_count` samples. `nanoseconds` may be NULL. */
static bool run_program(struct trial *trial, const char *text, size_t sample_count,
                        int64_t *nanoseconds)
{
    tshard_job *job;
    bool ok = succeeded(trial->context, sample_submit(trial->context->client, text, trial->samples,
                                                      sample_count, &trial->options, &job)) &&
              session_wait(trial->context, job);
    if (ok && nanoseconds)
        *nanoseconds = tshard_job_outcome(job)->rank_nanoseconds;
    tshard_job_free(job);
    return ok;
}

/* Repeats an expression as statements of their own, which run though nothing reads them. */
static const char *repeated(struct arena *arena, const char *expression, int64_t times)
{
    const char *line = arena_format(arena, "%s\n", expression);
    char *text = arena_allocate(arena, (size_t)times + 1, strlen(line));
    for (char *end = text; times-- > 0;)
        end = stpcpy(end, line);
    return text;
}

/* Leaves the expression's value kept as _bench_y. */
static bool time_expression(struct trial *trial, const char *expression)
{
    int64_t nanoseconds = 0;
    if (trial->warmups &&
        !run_program(trial, repeated(&trial->arena, expression, trial->warmups), 0, NULL))
        return false;
    if (!run_program(trial, repeated(&trial->arena, expression, trial->iterations), 0,
                     &nanoseconds))
        return false;
    trial->seconds = (double)nanoseconds / 1e9 / (double)trial->iterations;
    return run_program(trial, arena_format(&trial->arena, "keep _bench_y = %s", expression), 0,
                       NULL);
}

/* Returns what a member holds of the result, in memory that the caller frees. */
static void *fetch_result(struct trial *trial, int member, int64_t *bytes)
{
    struct context *context = trial->context;
    tshard_selection selection = {sizeof selection, (const char *[]){"_bench_y"}, 1, true};
    tshard_job *job;
    if (!succeeded(context, tshard_get(context->client, &selection, member, &trial->options, &job)))
        return NULL;
    void *data = result_fetch(context, job, bytes);
    tshard_job_free(job);
    return data;
}

static bool check_members(struct trial *trial, const struct sample *expected)
{
    enum share share = trial->benchmark->share;
    for (int member = 0; member < (share == SHARE_ROOT ? 1 : trial->members); member++) {
        struct sample_box box = {0, 0, expected->rows, expected->length};
        if (share == SHARE_ROW)
            box = (struct sample_box){member, 0, 1, expected->length};
        if (share == SHARE_COLUMNS)
            box = (struct sample_box){0, member * trial->count, expected->rows, trial->count};
        int64_t bytes = 0;
        void *data = fetch_result(trial, member, &bytes);
        if (!data)
            return false;
        trial->wrong += sample_count_wrong(expected, box, data, bytes);
        free(data);
    }
    return true;
}

static bool run_collective(struct trial *trial)
{
    const struct benchmark *benchmark = trial->benchmark;
    struct arena *arena = &trial->arena;
    struct sample *sample = &trial->samples[0];
    *sample = (struct sample){trial->dtype, .rows = benchmark->single_row ? 1 : trial->members,
                              .length = trial->count *
                                        (benchmark->share == SHARE_COLUMNS ? trial->members : 1),
                              .period = COLLECTIVE_PERIOD};
    sample_fill(arena, sample, trial->reduction, 1);
    const char *source =
        sample_expression(arena, sample, 0, benchmark->from_root ? "on(0)" : "shard(0)");
    struct sample expected = *sample;
    if (benchmark->reduces) {
        source =
            arena_format(arena, "as_partial(%s, %s)", source, reduction_name(trial->reduction));
        expected = sample_reduce(arena, sample, trial->reduction);
    }
    return run_program(trial, arena_format(arena, "keep _bench_x = %s", source), 1, NULL) &&
           time_expression(trial, arena_format(arena, "%s(_bench_x%s)", benchmark->name,
                                               benchmark->keywords)) &&
           check_members(trial, &expected);
}

/* As in a tensor-parallel layer, every member has the input, and some rows of the weight. */
static bool run_matmul(struct trial *trial)
{
    static const struct {
        const char *name, *placement;
        int64_t period;
    } operands[] = {{"_bench_x", "replicate", LEFT_PERIOD}, {"_bench_w", "shard(0)", RIGHT_PERIOD}};
    struct arena *arena = &trial->arena;
    int64_t side = trial->count;
    const char *text = "";
    for (uint32_t i = 0; i < COUNT_OF(operands); i++) {
        trial->samples[i] = (struct sample){trial->dtype, 1, side * side, operands[i].period};
        sample_fill(arena, &trial->samples[i], REDUCTION_SUM, 1 + i);
        text = arena_format(
            arena, "%skeep %s = reshard(reshape(%s, [%" PRId64 ", %" PRId64 "]), %s)\n", text,
            operands[i].name, sample_expression(arena, &trial->samples[i], i, "replicate"), side,
            side, operands[i].placement);
    }
    if (!run_program(trial, text, COUNT_OF(operands), NULL) ||
        !time_expression(trial, "linear(_bench_x, _bench_w)"))
        return false;
    int64_t bytes = 0;
    void *data = fetch_result(trial, TSHARD_WHOLE, &bytes);
    if (!data)
        return false;
    trial->wrong =
        sample_count_wrong_products(&trial->samples[0], &trial->samples[1], side, data, bytes);
    free(data);
    return true;
}

bool trial_run(struct trial *trial)
{
    /* This makes room for the next trial. */
    static const char clearing[] = "keep _bench_x = zeros([0]); keep _bench_w = zeros([0]); "
                                   "keep _bench_y = zeros([0])";
    trial->wrong = 0;
    bool ok = (trial->benchmark->multiplies ? run_matmul(trial) : run_collective(trial)) &&
              run_program(trial, clearing, 0, NULL);
    arena_free(&trial->arena);
    return ok;
}
