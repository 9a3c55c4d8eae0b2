#include "client/ctl/bench/bench.h"

#include <inttypes.h>
#include <string.h>

#include "client/ctl/bench/trial.h"
#include "client/ctl/common/session.h"
#include "client/ctl/render/info.h"
#include "client/ctl/render/terminal.h"
#include "proto/base/limits.h"

enum {
    DEFAULT_FIRST_SIZE = 8,
    DEFAULT_LAST_SIZE = 32 << 20,
    MOST_FACTOR = 1024,
    MOST_ITERATIONS = 10000,
};

struct choice {
    int first, last;
};

struct sweep {
    struct trial trial;
    int64_t first_size, last_size, factor;
    struct choice dtypes, reductions;
    json_t *rows; /* NULL unless --json */
    int64_t row_count, wrong;
    double rate_total;
};

static const struct benchmark *benchmark_parse(struct context *context)
{
    const char *names = "";
    for (const struct benchmark *benchmark = benchmarks; benchmark->name; benchmark++) {
        if (strcmp(benchmark->name, context->arguments.items[0]) == 0)
            return benchmark;
        names = text_join(&context->arena, names, ", ", benchmark->name);
    }
    usage_error(context, "cannot time \"%s\"; there are %s", context->arguments.items[0], names);
}

static struct choice dtypes_parse(const struct context *context)
{
    static const char *const nccl_names[] = {
        [TSHARD_F64] = "double", [TSHARD_F32] = "float", [TSHARD_BF16] = "bfloat16",
        [TSHARD_F16] = "half",   [TSHARD_I64] = "int64", [TSHARD_I32] = "int32"};
    const char *name = option_text(context, "datatype");
    if (!name)
        return (struct choice){TSHARD_F32, TSHARD_F32};
    if (strcmp(name, "all") == 0)
        return (struct choice){TSHARD_F64, TSHARD_I32};
    for (int dtype = TSHARD_F64; dtype <= TSHARD_I32; dtype++)
        if (strcmp(name, tshard_dtype_name(dtype)) == 0 || strcmp(name, nccl_names[dtype]) == 0)
            return (struct choice){dtype, dtype};
    usage_error(context, "-d: \"%s\" is none of f64, f32, bf16, f16, i64, i32 and all", name);
}

static struct choice reductions_parse(const struct context *context, bool reduces)
{
    const char *name = option_text(context, "op");
    bool all = name && strcmp(name, "all") == 0;
    enum reduction reduction = REDUCTION_SUM;
    if (name && !all && !reduction_parse(name, &reduction))
        usage_error(context, "-o: \"%s\" is none of sum, avg, max, min, prod and all", name);
    if (!reduces)
        return (struct choice){REDUCTION_NONE, REDUCTION_NONE};
    return (struct choice){(int)reduction, all ? REDUCTION_PROD : (int)reduction};
}

static struct sweep sweep_parse(struct context *context)
{
    struct sweep sweep = {
        .trial = {context, benchmark_parse(context), session_job_options(context),
                  .warmups = option_integer(context, "warmup_iters", 0, MOST_ITERATIONS, 5),
                  .iterations = option_integer(context, "iters", 1, MOST_ITERATIONS, 20)},
        .first_size = option_size(context, "minbytes", DEFAULT_FIRST_SIZE),
        .factor = option_integer(context, "stepfactor", 2, MOST_FACTOR, 2),
        .dtypes = dtypes_parse(context),
    };
    sweep.reductions = reductions_parse(context, sweep.trial.benchmark->reduces);
    sweep.last_size =
        option_size(context, "maxbytes",
                    sweep.first_size > DEFAULT_LAST_SIZE ? sweep.first_size : DEFAULT_LAST_SIZE);
    if (sweep.last_size < sweep.first_size || sweep.last_size > MAX_TENSOR_BYTES)
        usage_error(context, "-e must be at least -b, and no more than a tensor may be");
    if (!sweep.trial.options.group)
        sweep.trial.options.group = "default";
    return sweep;
}

static void print_heading(struct context *context, const struct trial *trial,
                          const tshard_group_info *group)
{
    print_line("# %s on group \"%s\" (%s), %" PRId64 " warm-up and %" PRId64 " timed iterations",
               trial->benchmark->name, group->name,
               numbered_text(&context->arena, "rank", group->ranks, group->rank_count),
               trial->warmups, trial->iterations);
    if (trial->benchmark->multiplies)
        puts("#       size         count      type      time     flops  #wrong\n"
             "#        (B)        (side)                (us) (GFLOP/s)");
    else
        puts("#       size         count      type   redop      time   algbw   busbw  #wrong\n"
             "#        (B)    (elements)                        (us)  (GB/s)  (GB/s)");
}

/* The rate is in GFLOP/s for a product, and otherwise in GB/s. */
static double algorithm_rate(const struct trial *trial)
{
    double side = (double)trial->count;
    double amount = trial->benchmark->multiplies ? 2 * side * side * side : (double)trial->bytes;
    return trial->seconds > 0 ? amount / trial->seconds / 1e9 : 0;
}

static double bus_rate(const struct trial *trial)
{
    double others = (double)(trial->members - 1) / (double)trial->members;
    const double factors[] = {
        [BUS_ONE] = 1, [BUS_OTHERS] = others, [BUS_OTHERS_TWICE] = 2 * others};
    return algorithm_rate(trial) * factors[trial->benchmark->bus_factor];
}

