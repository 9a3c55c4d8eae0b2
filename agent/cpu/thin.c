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
/* Unrolling a loop that uses every register makes the compiler spill some. */
#define ROLLED _Pragma("GCC unroll 1")

typedef float vector __attribute__((vector_size(LANES * 4), aligned(4), may_alias));
typedef int64_t pair_vector __attribute__((vector_size(LANES * 4)));
typedef float quartet __attribute__((vector_size(16), aligned(4), may_alias));

enum {
    LINE = 16, /* floats in a cache line */
    PANEL_LANES = 2 * LANES,
    PANEL_COLUMNS = 6,
    BLOCK_ROWS = 4,
    DOT_COLUMNS = 3,
    SWEEP_VECTORS = 3,
    SWEEP_DEPTH = 8,
};

/* A product with its pointers worked out. `right_stride` is whichever of the two is not 1. */
struct thin {
    float *target;
    const float *left;
    const void *right;
    enum dtype right_type;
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
    return (const float *)thin->right + min64(column, thin->columns - 1) * thin->right_stride;
}

KERNEL void store_sum(const struct thin *thin, int64_t row, int64_t column, float sum)
{
    if (column >= thin->columns)
        return;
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
            store_sum(thin, row + r, column + c, sum);
        }
    }
}

/* PANEL_LANES / span rows of the left side, packed so that two vectors hold `span` (1 or 2) steps
 * along the depth for all of them. */
struct panel {
    float *packed;
    int64_t row;
    int span;
    /* The panels share out the fetching of the weight's next columns, to keep memory evenly busy.
     */
    int fetch_first, fetch_end;
};

KERNEL vector load_repeated(const float *address, int span)
{
    /* Subtracting 0 is how to spread a scalar: adding it would change -0, and so take time. */
    if (span == 1)
        return *address - (vector){0};
    int64_t pair;
    memcpy(&pair, address, sizeof pair);
    return (vector)(pair + (pair_vector){0});
}

/* Transposed weight, vectors along the rows of a panel. */
KERNEL void panel_block(const struct thin *thin, const struct panel *panel, int64_t column,
                        int span)
{
    const int rows = PANEL_LANES / span;
    const int64_t depth = thin->depth / span * span;
    const float *weights[PANEL_COLUMNS], *packed = panel->packed;
    UNROLLED
    for (int c = 0; c < PANEL_COLUMNS; c++)
        weights[c] = weight_column(thin, column + c);
    float *target = thin->target + panel->row * thin->target_stride + column;
    for (int r = 0; r < rows; r++)
        __builtin_prefetch(target + r * thin->target_stride + PANEL_COLUMNS);
    const float *ahead = weight_column(thin, column + PANEL_COLUMNS);
    vector sums[PANEL_COLUMNS][2] = {0};
    for (int64_t start = 0; start < depth; start += LINE * span) {
        for (int c = panel->fetch_first; c < panel->fetch_end; c++)
            for (int line = 0; line < span; line++)
                __builtin_prefetch(ahead + c * thin->right_stride + start + line * LINE);
        int64_t end = min64(start + LINE * span, depth);
        ROLLED
        for (int64_t i = start; i < end; i += span, packed += PANEL_LANES) {
            vector low = load(packed), high = load(packed + LANES);
            UNROLLED
            for (int c = 0; c < PANEL_COLUMNS; c++) {
                sums[c][0] += low * load_repeated(weights[c] + i, span);
                sums[c][1] += high * load_repeated(weights[c] + i, span);
            }
        }
    }
    float lanes[PANEL_COLUMNS][PANEL_LANES];
    UNROLLED
    for (int c = 0; c < PANEL_COLUMNS; c++) {
        *(vector *)lanes[c] = sums[c][0];
        *(vector *)(lanes[c] + LANES) = sums[c][1];
    }
    const struct thin t = *thin;
    for (int64_t r = 0, row = panel->row; r < rows; r++, row++) {
        UNROLLED
        for (int c = 0; c < PANEL_COLUMNS; c++) {
            float sum = span == 1 ? lanes[c][r] : lanes[c][2 * r] + lanes[c][2 * r + 1];
            if (depth < t.depth)
                sum += t.left[row * t.left_stride + depth] * weights[c][depth];
            store_sum(&t, row, column + c, sum);
        }
    }
}

