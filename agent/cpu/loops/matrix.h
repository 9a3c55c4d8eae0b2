/* The two-dimensional piece of a view on which loops run. It does not own its memory. */
#ifndef AGENT_CPU_LOOPS_MATRIX_H
#define AGENT_CPU_LOOPS_MATRIX_H

#include "proto/tensor/box.h"

struct matrix {
    enum dtype dtype;
    char *base;
    int64_t rows, columns;
    int64_t row_stride, column_stride, offset; /* in elements */
};

static inline struct matrix matrix_dense(enum dtype dtype, const void *data, int64_t rows,
                                         int64_t columns)
{
    return (struct matrix){dtype, (char *)data, rows, columns, columns, 1};
}

static inline void *matrix_row(const struct matrix *matrix, int64_t row)
{
    return matrix->base + (matrix->offset + row * matrix->row_stride) * dtype_size(matrix->dtype);
}

/* The part from (row, column) on. It has `rows` by `columns`, or fewer if the matrix ends first. */
static inline struct matrix matrix_part(struct matrix matrix, int64_t row, int64_t column,
                                        int64_t rows, int64_t columns)
{
    matrix.offset += row * matrix.row_stride + column * matrix.column_stride;
    matrix.rows = min64(rows, matrix.rows - row);
    matrix.columns = min64(columns, matrix.columns - column);
    return matrix;
}

static inline struct matrix matrix_transposed(struct matrix matrix)
{
    return (struct matrix){matrix.dtype,         matrix.base,       matrix.columns, matrix.rows,
                           matrix.column_stride, matrix.row_stride, matrix.offset};
}

/* A product sets target = left x right, or with `accumulate` adds that to the target. The target's
 * column stride is 1, and so is one stride of each side. */
struct product {
    struct matrix target, left, right;
    bool accumulate;
};

#endif
