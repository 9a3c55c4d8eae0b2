#include "agent/cpu/formula/formula.h"

#include <math.h>
#include <stdlib.h>

#include "agent/cpu/device/pool.h"
#include "agent/cpu/device/walk.h"
#include "agent/cpu/formula/evaluator.h"

enum {
    /* A reduction to few blocks is cut in depth, into this many tasks at most. That is done for
     * any number of threads, so that the result does not depend on it. */
    MOST_CUT_TASKS = 32,
    LEAST_CUT_DEPTH = 64,
};

struct evaluation {
    const struct formula *formula;
    struct tiling tiling;
    struct evaluator evaluator;
    int64_t cuts;
    struct totals *partial; /* [block][cut][target], if there are several cuts */
};

struct registers *registers_create(int count)
{
    return aligned_alloc(_Alignof(struct registers), count * sizeof(struct registers));
}

static enum dtype result_type(const struct evaluation *evaluation, int target)
{
    return evaluation->evaluator.nodes[evaluation->evaluator.results[target]].dtype;
}

static enum dtype totals_type(const struct evaluation *evaluation, int target)
{
    return result_type(evaluation, target) == DTYPE_I64 ? DTYPE_I64 : DTYPE_F64;
}

/* The elements that a block reduces to. */
static struct matrix reduced_tile(const struct tiling *tiling, int target,
                                  const struct place *place)
{
    struct matrix tile = tiling_tile(tiling, tiling->first_target + target, place);
    if (tiling->reduced[tiling->row_dim])
        tile.rows = 1;
    if (tiling->reduced[tiling->column_dim])
        tile.columns = tile.column_stride = 1;
    return tile;
}

static void start_totals(const struct evaluation *evaluation, int target, struct totals *totals,
                         int64_t count)
{
    static const struct scalar identities[REDUCTION_COUNT] = {
        [REDUCTION_MAX] = {-INFINITY, INT64_MIN}, [REDUCTION_MIN] = {INFINITY, INT64_MAX}};
    struct scalar identity = identities[evaluation->formula->targets[target].reduction];
    bool integers = totals_type(evaluation, target) == DTYPE_I64;
    for (int64_t i = 0; i < count; i++) {
        if (integers)
            totals->integer[i] = identity.integer;
        else
            totals->real[i] = identity.real;
        totals->lost[i] = 0;
    }
}

static void store_totals(const struct evaluation *evaluation, int target, struct totals *totals,
                         const struct place *place)
{
    struct matrix tile = reduced_tile(&evaluation->tiling, target, place);
    /* The error of a sum that is no longer finite is NaN. */
    if (result_type(evaluation, target) == DTYPE_F64)
        for (int64_t i = 0; i < tile_elements(&tile); i++)
            if (totals->lost[i] != 0 && isfinite(totals->lost[i]))
                totals->real[i] += totals->lost[i];
    tile_store(evaluation->evaluator.device, &tile, totals_type(evaluation, target), totals->real);
}

static const struct folding *folding_of(const struct evaluation *evaluation, int target,
                                        enum dtype dtype)
{
    return &evaluation->evaluator.device->loops->folds
                ->fold[dtype][evaluation->formula->targets[target].reduction];
}

static void fold_tile(const struct evaluation *evaluation, int target, struct totals *totals,
                      const void *values, const struct place *place)
{
    const struct tiling *tiling = &evaluation->tiling;
    const struct folding *folding = folding_of(evaluation, target, result_type(evaluation, target));
    bool rows = tiling->reduced[tiling->row_dim], columns = tiling->reduced[tiling->column_dim];
    fold_loop *loop = columns ? folding->along : folding->across;
    if (rows == columns)
        loop(totals, values, 1, place->rows * place->columns);
    else
        loop(totals, values, place->rows, place->columns);
}

