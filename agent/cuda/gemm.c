/* Matrix products. cuBLASLt's matrices are column-major, so to it a row-major matrix is its own
 * transpose, and target = left x right is asked for as target' = right' x left'. */
#include "agent/cuda/device.h"
#include "agent/cuda/kernels.h"
#include "agent/cuda/recipe.h"
#include "proto/log.h"

enum {
    BATCH,
    ROW,
    COLUMN
};

enum {
    MAX_ALIGNMENT = 256,
    MAX_SLAB_BATCH = 65535, /* a grid's limit along z, where cuBLASLt puts the batch */
    SLAB_GRAIN = 256, /* rows or columns; a multiple keeps tiles full and alignment as it is */
    MULTIPLIES_PER_BYTE = 16,
};

/* A kernel cannot be interrupted, so a product is cut into slabs of about this many multiplies,
 * between which an abort is noticed. */
static const double slab_multiplies[] = {
    [DTYPE_F64] = 0x1p37, [DTYPE_F32] = 0x1p40, [DTYPE_BF16] = 0x1p42,
    [DTYPE_F16] = 0x1p42, [DTYPE_I64] = 0x1p34, [DTYPE_I32] = 0x1p34,
};

static int64_t alignment_of(uintptr_t address)
{
    address |= MAX_ALIGNMENT;
    return (int64_t)(address & -address);
}

static struct matrix_form matrix_form(const struct operand *operand)
{
    const int64_t *extent = operand->view.shape.extent;
    const int64_t *stride = operand->view.stride;
    bool row_major = stride[COLUMN] == 1 && (stride[ROW] >= extent[COLUMN] || extent[ROW] == 1);
    int inner = row_major ? COLUMN : ROW;
    int outer = row_major ? ROW : COLUMN;
    int64_t batch_stride = extent[BATCH] > 1 ? stride[BATCH] : 0;
    int64_t leading = max64(stride[outer], extent[inner]);
    int64_t steps = (batch_stride | leading) * dtype_size(operand->view.dtype);
    return (struct matrix_form){
        .rows = extent[inner],
        .columns = extent[outer],
        .leading = leading,
        .batch_stride = batch_stride,
        .transposed = !row_major,
        .alignment = alignment_of((uintptr_t)operand_data(operand) | (uintptr_t)steps),
    };
}

/* The bias, repeated to the target's shape. */
static struct operand spread_bias(const struct gemm *gemm)
{
    const struct view *target = &gemm->target.view;
    return (struct operand){gemm->bias.buffer,
                            {target->dtype, gemm->bias.view.offset, target->shape, {0, 0, 1}}};
}

static bool multiply_plainly(struct device *device, const struct gemm *gemm, struct error *error)
{
    const struct operand operands[] = {gemm->target, gemm->left, gemm->right, spread_bias(gemm)};
    struct product product = {.depth = gemm->left.view.shape.extent[COLUMN]};
    for (int d = BATCH; d <= COLUMN; d++) {
        product.extent[d] = gemm->target.view.shape.extent[d];
        for (int i = 0; i < PRODUCT_OPERANDS; i++) {
            product.data[i] = operand_data(&operands[i]);
            product.stride[i][d] = operands[i].view.stride[d];
        }
    }
    return kernel_multiply(device, gemm->target.view.dtype, &product, error);
}

static bool multiply_slab(struct device *device, const struct gemm *gemm, struct error *error)
{
    const struct view *target = &gemm->target.view;
    if (!dtype_is_float(target->dtype))
        return multiply_plainly(device, gemm, error);
    struct stream *stream = &device->streams[LANE_EXECUTOR];
    struct product_data data = {operand_data(&gemm->right), operand_data(&gemm->left),
                                operand_data(&gemm->bias), operand_data(&gemm->target)};
    struct product_form form = {
        .dtype = target->dtype,
        .batch = target->shape.extent[BATCH],
        .bias_alignment = data.bias ? alignment_of((uintptr_t)data.bias) : 0,
        .a = matrix_form(&gemm->right),
        .b = matrix_form(&gemm->left),
        .d = matrix_form(&gemm->target),
    };
    const struct recipe *recipe;
    if (!recipe_find(device->recipes, stream, &form, data.bias, &recipe, error))
        return false;
    if (!recipe && data.bias) {
        /* With no epilogue for it the bias goes in first, so the sum is still rounded once. */
        struct operand bias = spread_bias(gemm);
        form.bias_alignment = 0;
        data.accumulate = true;
        if (!recipe_find(device->recipes, stream, &form, NULL, &recipe, error) ||
            !elementwise_copy(device, &gemm->target, &bias, error))
            return false;
    }
    if (!recipe) {
        log_event(LOG_WARNING, "cuBLASLt has no algorithm for %s %s x %s here; using a slow kernel",
                  dtype_name(target->dtype), shape_text(&gemm->left.view.shape).text,
                  shape_text(&gemm->right.view.shape).text);
        return multiply_plainly(device, gemm, error);
    }
    int64_t cost = shape_volume(&target->shape) * gemm->left.view.shape.extent[COLUMN];
    return stream_admit(stream, cost / MULTIPLIES_PER_BYTE, error) &&
           recipe_run(device->recipes, stream, recipe, &data, error);
}

static void narrow(struct operand *operand, int dim, int64_t start, int64_t count)
{
    operand->view.offset += start * operand->view.stride[dim];
    operand->view.shape.extent[dim] = count;
}

/* The part of a product that gives `count` of the target's batch, rows or columns. */
static struct gemm part_of(const struct gemm *gemm, int dim, int64_t start, int64_t count)
{
    struct gemm part = *gemm;
    narrow(&part.target, dim, start, count);
    if (dim != COLUMN)
        narrow(&part.left, dim, start, count);
    if (dim != ROW)
        narrow(&part.right, dim, start, count);
    if (dim == COLUMN)
        part.bias.view.offset += start;
    return part;
}

static bool multiply(struct device *device, const struct gemm *gemm, struct error *error)
{
    const struct view *target = &gemm->target.view;
    const int64_t *extent = target->shape.extent;
    double multiplies =
        (double)shape_volume(&target->shape) * (double)gemm->left.view.shape.extent[COLUMN];
    int dim = extent[BATCH] > 1 ? BATCH : extent[ROW] >= extent[COLUMN] ? ROW : COLUMN;
    int64_t grain = dim == BATCH ? 1 : SLAB_GRAIN;
    bool small = multiplies <= slab_multiplies[target->dtype] && extent[BATCH] <= MAX_SLAB_BATCH;
    if (small || extent[dim] <= grain)
        return multiply_slab(device, gemm, error);
    int64_t half = max64(extent[dim] / 2 / grain, 1) * grain;
    struct gemm first = part_of(gemm, dim, 0, half);
    struct gemm second = part_of(gemm, dim, half, extent[dim] - half);
    return multiply(device, &first, error) && multiply(device, &second, error);
}

bool gemm_run(struct device *device, const struct gemm *gemm, struct error *error)
{
    return device_enter(device, error) && multiply(device, gemm, error);
}