/* Inlined into its caller, it would be short of registers. */
__attribute__((noinline)) static void multiply_panel(const struct thin *thin,
                                                     const struct panel *panel, int64_t column)
{
    if (panel->span == 1)
        panel_block(thin, panel, column, 1);
    else
        panel_block(thin, panel, column, 2);
}

static void pack_panel(const struct thin *thin, const struct panel *panel)
{
    int span = panel->span, rows = PANEL_LANES / span;
    const float *left = thin->left + panel->row * thin->left_stride;
    float *packed = panel->packed;
    for (int64_t i = 0; i + span <= thin->depth; i += span) {
        for (int r = 0; r < rows; r++, packed += span) {
            packed[0] = left[r * thin->left_stride + i];
            packed[span - 1] = left[r * thin->left_stride + i + span - 1];
        }
    }
}

/* Untransposed weight, vectors along its rows: adds SWEEP_DEPTH of them, from `start` on, to the
 * target. So few are read at once that the processor's own prefetching follows them. */
KERNEL void sweep_block(const struct thin *thin, int64_t row, int64_t start, int rows)
{
    const struct thin t = *thin;
    const float *left = t.left + row * t.left_stride + start;
    const float *weights = (const float *)t.right + start * t.right_stride;
    float *target = t.target + row * t.target_stride;
    int64_t depth = min64(SWEEP_DEPTH, t.depth - start), column = 0;
    for (; column + SWEEP_VECTORS * LANES <= t.columns; column += SWEEP_VECTORS * LANES) {
        vector sums[BLOCK_ROWS * SWEEP_VECTORS];
        UNROLLED
        for (int s = 0; s < rows * SWEEP_VECTORS; s++)
            sums[s] = load(target + s % rows * t.target_stride + column + s / rows * LANES);
        ROLLED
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

/* The product with one block of a 16-bit weight's columns, widened in the first cache. */
static struct thin widen_columns(const struct thin *thin, int64_t column, float *room)
{
    struct thin block = *thin;
    block.target += column;
    block.right = room;
    block.right_stride = thin->depth;
    block.columns = min64(PANEL_COLUMNS, thin->columns - column);
    for (int64_t c = 0; c < block.columns; c++) {
        const uint16_t *halves = (const uint16_t *)thin->right + (column + c) * thin->right_stride;
        for (int64_t i = 0; i < thin->depth; i += 2 * LINE)
            __builtin_prefetch(halves + PANEL_COLUMNS * thin->right_stride + i);
        FOR_THIS_SET(loops).convert[DTYPE_F32][thin->right_type](room + c * thin->depth, halves,
                                                                 thin->depth);
    }
    return block;
}

static void multiply_transposed(const struct thin *thin, float *packed)
{
    struct panel panels[THIN_ROWS / PANEL_LANES + 1];
    int count = (int)((thin->rows + LANES) / PANEL_LANES);
    int64_t row = 0;
    for (int p = 0; p < count; p++) {
        panels[p] =
            (struct panel){packed + row * thin->depth, row, thin->rows - row < PANEL_LANES ? 2 : 1,
                           p * PANEL_COLUMNS / count, (p + 1) * PANEL_COLUMNS / count};
        pack_panel(thin, &panels[p]);
        row += PANEL_LANES / panels[p].span;
    }
    for (int64_t column = 0; column < thin->columns; column += PANEL_COLUMNS) {
        _Alignas(64) float room[PANEL_COLUMNS * THIN_HALF_DEPTH];
        bool narrow = thin->right_type != DTYPE_F32;
        const struct thin block = narrow ? widen_columns(thin, column, room) : *thin;
        int64_t first = narrow ? 0 : column;
        for (int p = 0; p < count; p++)
            multiply_panel(&block, &panels[p], first);
        for (int c = 0; c < PANEL_COLUMNS; c += DOT_COLUMNS)
            each_block(dot_block, &block, row, first + c);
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
        .right_type = right->dtype,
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
