/* A GEMM is cut into tiles of its target, which the device's threads share, and each tile into
 * steps along the depth. A step is small enough to bound both the wait for an abort and the memory
 * in which a side is converted, and one single-threaded kernel does it. */
#include <cblas.h>
#include <limits.h>
#include <omp.h>
#include <stdlib.h>

#include "agent/cpu/elementwise.h"
#include "agent/cpu/onednn.h"

enum {
    /* Whatever tile a method stages fits in so many floats. */
    STAGED_ELEMENTS = 1 << 17,
    /* Every kernel's block of columns divides this. */
    COLUMN_GRAIN = 48,
    /* Fewer multiplications than this do not pay for waking other threads. */
    PARALLEL_WORK = 1 << 20,
};

struct staging {
    float left[STAGED_ELEMENTS], right[STAGED_ELEMENTS], sums[STAGED_ELEMENTS];
    float packed[THIN_ELEMENTS];
};

/* Both parts are made on first use. */
struct workspace {
    struct staging *staging;
    struct onednn *onednn;
};

enum kernel {
    KERNEL_THIN,
    KERNEL_ONEDNN,
    KERNEL_BLAS,
    KERNEL_INTEGER,
};

struct method {
    enum kernel kernel;
    enum dtype dtype; /* of the left side, and of a staged right one */
    int64_t rows, columns, depth;
    bool stages_right;
};

struct workspace *workspaces_create(int count)
{
    openblas_set_num_threads(1);
    return calloc((size_t)count, sizeof(struct workspace));
}

void workspaces_trim(struct workspace *workspaces, int count)
{
    for (int i = 0; i < count; i++) {
        free(workspaces[i].staging);
        onednn_destroy(workspaces[i].onednn);
        workspaces[i] = (struct workspace){0};
    }
}

static struct method choose_thin_method(const struct product *product)
{
    bool narrow = product->left.dtype != DTYPE_F32;
    int64_t rows = product->left.rows, depth = min64(4096, THIN_ELEMENTS / rows / 64 * 64);
    if (product->right.row_stride != 1)
        return (struct method){KERNEL_THIN,       DTYPE_F32,           rows,
                               32 * COLUMN_GRAIN, narrow ? 32 : depth, narrow};
    int64_t grains = narrow ? min64(128, STAGED_ELEMENTS / rows / COLUMN_GRAIN) : 128;
    return (struct method){KERNEL_THIN, DTYPE_F32, rows, grains * COLUMN_GRAIN,
                           narrow ? min64(depth, THIN_HALF_DEPTH) : depth};
}

static struct method choose_method(const struct product *product)
{
    const struct matrix *left = &product->left, *right = &product->right;
    enum dtype dtype = left->dtype;
    bool transposed = right->row_stride == 1;
    if (!dtype_is_float(dtype))
        return (struct method){KERNEL_INTEGER, dtype, 256, 5 * COLUMN_GRAIN, 128, transposed};
    if (dtype == DTYPE_F64)
        return (struct method){KERNEL_BLAS, dtype, 1024, 16 * COLUMN_GRAIN, 512};
    if (onednn_is_native(dtype))
        return (struct method){KERNEL_ONEDNN, dtype, 256, 10 * COLUMN_GRAIN, 2048};
    if (left->column_stride == 1 && left->rows <= (transposed ? THIN_ROWS : THIN_ROWS_UNTRANSPOSED))
        return choose_thin_method(product);
    /* For few rows oneDNN reads the right side in place, and at such a stride all that it reads
     * falls in a few cache sets. A copy is over twice as fast. */
    bool crowded = !transposed && right->row_stride % 256 == 0 && left->rows <= 768;
    if (dtype != DTYPE_F32 || crowded)
        return (struct method){KERNEL_ONEDNN, DTYPE_F32, 384, 7 * COLUMN_GRAIN, 320, true};
    return (struct method){KERNEL_ONEDNN, DTYPE_F32, 1024, 32 * COLUMN_GRAIN, 1024};
}

static int64_t leading_stride(const struct matrix *matrix)
{
    return matrix->column_stride == 1 ? matrix->row_stride : matrix->column_stride;
}

