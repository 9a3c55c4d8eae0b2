/* f32 products of a few rows with a large weight. A library packs the weight anew on every call,
 * which at these shapes costs as much as the arithmetic. These kernels read it once, where it is.
 *
 * Each keeps up to twelve vectors of sums in registers, and is inlined for every count of rows. */
#include <string.h>

#include "agent/cpu/loops.h"

#if defined __AVX512F__
#define LANES 16
#elif defined __AVX2__
#define LANES 8
#else
#define LANES 4
#endif

#define KERNEL __attribute__((always_inline)) static inline
#define UNROLLED _Pragma("GCC unroll 16")

typedef float vector __attribute__((vector_size(LANES * 4), aligned(4), may_alias));
typedef float quartet __attribute__((vector_size(16), aligned(4), may_alias));

enum {
    LINE = 16, /* floats in a cache line */
    PANEL_ROWS = 2 * LANES,
    PANEL_COLUMNS = 6,
    BLOCK_ROWS = 4,
    DOT_COLUMNS = 3,
    SWEEP_VECTORS = 3,
    SWEEP_DEPTH = 8,
};

/* A product with its pointers worked out. `right_stride` is whichever of the two is not 1. */
struct thin {
    float *target;
    const float *left, *right;
    int64_t rows, columns, depth;
    int64_t target_stride, left_stride, right_stride;
    bool accumulate;
};

KERNEL vector load(const float *address)
{
    return *(const vector *)address;
}

KERNEL float sum_lanes(vector lanes)
{
    union {
        vector whole;
        quartet parts[LANES / 4];
    } split = {lanes};
    quartet sum = split.parts[0];
    UNROLLED
    for (int i = 1; i < LANES / 4; i++)
        sum += split.parts[i];
    return (sum[0] + sum[2]) + (sum[1] + sum[3]);
}

/* Of a transposed weight. Past the last column it repeats that one, so kernels need no edge case.
 */
KERNEL const float *weight_column(const struct thin *thin, int64_t column)
{
    return thin->right + min64(column, thin->columns - 1) * thin->right_stride;
}

KERNEL void store_sum(const struct thin *thin, int64_t row, int64_t column, float sum)
{
    float *target = thin->target + row * thin->target_stride + column;
    *target = thin->accumulate ? *target + sum : sum;
}

/* Transposed weight, vectors along the depth. */
KERNEL void dot_block(const struct thin *thin, int64_t row, int64_t column, int rows)
{
    const float *left = thin->left + row * thin->left_stride;
    const float *weights[DOT_COLUMNS];
    UNROLLED
    for (int c = 0; c < DOT_COLUMNS; c++)
        weights[c] = weight_column(thin, column + c);
    int64_t ahead = weight_column(thin, column + 2 * DOT_COLUMNS) - weights[0];
    vector sums[BLOCK_ROWS][DOT_COLUMNS] = {0};
    int64_t i = 0;
    for (; i + LANES <= thin->depth; i += LANES) {
        UNROLLED
        for (int c = 0; c < DOT_COLUMNS; c++)
            __builtin_prefetch(weights[c] + ahead + i);
        UNROLLED
        for (int r = 0; r < rows; r++) {
            UNROLLED
            for (int c = 0; c < DOT_COLUMNS; c++)
                sums[r][c] += load(left + r * thin->left_stride + i) * load(weights[c] + i);
        }
    }
    UNROLLED
    for (int r = 0; r < rows; r++) {
        UNROLLED
        for (int c = 0; c < DOT_COLUMNS; c++) {
            float sum = sum_lanes(sums[r][c]);
            for (int64_t tail = i; tail < thin->depth; tail++)
                sum += left[r * thin->left_stride + tail] * weights[c][tail];
            if (column + c < thin->columns)
                store_sum(thin, row + r, column + c, sum);
        }
    }
}

/* Transposed weight, vectors along the rows of a packed panel of the left side. Meanwhile it
 * fetches `fetch_count` later columns, from `fetch` on. */
static void panel_block(const struct thin *thin, const float *panel, int64_t row, int64_t column,
                        int64_t fetch, int fetch_count)
{
    const float *weights[PANEL_COLUMNS];
    UNROLLED
    for (int c = 0; c < PANEL_COLUMNS; c++)
        weights[c] = weight_column(thin, column + c);
    for (int r = 0; r < PANEL_ROWS; r++)
        __builtin_prefetch(thin->target + (row + r) * thin->target_stride + column + PANEL_COLUMNS);
    const float *ahead = weight_column(thin, fetch);
    vector sums[PANEL_COLUMNS][2] = {0};
    for (int64_t start = 0; start < thin->depth; start += LINE) {
        for (int c = 0; c < fetch_count; c++)
            __builtin_prefetch(ahead + c * thin->right_stride + start);
        int64_t end = min64(start + LINE, thin->depth);
#pragma GCC unroll 4
        for (int64_t i = start; i < end; i++) {
            vector low = load(panel + i * PANEL_ROWS), high = load(panel + i * PANEL_ROWS + LANES);
            UNROLLED
            for (int c = 0; c < PANEL_COLUMNS; c++) {
                sums[c][0] += low * weights[c][i];
                sums[c][1] += high * weights[c][i];
            }
        }
    }
    float results[PANEL_COLUMNS][PANEL_ROWS];
    UNROLLED
    for (int c = 0; c < PANEL_COLUMNS; c++) {
        *(vector *)results[c] = sums[c][0];
        *(vector *)(results[c] + LANES) = sums[c][1];
    }
    for (int r = 0; r < PANEL_ROWS; r++) {
        UNROLLED
        for (int c = 0; c < PANEL_COLUMNS; c++)
            if (column + c < thin->columns)
                store_sum(thin, row + r, column + c, results[c][r]);
    }
}

