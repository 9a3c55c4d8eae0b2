#include "agent/cpu/formula/formula.h"

#include <math.h>
#include <stdlib.h>

#include "agent/cpu/device/pool.h"
#include "agent/cpu/device/walk.h"
#include "agent/cpu/formula/evaluator.h"

enum {
    /* A reduction to few blocks is cut in depth, into at most this many tasks. That is done for any
     * number of threads, so that the result does not depend on their number. */
    MOST_CUT_TASKS = 32,
    LEAST_CUT_DEPTH = 64,
};

struct prepared_formula {
    const struct formula *formula;
    struct tiling tiling;
    struct evaluator evaluator;
    int64_t elements, cuts;
    struct totals *partial; /* the totals by [block][cut][target], if there are several cuts */
};

struct registers *registers_create(int count)
{
    return aligned_alloc(_Alignof(struct registers), count * sizeof(struct registers));
}

static enum dtype result_type(const struct prepared_formula *prepared, int target)
{
    return prepared->evaluator.codes[prepared->evaluator.results[target]].dtype;
}

static enum dtype totals_type(const struct prepared_formula *prepared, int target)
{
    return result_type(prepared, target) == DTYPE_I64 ? DTYPE_I64 : DTYPE_F64;
}

/* Returns the tile of a target that a block reduces to. */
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

static void start_totals(const struct prepared_formula *prepared, int target, struct totals *totals,
                         int64_t count)
{
    static const struct scalar identities[REDUCTION_COUNT] = {
        [REDUCTION_MAX] = {-INFINITY, INT64_MIN}, [REDUCTION_MIN] = {INFINITY, INT64_MAX}};
    struct scalar identity = identities[prepared->formula->targets[target].reduction];
    bool integers = totals_type(prepared, target) == DTYPE_I64;
    for (int64_t i = 0; i < count; i++) {
        if (integers)
            totals->integer[i] = identity.integer;
        else
            totals->real[i] = identity.real;
        totals->lost[i] = 0;
    }
}

static void store_totals(const struct prepared_formula *prepared, int target, struct totals *totals,
                         const struct place *place)
{
    struct matrix tile = reduced_tile(&prepared->tiling, target, place);
    /* The error of a sum that is no longer finite is NaN. */
    if (result_type(prepared, target) == DTYPE_F64)
        for (int64_t i = 0; i < tile_elements(&tile); i++)
            if (totals->lost[i] != 0 && isfinite(totals->lost[i]))
                totals->real[i] += totals->lost[i];
    tile_store(prepared->evaluator.device, &tile, totals_type(prepared, target), totals->real);
}

static const struct folding *folding_of(const struct prepared_formula *prepared, int target,
                                        enum dtype dtype)
{
    return &prepared->evaluator.device->loops->folds
                ->fold[dtype][prepared->formula->targets[target].reduction];
}

static void fold_tile(const struct prepared_formula *prepared, int target, struct totals *totals,
                      const void *values, const struct place *place)
{
    const struct tiling *tiling = &prepared->tiling;
    const struct folding *folding = folding_of(prepared, target, result_type(prepared, target));
    bool rows = tiling->reduced[tiling->row_dim], columns = tiling->reduced[tiling->column_dim];
    fold_loop *loop = columns ? folding->along : folding->across;
    if (rows == columns)
        loop(totals, values, 1, place->rows * place->columns);
    else
        loop(totals, values, place->rows, place->columns);
}

static void run_tile(const struct prepared_formula *prepared, const struct place *place,
                     bool is_first, struct registers *registers, struct totals *totals)
{
    const struct tiling *tiling = &prepared->tiling;
    evaluator_run(&prepared->evaluator, place, registers);
    for (int t = 0; t < prepared->formula->target_count; t++) {
        const void *values = registers->values[prepared->evaluator.results[t]];
        if (prepared->formula->targets[t].reduction == REDUCTION_NONE) {
            struct matrix tile = tiling_tile(tiling, tiling->first_target + t, place);
            tile_store(prepared->evaluator.device, &tile, result_type(prepared, t), values);
            continue;
        }
        if (is_first) {
            struct matrix tile = reduced_tile(tiling, t, place);
            start_totals(prepared, t, &totals[t], tile_elements(&tile));
        }
        fold_tile(prepared, t, &totals[t], values, place);
    }
}

