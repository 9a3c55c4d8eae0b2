/* Matrix products. cuBLASLt's matrices are column-major, so to it a row-major matrix is its own
 * transpose, and target = left x right is asked for as target' = right' x left'. */
#include "agent/cuda/device.h"
#include "agent/cuda/kernels.h"
#include "agent/cuda/recipe.h"
#include "agent/cuda/slab.h"

enum {
    MAX_ALIGNMENT = 256,
    /* With less, cuBLASLt has been seen to choose an epilogue that faults. */
    FUSED_BIAS_ALIGNMENT = 16,
    MULTIPLIES_PER_BYTE = 16, /* in the time that moving one takes, at f32's rate */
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
    int64_t leading = extent[outer] > 1 ? stride[outer] : extent[inner];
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
    struct recipe *recipe = NULL;
    if ((!data.bias || form.bias_alignment >= FUSED_BIAS_ALIGNMENT) &&
        !recipe_find(device->recipes, stream, &form, data.bias, &recipe, error))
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
    if (!recipe)
        return multiply_plainly(device, gemm, error);
    int64_t cost = shape_volume(&target->shape) * gemm->left.view.shape.extent[COLUMN];
    return stream_admit(stream, cost / MULTIPLIES_PER_BYTE, error) &&
           recipe_run(device->recipes, stream, recipe, &data, error);
}

bool gemm_run(struct device *device, const struct gemm *gemm, struct error *error)
{
    struct gemm halves[2];
    if (slab_halve(gemm, halves))
        return gemm_run(device, &halves[0], error) && gemm_run(device, &halves[1], error);
    return device_enter(device, error) && multiply_slab(device, gemm, error);
}