static void add_row(json_t *rows, const struct trial *trial)
{
    json_t *row = json_add_object(rows);
    json_set_integer(row, "size", trial->bytes);
    json_set_integer(row, "count", trial->count);
    json_set_text(row, "type", tshard_dtype_name(trial->dtype));
    json_set_real(row, "time_us", trial->seconds * 1e6);
    if (trial->benchmark->multiplies) {
        json_set_real(row, "gflops", algorithm_rate(trial));
    } else {
        json_set_text(row, "redop", reduction_name(trial->reduction));
        json_set_real(row, "algbw", algorithm_rate(trial));
        json_set_real(row, "busbw", bus_rate(trial));
    }
    json_set_integer(row, "wrong", trial->wrong);
}

static void print_row(const struct trial *trial)
{
    printf("%12" PRId64 "  %12" PRId64 "  %8s", trial->bytes, trial->count,
           tshard_dtype_name(trial->dtype));
    if (trial->benchmark->multiplies)
        printf(" %9.1f %9.2f", trial->seconds * 1e6, algorithm_rate(trial));
    else
        printf("  %6s %9.1f %7.2f %7.2f", reduction_name(trial->reduction), trial->seconds * 1e6,
               algorithm_rate(trial), bus_rate(trial));
    print_in(stdout, trial->wrong ? COLOUR_BAD : COLOUR_NONE, " %7" PRId64, trial->wrong);
    putchar('\n');
    fflush(stdout);
}

static bool sweep_sizes(struct context *context, struct sweep *sweep)
{
    struct trial *trial = &sweep->trial;
    for (int64_t size = sweep->first_size; size <= sweep->last_size; size *= sweep->factor) {
        trial_fit(trial, size);
        if (!trial->count)
            continue;
        if (!trial_run(trial))
            return fail_within(&context->error, "at %" PRId64 " bytes", trial->bytes);
        if (sweep->rows)
            add_row(sweep->rows, trial);
        else
            print_row(trial);
        sweep->row_count++;
        sweep->wrong += trial->wrong;
        sweep->rate_total += bus_rate(trial);
    }
    return true;
}

static bool sweep_run(struct context *context, struct sweep *sweep)
{
    for (int dtype = sweep->dtypes.first; dtype <= sweep->dtypes.last; dtype++) {
        for (int op = sweep->reductions.first; op <= sweep->reductions.last; op++) {
            sweep->trial.dtype = dtype;
            sweep->trial.reduction = op;
            if (!sweep_sizes(context, sweep))
                return false;
        }
    }
    return sweep->row_count ||
           fail(&context->error, ERROR_INVALID,
                "no size up to %" PRId64 " bytes gives each member an element; raise -e",
                sweep->last_size);
}

static bool bench_group(struct context *context, struct sweep *sweep,
                        const tshard_group_info *group)
{
    const struct benchmark *benchmark = sweep->trial.benchmark;
    sweep->trial.members = (int64_t)group->rank_count;
    json_auto_t *document = json_object();
    json_set_text(document, "benchmark", benchmark->name);
    json_set_text(document, "group", group->name);
    json_set_numbers(document, "ranks", group->ranks, group->rank_count);
    json_set_integer(document, "iterations", sweep->trial.iterations);
    if (context->json)
        sweep->rows = json_set_list(document, "rows");
    else
        print_heading(context, &sweep->trial, group);
    if (!sweep_run(context, sweep))
        return false;
    json_set_integer(document, "wrong", sweep->wrong);
    if (context->json)
        json_print(json_incref(document));
    else
        printf("# Wrong elements: %" PRId64 "\n# Average %s: %.2f\n", sweep->wrong,
               benchmark->multiplies ? "GFLOP/s" : "bus bandwidth",
               sweep->rate_total / (double)sweep->row_count);
    return !sweep->wrong ||
           fail(&context->error, ERROR_SYSTEM, "%s came out wrong; run `tshardctl doctor`",
                count_text(&context->arena, sweep->wrong, "element"));
}

static bool run_bench(struct context *context)
{
    struct sweep sweep = sweep_parse(context);
    const tshard_cluster_info *cluster = session_cluster(context);
    if (!cluster)
        return false;
    const tshard_group_info *group =
        group_find(cluster, sweep.trial.options.group, &context->error);
    return group && bench_group(context, &sweep, group);
}

const struct command bench_command = {
    "bench",
    "Time a collective or matmul over a range of sizes, and check it",
    "COLLECTIVE is all_reduce, reduce_scatter, reduce, all_gather, gather, scatter, broadcast or "
    "all_to_all. Sizes, counts and busbw mean what they do in nccl-tests. matmul multiplies square "
    "matrices of the size, one replicated and one sharded. Time is measured on the ranks, and any "
    "wrong element makes the exit status 1.\n\n"
    "Example:\n"
    "  tshardctl bench all_reduce -b 8 -e 128M -f 4 -d bf16",
    "COLLECTIVE\nmatmul",
    .options =
        (const struct argp_option[]){
            {"minbytes", 'b', "SIZE", 0, "The first size (default: 8)"},
            {"maxbytes", 'e', "SIZE", 0, "The last size (default: 32M)"},
            {"stepfactor", 'f', "N", 0, "From one size to the next (default: 2)"},
            {"iters", 'n', "N", 0, "Timed iterations (default: 20)"},
            {"warmup_iters", 'w', "N", 0, "Iterations before those (default: 5)"},
            {"datatype", 'd', "TYPE", 0,
             "f64, f32 (the default), bf16, f16, i64, i32, NCCL's name for one, or all"},
            {"op", 'o', "REDUCTION", 0, "sum (the default), avg, max, min, prod or all"},
            GROUP_OPTION("Where it runs (default: \"default\")"),
            TIMEOUT_OPTION,
            {0}},
    .run = run_bench,
};
