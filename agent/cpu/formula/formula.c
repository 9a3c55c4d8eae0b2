/* Runs a formula's program over its grid, and stores or reduces the results. */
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

struct work {
    const struct formula *formula;
    struct grid grid;
    struct program program;
    int64_t cuts;
    struct totals *partial; /* [block][cut][target], if there are several cuts */
};

struct registers *registers_create(int count)
{
    return aligned_alloc(_Alignof(struct registers), count * sizeof(struct registers));
}

static enum dtype result_type(const struct work *work, int target)
{
    return work->program.nodes[work->program.results[target]].dtype;
}

static enum dtype totals_type(const struct work *work, int target)
{
    return result_type(work, target) == DTYPE_I64 ? DTYPE_I64 : DTYPE_F64;
}

/* The elements that a block reduces to. */
static struct matrix reduced_tile(const struct grid *grid, int target, const struct place *place)
{
    struct matrix tile = grid_tile(grid, grid->first_target + target, place);
    if (grid->reduced[grid->row_dim])
        tile.rows = 1;
    if (grid->reduced[grid->column_dim])
        tile.columns = tile.column_stride = 1;
    return tile;
}

static void start_totals(const struct work *work, int target, struct totals *totals, int64_t count)
{
    static const struct scalar identities[REDUCTION_COUNT] = {
        [REDUCTION_MAX] = {-INFINITY, INT64_MIN}, [REDUCTION_MIN] = {INFINITY, INT64_MAX}};
    struct scalar identity = identities[work->formula->targets[target].reduction];
    bool integers = totals_type(work, target) == DTYPE_I64;
    for (int64_t i = 0; i < count; i++) {
        if (integers)
            totals->integer[i] = identity.integer;
        else
            totals->real[i] = identity.real;
        totals->lost[i] = 0;
    }
}

static void store_totals(const struct work *work, int target, struct totals *totals,
                         const struct place *place)
{
    struct matrix tile = reduced_tile(&work->grid, target, place);
    /* The error of a sum that is no longer finite is NaN. */
    if (result_type(work, target) == DTYPE_F64)
        for (int64_t i = 0; i < tile_elements(&tile); i++)
            if (totals->lost[i] != 0 && isfinite(totals->lost[i]))
                totals->real[i] += totals->lost[i];
    tile_store(work->program.device, &tile, totals_type(work, target), totals->real);
}

static const struct folding *folding_of(const struct work *work, int target, enum dtype dtype)
{
    return &work->program.device->loops->folds
                ->fold[dtype][work->formula->targets[target].reduction];
}

static void fold_tile(const struct work *work, int target, struct totals *totals,
                      const void *values, const struct place *place)
{
    const struct grid *grid = &work->grid;
    const struct folding *folding = folding_of(work, target, result_type(work, target));
    bool rows = grid->reduced[grid->row_dim], columns = grid->reduced[grid->column_dim];
    fold_loop *loop = columns ? folding->along : folding->across;
    if (rows == columns)
        loop(totals, values, 1, place->rows * place->columns);
    else
        loop(totals, values, place->rows, place->columns);
}

static void run_tile(const struct work *work, const struct place *place, bool is_first,
                     struct registers *registers, struct totals *totals)
{
    const struct grid *grid = &work->grid;
    program_evaluate(&work->program, place, registers);
    for (int t = 0; t < work->formula->target_count; t++) {
        const void *values = registers->values[work->program.results[t]];
        if (work->formula->targets[t].reduction == REDUCTION_NONE) {
            struct matrix tile = grid_tile(grid, grid->first_target + t, place);
            tile_store(work->program.device, &tile, result_type(work, t), values);
            continue;
        }
        if (is_first) {
            struct matrix tile = reduced_tile(grid, t, place);
            start_totals(work, t, &totals[t], tile_elements(&tile));
        }
        fold_tile(work, t, &totals[t], values, place);
    }
}

static void run_task(const void *context, int64_t task, int thread)
{
    const struct work *work = context;
    const struct formula *formula = work->formula;
    const struct device *device = work->program.device;
    struct registers *registers = &device->registers[thread];
    struct totals *totals = registers->totals;
    int64_t block = task, first = 0, end = work->grid.depth;
    if (work->partial) {
        int64_t cut = task % work->cuts;
        totals = &work->partial[task * formula->target_count];
        block = task / work->cuts;
        first = end * cut / work->cuts;
        end = end * (cut + 1) / work->cuts;
    }
    struct place place = grid_place(&work->grid, block, first);
    run_tile(work, &place, true, registers, totals);
    for (int64_t depth = first + 1; depth < end && !atomic_load(&device->abort->raised); depth++) {
        place = grid_place(&work->grid, block, depth);
        run_tile(work, &place, false, registers, totals);
    }
    for (int t = 0; t < formula->target_count && !work->partial; t++)
        if (formula->targets[t].reduction != REDUCTION_NONE)
            store_totals(work, t, &totals[t], &place);
}

static void join_cuts(const struct work *work, int64_t block, int target)
{
    int targets = work->formula->target_count;
    struct place place = grid_place(&work->grid, block, 0);
    struct matrix tile = reduced_tile(&work->grid, target, &place);
    struct totals *totals = &work->partial[block * work->cuts * targets + target];
    fold_loop *join = folding_of(work, target, totals_type(work, target))->across;
    for (int64_t cut = 1; cut < work->cuts; cut++) {
        const struct totals *more = &totals[cut * targets];
        join(totals, more->real, 1, tile_elements(&tile));
        for (int64_t i = 0; i < tile_elements(&tile); i++)
            totals->lost[i] += more->lost[i];
    }
    store_totals(work, target, totals, &place);
}

bool device_formula(struct device *device, const struct formula *formula, struct error *error)
{
    /* Not zeroed: it is far larger than what a small formula uses of it. */
    struct work work;
    work.formula = formula;
    work.partial = NULL;
    grid_lay_out(&work.grid, formula);
    program_compile(&work.program, device, formula, &work.grid);
    int64_t blocks = work.grid.blocks, elements = shape_volume(&formula->shape);
    work.cuts = min64(MOST_CUT_TASKS / blocks, work.grid.depth / LEAST_CUT_DEPTH);
    if (work.cuts <= 1)
        return device_share(device, blocks, elements, run_task, &work, error);

    int64_t tasks = blocks * work.cuts;
    struct buffer *partial = pool_allocate(
        device->pool, tasks * formula->target_count * (int64_t)sizeof(struct totals), error);
    if (!partial)
        return false;
    work.partial = (struct totals *)partial->data;
    bool ok = device_share(device, tasks, elements, run_task, &work, error);
    for (int64_t block = 0; ok && block < blocks; block++)
        for (int t = 0; t < formula->target_count; t++)
            if (formula->targets[t].reduction != REDUCTION_NONE)
                join_cuts(&work, block, t);
    pool_release(device->pool, partial);
    return ok;
}
