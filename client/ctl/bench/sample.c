#include "client/ctl/bench/sample.h"

#include <assert.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "proto/base/integers.h"

enum {
    /* bf16 holds every integer up to this. */
    LARGEST_EXACT = 256,
    LARGEST_ADDEND = 3,
};

static uint32_t scramble(uint32_t bits)
{
    for (int round = 0; round < 3; round++)
        bits = (bits ^ bits >> 15) * 2654435761U + 1;
    return bits >> 8;
}

static double sample_value(const struct sample *sample, enum reduction reduction, int64_t row,
                           int64_t column, uint32_t random)
{
    if (reduction == REDUCTION_PROD)
        return (random & 1 ? -1 : 1) * (column % sample->rows == row ? 2 : 1);
    int64_t largest = LARGEST_EXACT;
    if (reduction == REDUCTION_SUM || reduction == REDUCTION_AVG)
        largest = sample->rows * LARGEST_ADDEND <= LARGEST_EXACT ? LARGEST_ADDEND : 1;
    return (double)(random % (2 * largest + 1) - largest);
}

void sample_fill(struct arena *arena, struct sample *sample, enum reduction reduction,
                 uint32_t seed)
{
    if (sample->period > sample->length)
        sample->period = sample->length;
    sample->table = ARENA_ARRAY(arena, double, (size_t)(sample->rows * sample->period));
    for (int64_t i = 0; i < sample->rows * sample->period; i++)
        sample->table[i] = sample_value(sample, reduction, i / sample->period, i % sample->period,
                                        scramble(scramble(seed) + (uint32_t)i));
}

static const char *const table_names[] = {"first_table", "second_table"};

const char *sample_expression(struct arena *arena, const struct sample *sample, size_t index,
                              const char *placement)
{
    const char *dtype = tshard_dtype_name(sample->dtype);
    int64_t repeats = divide_up(sample->length, sample->period);
    const char *tiled = arena_format(
        arena,
        "zeros([%" PRId64 ", %" PRId64 ", %" PRId64 "], dtype=%s, placement=%s) + cast(%s, %s)",
        sample->rows, repeats, sample->period, dtype, placement, table_names[index], dtype);
    return arena_format(
        arena, "reshard(narrow(reshape(%s, [%" PRId64 ", %" PRId64 "]), 1, 0, %" PRId64 "), %s)",
        tiled, sample->rows, repeats * sample->period, sample->length, placement);
}

/* A failure to prepare or to bind shows in the submission. */
tshard_status sample_submit(tshard_client *client, const char *text, const struct sample *samples,
                            size_t count, const tshard_job_options *options, tshard_job **job)
{
    assert(count <= COUNT_OF(table_names));
    tshard_program *program;
    tshard_prepare(client, text, &program);
    for (size_t i = 0; i < count; i++) {
        const int64_t shape[] = {samples[i].rows, 1, samples[i].period};
        tshard_bind_data(program, table_names[i], TSHARD_F64, COUNT_OF(shape), shape,
                         samples[i].table);
    }
    tshard_status status = tshard_submit(program, options, job);
    tshard_program_free(program);
    return status;
}

static double combine(enum reduction reduction, double a, double b)
{
    switch (reduction) {
    case REDUCTION_MAX:
        return fmax(a, b);
    case REDUCTION_MIN:
        return fmin(a, b);
    case REDUCTION_PROD:
        return a * b;
    default:
        return a + b;
    }
}

/* Returns the most by which rounding to the type changes a number, relative to it. */
static double rounding_of(tshard_dtype dtype)
{
    static const double roundings[] = {
        [TSHARD_F64] = 0x1p-53, [TSHARD_F32] = 0x1p-24, [TSHARD_BF16] = 0x1p-8,
        [TSHARD_F16] = 0x1p-11, [TSHARD_I64] = 0,       [TSHARD_I32] = 0};
    return roundings[dtype];
}

struct sample sample_reduce(struct arena *arena, const struct sample *sample,
                            enum reduction reduction)
{
    struct sample reduced = *sample;
    reduced.rows = 1;
    reduced.table = arena_copy(arena, sample->table, (size_t)sample->period * sizeof(double));
    for (int64_t column = 0; column < sample->period; column++) {
        double *value = &reduced.table[column];
        for (int64_t row = 1; row < sample->rows; row++)
            *value = combine(reduction, *value, sample->table[row * sample->period + column]);
        if (reduction == REDUCTION_AVG)
            *value /= (double)sample->rows;
        if (rounding_of(sample->dtype) == 0)
            *value = trunc(*value);
    }
    return reduced;
}

/* An integer that the type holds must be exact. Any other answer may have been rounded twice. */
static bool is_wrong(tshard_dtype dtype, const void *data, int64_t index, double expected)
{
    double value = tshard_element_real(dtype, data, (size_t)index);
    if (value == expected)
        return false;
    double rounding = fabs(expected) * rounding_of(dtype);
    return (expected == trunc(expected) && rounding <= 1) ||
           !(fabs(value - expected) <= 2 * rounding);
}

int64_t sample_count_wrong(const struct sample *sample, struct sample_box box, const void *data,
                           int64_t bytes)
{
    if (bytes != box.rows * box.columns * (int64_t)tshard_dtype_size(sample->dtype))
        return box.rows * box.columns;
    int64_t wrong = 0;
    for (int64_t row = 0; row < box.rows; row++) {
        const double *table = &sample->table[(box.row + row) * sample->period];
        int64_t phase = box.column % sample->period;
        for (int64_t column = 0; column < box.columns; column++) {
            wrong += is_wrong(sample->dtype, data, row * box.columns + column, table[phase]);
            phase = phase + 1 < sample->period ? phase + 1 : 0;
        }
    }
    return wrong;
}

/* A row of a square is fixed by where in the table it starts, so there are few dot products. */
int64_t sample_count_wrong_products(const struct sample *left, const struct sample *right,
                                    int64_t side, const void *data, int64_t bytes)
{
    if (bytes != side * side * (int64_t)tshard_dtype_size(left->dtype))
        return side * side;
    double *dots = heap_allocate((size_t)(left->period * right->period), sizeof *dots);
    for (int64_t i = 0; i < left->period; i++)
        for (int64_t j = 0; j < right->period; j++)
            for (int64_t k = 0; k < side; k++)
                dots[i * right->period + j] +=
                    left->table[(i + k) % left->period] * right->table[(j + k) % right->period];
    int64_t wrong = 0;
    for (int64_t i = 0; i < side; i++) {
        const double *row = &dots[i * side % left->period * right->period];
        for (int64_t j = 0; j < side; j++)
            wrong += is_wrong(left->dtype, data, i * side + j, row[j * side % right->period]);
    }
    free(dots);
    return wrong;
}