static bool multiply_with_blas(const struct product *product, struct error *error)
{
    const struct matrix *left = &product->left, *right = &product->right, *sums = &product->target;
    if (max64(max64(leading_stride(left), leading_stride(right)), sums->row_stride) > INT_MAX)
        return fail(error, ERROR_INVALID,
                    "cblas_dgemm cannot take rows of 2^31 elements or more; split that dim");
    cblas_dgemm(CblasRowMajor, left->column_stride == 1 ? CblasNoTrans : CblasTrans,
                right->column_stride == 1 ? CblasNoTrans : CblasTrans, (int)sums->rows,
                (int)sums->columns, (int)left->columns, 1, matrix_row(left, 0),
                (int)leading_stride(left), matrix_row(right, 0), (int)leading_stride(right),
                product->accumulate, matrix_row(sums, 0), (int)sums->row_stride);
    return true;
}

static bool run_kernel(const struct device *device, struct workspace *workspace, enum kernel kernel,
                       const struct product *step, struct error *error)
{
    if (kernel == KERNEL_ONEDNN)
        return onednn_multiply(&workspace->onednn, step, error);
    if (kernel == KERNEL_BLAS)
        return multiply_with_blas(step, error);
    if (kernel == KERNEL_THIN)
        device->loops->multiply_thin(step, workspace->staging->packed);
    else
        device->loops->multiply_integers(step);
    return true;
}

/* A stride along an extent of 1 means nothing, and libraries are particular about it, so it is
 * made the one that a row-major or column-major matrix would have. */
static struct matrix with_plain_strides(struct matrix matrix)
{
    if (matrix.columns == 1)
        matrix.column_stride = 1;
    if (matrix.rows == 1)
        matrix.row_stride = matrix.column_stride == 1 ? matrix.columns : 1;
    return matrix;
}

/* Replaces a side by a row-major copy. */
static bool stage(const struct device *device, struct matrix *side, enum dtype dtype, void *room,
                  struct error *error)
{
    struct matrix source = *side;
    *side = matrix_dense(dtype, room, side->rows, side->columns);
    return matrix_copy(device, *side, source, error);
}

/* Replaces a side by an f32 copy that lies the same way. */
static bool stage_floats(const struct device *device, struct matrix *side, void *room,
                         struct error *error)
{
    if (side->column_stride == 1)
        return stage(device, side, DTYPE_F32, room, error);
    struct matrix turned = matrix_transposed(*side);
    bool staged = stage(device, &turned, DTYPE_F32, room, error);
    *side = with_plain_strides(matrix_transposed(turned));
    return staged;
}

static bool prepare_sides(const struct device *device, const struct method *method,
                          struct staging *staging, struct product *step, struct error *error)
{
    if (method->dtype != step->left.dtype &&
        !stage_floats(device, &step->left, staging->left, error))
        return false;
    if (!method->stages_right)
        return true;
    return method->kernel == KERNEL_INTEGER
               ? stage(device, &step->right, method->dtype, staging->right, error)
               : stage_floats(device, &step->right, staging->right, error);
}

/* The bias has a base only if there is one. */
static bool multiply_tile(const struct device *device, const struct method *method,
                          const struct product *tile, struct matrix bias, struct error *error)
{
    struct workspace *workspace = &device->workspaces[omp_get_thread_num()];
    if (!workspace->staging && !(workspace->staging = aligned_alloc(64, sizeof(struct staging))))
        return fail(error, ERROR_MEMORY, "no memory for a GEMM's workspace; lower --memory");
    struct matrix sums = tile->target;
    bool narrowed = working_type(sums.dtype) != sums.dtype;
    if (narrowed)
        sums = matrix_dense(DTYPE_F32, workspace->staging->sums, sums.rows, sums.columns);
    for (int64_t start = 0; start < tile->left.columns; start += method->depth) {
        struct product step = {
            .target = sums,
            .left = matrix_part(tile->left, 0, start, sums.rows, method->depth),
            .right = matrix_part(tile->right, start, 0, method->depth, sums.columns),
            .accumulate = start > 0,
        };
        if (!device_may_continue(device, error) ||
            !prepare_sides(device, method, workspace->staging, &step, error) ||
            !run_kernel(device, workspace, method->kernel, &step, error))
            return false;
    }
    if (bias.base && !matrix_add(device, sums, bias, error))
        return false;
    return !narrowed || matrix_copy(device, tile->target, sums, error);
}