static void run_tile(const struct evaluation *evaluation, const struct place *place, bool is_first,
                     struct registers *registers, struct totals *totals)
{
    const struct tiling *tiling = &evaluation->tiling;
    evaluator_run(&evaluation->evaluator, place, registers);
    for (int t = 0; t < evaluation->formula->target_count; t++) {
        const void *values = registers->values[evaluation->evaluator.results[t]];
        if (evaluation->formula->targets[t].reduction == REDUCTION_NONE) {
            struct matrix tile = tiling_tile(tiling, tiling->first_target + t, place);
            tile_store(evaluation->evaluator.device, &tile, result_type(evaluation, t), values);
            continue;
        }
        if (is_first) {
            struct matrix tile = reduced_tile(tiling, t, place);
            start_totals(evaluation, t, &totals[t], tile_elements(&tile));
        }
        fold_tile(evaluation, t, &totals[t], values, place);
    }
}

static void run_task(const void *context, int64_t task, int thread)
{
    const struct evaluation *evaluation = context;
    const struct formula *formula = evaluation->formula;
    const struct device *device = evaluation->evaluator.device;
    struct registers *registers = &device->registers[thread];
    struct totals *totals = registers->totals;
    int64_t block = task, first = 0, end = evaluation->tiling.depth;
    if (evaluation->partial) {
        int64_t cut = task % evaluation->cuts;
        totals = &evaluation->partial[task * formula->target_count];
        block = task / evaluation->cuts;
        first = end * cut / evaluation->cuts;
        end = end * (cut + 1) / evaluation->cuts;
    }
    struct place place = tiling_place(&evaluation->tiling, block, first);
    run_tile(evaluation, &place, true, registers, totals);
    for (int64_t depth = first + 1; depth < end && !device_is_aborted(device); depth++) {
        place = tiling_place(&evaluation->tiling, block, depth);
        run_tile(evaluation, &place, false, registers, totals);
    }
    for (int t = 0; t < formula->target_count && !evaluation->partial; t++)
        if (formula->targets[t].reduction != REDUCTION_NONE)
            store_totals(evaluation, t, &totals[t], &place);
}

static void join_cuts(const struct evaluation *evaluation, int64_t block, int target)
{
    int targets = evaluation->formula->target_count;
    struct place place = tiling_place(&evaluation->tiling, block, 0);
    struct matrix tile = reduced_tile(&evaluation->tiling, target, &place);
    struct totals *totals = &evaluation->partial[block * evaluation->cuts * targets + target];
    fold_loop *join = folding_of(evaluation, target, totals_type(evaluation, target))->across;
    for (int64_t cut = 1; cut < evaluation->cuts; cut++) {
        const struct totals *more = &totals[cut * targets];
        join(totals, more->real, 1, tile_elements(&tile));
        for (int64_t i = 0; i < tile_elements(&tile); i++)
            totals->lost[i] += more->lost[i];
    }
    store_totals(evaluation, target, totals, &place);
}

bool formula_run(struct device *device, const struct formula *formula, struct error *error)
{
    /* Not zeroed: it is far larger than what a small formula uses of it. */
    struct evaluation evaluation;
    evaluation.formula = formula;
    evaluation.partial = NULL;
    tiling_lay_out(&evaluation.tiling, formula);
    evaluator_compile(&evaluation.evaluator, device, formula, &evaluation.tiling);
    int64_t blocks = evaluation.tiling.blocks, elements = shape_volume(&formula->shape);
    evaluation.cuts = min64(MOST_CUT_TASKS / blocks, evaluation.tiling.depth / LEAST_CUT_DEPTH);
    if (evaluation.cuts <= 1)
        return device_share(device, blocks, elements, run_task, &evaluation, error);

    int64_t tasks = blocks * evaluation.cuts;
    struct buffer *partial = pool_allocate(
        device->pool, tasks * formula->target_count * (int64_t)sizeof(struct totals), error);
    if (!partial)
        return false;
    evaluation.partial = (struct totals *)partial->data;
    bool ok = device_share(device, tasks, elements, run_task, &evaluation, error);
    for (int64_t block = 0; ok && block < blocks; block++)
        for (int t = 0; t < formula->target_count; t++)
            if (formula->targets[t].reduction != REDUCTION_NONE)
                join_cuts(&evaluation, block, t);
    pool_release(device->pool, partial);
    return ok;
}