/* Untransposed weight, vectors along its rows: adds SWEEP_DEPTH of them, from `start` on, to the
 * target. So few are read at once that the processor's own prefetching follows them. */
KERNEL void sweep_block(const struct thin *thin, int64_t row, int64_t start, int rows)
{
    const struct thin t = *thin;
    const float *left = t.left + row * t.left_stride + start;
    const float *weights = t.right + start * t.right_stride;
    float *target = t.target + row * t.target_stride;
    int64_t depth = min64(SWEEP_DEPTH, t.depth - start), column = 0;
    for (; column + SWEEP_VECTORS * LANES <= t.columns; column += SWEEP_VECTORS * LANES) {
        vector sums[BLOCK_ROWS * SWEEP_VECTORS];
        UNROLLED
        for (int s = 0; s < rows * SWEEP_VECTORS; s++)
            sums[s] = load(target + s % rows * t.target_stride + column + s / rows * LANES);
        for (int64_t i = 0; i < depth; i++) {
            UNROLLED
            for (int s = 0; s < rows * SWEEP_VECTORS; s++)
                sums[s] += left[s % rows * t.left_stride + i] *
                           load(weights + i * t.right_stride + column + s / rows * LANES);
        }
        UNROLLED
        for (int s = 0; s < rows * SWEEP_VECTORS; s++)
            *(vector *)(target + s % rows * t.target_stride + column + s / rows * LANES) = sums[s];
    }
    for (int r = 0; r < rows; r++)
        for (int64_t i = 0; i < depth; i++)
            for (int64_t c = column; c < t.columns; c++)
                target[r * t.target_stride + c] +=
                    left[r * t.left_stride + i] * weights[i * t.right_stride + c];
}

typedef void block_kernel(const struct thin *thin, int64_t row, int64_t place, int rows);

KERNEL void each_block(block_kernel *kernel, const struct thin *thin, int64_t row, int64_t place)
{
    for (; row + BLOCK_ROWS <= thin->rows; row += BLOCK_ROWS)
        kernel(thin, row, place, BLOCK_ROWS);
    if (thin->rows - row == 3)
        kernel(thin, row, place, 3);
    else if (thin->rows - row == 2)
        kernel(thin, row, place, 2);
    else if (thin->rows - row == 1)
        kernel(thin, row, place, 1);
}

static void multiply_transposed(const struct thin *thin, float *packed)
{
    int64_t panels = thin->rows / PANEL_ROWS, panel_size = PANEL_ROWS * thin->depth;
    for (int64_t p = 0; p < panels; p++)
        for (int64_t i = 0; i < thin->depth; i++)
            for (int r = 0; r < PANEL_ROWS; r++)
                packed[p * panel_size + i * PANEL_ROWS + r] =
                    thin->left[(p * PANEL_ROWS + r) * thin->left_stride + i];
    for (int64_t column = 0; column < thin->columns; column += PANEL_COLUMNS) {
        /* The panels share out the fetching of the next columns, to keep memory evenly busy. */
        for (int64_t p = 0; p < panels; p++) {
            int64_t first = p * PANEL_COLUMNS / panels, end = (p + 1) * PANEL_COLUMNS / panels;
            panel_block(thin, packed + p * panel_size, p * PANEL_ROWS, column,
                        column + PANEL_COLUMNS + first, (int)(end - first));
        }
        for (int c = 0; c < PANEL_COLUMNS; c += DOT_COLUMNS)
            each_block(dot_block, thin, panels * PANEL_ROWS, column + c);
    }
}

static void multiply_untransposed(const struct thin *thin)
{
    for (int64_t row = 0; row < thin->rows && !thin->accumulate; row++)
        memset(thin->target + row * thin->target_stride, 0, thin->columns * sizeof(float));
    for (int64_t start = 0; start < thin->depth; start += SWEEP_DEPTH)
        each_block(sweep_block, thin, 0, start);
}

void FOR_THIS_SET(multiply_thin)(const struct product *product, float *packed)
{
    const struct matrix *left = &product->left, *right = &product->right;
    bool transposed = right->row_stride == 1;
    const struct thin thin = {
        .target = matrix_row(&product->target, 0),
        .left = matrix_row(left, 0),
        .right = matrix_row(right, 0),
        .rows = left->rows,
        .columns = right->columns,
        .depth = left->columns,
        .target_stride = product->target.row_stride,
        .left_stride = left->row_stride,
        .right_stride = transposed ? right->column_stride : right->row_stride,
        .accumulate = product->accumulate,
    };
    if (transposed)
        multiply_transposed(&thin, packed);
    else
        multiply_untransposed(&thin);
}