static void run_task(const void *context, int64_t task, int thread)
{
    const struct prepared_formula *prepared = context;
    const struct formula *formula = prepared->formula;
    const struct device *device = prepared->evaluator.device;
    struct registers *registers = &device->registers[thread];
    struct totals *totals = registers->totals;
    int64_t block = task, first = 0, end = prepared->tiling.depth;
    if (prepared->partial) {
        int64_t cut = task % prepared->cuts;
        totals = &prepared->partial[task * formula->target_count];
        block = task / prepared->cuts;
        first = end * cut / prepared->cuts;
        end = end * (cut + 1) / prepared->cuts;
    }
    struct place place = tiling_place(&prepared->tiling, block, first);
    run_tile(prepared, &place, true, registers, totals);
    for (int64_t depth = first + 1; depth < end && !device_is_aborted(device); depth++) {
        place = tiling_place(&prepared->tiling, block, depth);
        run_tile(prepared, &place, false, registers, totals);
    }
    for (int t = 0; t < formula->target_count && !prepared->partial; t++)
        if (formula->targets[t].reduction != REDUCTION_NONE)
            store_totals(prepared, t, &totals[t], &place);
}

static void join_cuts(const struct prepared_formula *prepared, int64_t block, int target)
{
    int targets = prepared->formula->target_count;
    struct place place = tiling_place(&prepared->tiling, block, 0);
    struct matrix tile = reduced_tile(&prepared->tiling, target, &place);
    struct totals *totals = &prepared->partial[block * prepared->cuts * targets + target];
    fold_loop *join = folding_of(prepared, target, totals_type(prepared, target))->across;
    for (int64_t cut = 1; cut < prepared->cuts; cut++) {
        const struct totals *more = &totals[cut * targets];
        join(totals, more->real, 1, tile_elements(&tile));
        for (int64_t i = 0; i < tile_elements(&tile); i++)
            totals->lost[i] += more->lost[i];
    }
    store_totals(prepared, target, totals, &place);
}

struct prepared_formula *formula_prepare(const struct device *device, const struct formula *formula,
                                         struct arena *arena)
{
    struct prepared_formula *prepared = ARENA_NEW(arena, struct prepared_formula);
    struct tiling *tiling = &prepared->tiling;
    prepared->formula = formula;
    prepared->elements = shape_volume(&formula->shape);
    tiling_lay_out(tiling, formula, arena);
    evaluator_compile(&prepared->evaluator, device, formula, tiling, arena);
    prepared->cuts = min64(MOST_CUT_TASKS / tiling->blocks, tiling->depth / LEAST_CUT_DEPTH);
    return prepared;
}

bool formula_run(struct device *device, struct prepared_formula *prepared, struct error *error)
{
    const struct formula *formula = prepared->formula;
    int64_t blocks = prepared->tiling.blocks;
    evaluator_begin(&prepared->evaluator);
    if (prepared->cuts <= 1)
        return device_share(device, blocks, prepared->elements, run_task, prepared, error);

    int64_t tasks = blocks * prepared->cuts;
    struct buffer *partial = pool_allocate(
        device->pool, tasks * formula->target_count * (int64_t)sizeof(struct totals), error);
    if (!partial)
        return false;
    prepared->partial = (struct totals *)partial->data;
    bool ok = device_share(device, tasks, prepared->elements, run_task, prepared, error);
    for (int64_t block = 0; ok && block < blocks; block++)
        for (int t = 0; t < formula->target_count; t++)
            if (formula->targets[t].reduction != REDUCTION_NONE)
                join_cuts(prepared, block, t);
    pool_release(device->pool, partial);
    return ok;
}