static struct matrix first_matrix(const struct operand *operand)
{
    const struct view *view = &operand->view;
    return with_plain_strides((struct matrix){view->dtype, operand->buffer->data,
                                              view->shape.extent[1], view->shape.extent[2],
                                              view->stride[1], view->stride[2], view->offset});
}

struct tiling {
    const struct gemm *gemm;
    struct product first;
    struct method method;
    int64_t batch, down, across;
};

static int64_t divide_up(int64_t total, int64_t part)
{
    return (total + part - 1) / part;
}

/* A batch that shares its right side, and whose rows are evenly spaced, is one taller product. */
static void merge_batch(struct tiling *tiling)
{
    const struct gemm *gemm = tiling->gemm;
    struct matrix left = tiling->first.left, target = tiling->first.target;
    if (left.rows == 1) {
        left.row_stride = gemm->left.view.stride[0];
        target.row_stride = gemm->target.view.stride[0];
    }
    if (gemm->right.view.stride[0] != 0 || left.column_stride != 1 ||
        left.row_stride < left.columns || target.row_stride < target.columns ||
        gemm->left.view.stride[0] != left.rows * left.row_stride ||
        gemm->target.view.stride[0] != left.rows * target.row_stride)
        return;
    left.rows = target.rows = left.rows * tiling->batch;
    tiling->first.left = left;
    tiling->first.target = target;
    tiling->batch = 1;
}

static struct tiling plan_tiles(const struct gemm *gemm, int threads)
{
    struct tiling tiling = {
        .gemm = gemm,
        .first = {first_matrix(&gemm->target), first_matrix(&gemm->left),
                  first_matrix(&gemm->right)},
        .batch = gemm->target.view.shape.extent[0],
    };
    merge_batch(&tiling);
    struct method *method = &tiling.method;
    *method = choose_method(&tiling.first);
    /* Tiles are evened out, and narrowed until every thread has one. */
    int64_t rows = tiling.first.target.rows, columns = tiling.first.target.columns;
    method->rows = divide_up(rows, divide_up(rows, method->rows));
    tiling.down = divide_up(rows, method->rows);
    int64_t across =
        max64(divide_up(columns, method->columns), divide_up(threads, tiling.batch * tiling.down));
    method->columns = divide_up(columns, across * COLUMN_GRAIN) * COLUMN_GRAIN;
    tiling.across = divide_up(columns, method->columns);
    return tiling;
}

static bool run_tile(const struct device *device, const struct tiling *tiling, int64_t index,
                     struct error *error)
{
    const struct gemm *gemm = tiling->gemm;
    const struct method *method = &tiling->method;
    int64_t column = index % tiling->across * method->columns;
    int64_t row = index / tiling->across % tiling->down * method->rows;
    int64_t item = index / tiling->across / tiling->down;
    struct product tile = {
        .target = matrix_part(tiling->first.target, row, column, method->rows, method->columns),
        .left = matrix_part(tiling->first.left, row, 0, method->rows, INT64_MAX),
        .right = matrix_part(tiling->first.right, 0, column, INT64_MAX, method->columns),
    };
    tile.target.offset += item * gemm->target.view.stride[0];
    tile.left.offset += item * gemm->left.view.stride[0];
    tile.right.offset += item * gemm->right.view.stride[0];
    struct matrix bias = tile.target;
    bias.base = gemm->bias.buffer ? gemm->bias.buffer->data : NULL;
    bias.offset = gemm->bias.view.offset + column;
    bias.row_stride = 0;
    return multiply_tile(device, method, &tile, bias, error);
}

bool device_gemm(struct device *device, const struct gemm *gemm, struct error *error)
{
    int64_t depth = gemm->left.view.shape.extent[2];
    int threads =
        shape_volume(&gemm->target.view.shape) > PARALLEL_WORK / depth ? device->threads : 1;
    const struct tiling tiling = plan_tiles(gemm, threads);
    const int64_t tiles = tiling.batch * tiling.down * tiling.across;
    atomic_int_fast64_t next = 0;
    atomic_bool failed = false;
    /* oneDNN then starts no threads of its own. The setting belongs to the calling thread. */
    omp_set_num_threads(1);
#pragma omp parallel num_threads(threads)
    for (int64_t index; !failed && (index = next++) < tiles;) {
        struct error own;
        if (!run_tile(device, &tiling, index, &own) && !atomic_exchange(&failed, true))
            *error = own;
    }
    return !failed;
}
