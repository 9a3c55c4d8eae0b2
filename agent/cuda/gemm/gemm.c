/* Matrix products. cuBLASLt's matrices are column-major, so to it a row-major matrix is its own
 * transpose, and target = left x right is asked for as target' = right' x left'. */
#include "agent/cuda/gemm/gemm.h"

#include "agent/cuda/device/pool.h"
#include "agent/cuda/elements/elementwise.h"
#include "agent/cuda/gemm/aligned_gemm.h"
#include "agent/cuda/gemm/cublaslt.h"
#include "agent/cuda/gemm/gemm_kernels.h"

enum {
    MAX_ALIGNMENT = 256,
    /* With less, cuBLASLt has been seen to choose an epilogue that faults. */
    FUSED_BIAS_ALIGNMENT = 16,
    MAX_SCRATCH_BYTES = 256 << 20,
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
    bool row_major = matrix_is_row_major(&operand->view);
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
    return kernel_multiply(device, gemm->target.view.dtype, gemm->left.view.dtype, &product, error);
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
        .dtype = gemm->left.view.dtype,
        .target_dtype = target->dtype,
        .batch = target->shape.extent[BATCH],
        .bias_alignment = data.bias ? alignment_of((uintptr_t)data.bias) : 0,
        .a = matrix_form(&gemm->right),
        .b = matrix_form(&gemm->left),
        .d = matrix_form(&gemm->target),
    };
    struct recipe *recipe = NULL;
    /* An epilogue may add the bias to a product that is already rounded to 16 bits. */
    bool may_fuse = form.bias_alignment >= FUSED_BIAS_ALIGNMENT && dtype_size(target->dtype) > 2;
    if ((!data.bias || may_fuse) &&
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

static bool multiply_aligned(struct device *device, struct aligned_gemm *aligned,
                             struct buffer *scratch, struct error *error)
{
    const struct operand *result = &aligned->computed.target;
    bool ok = aligned_gemm_fill(device, aligned, scratch, error) &&
              multiply_slab(device, &aligned->computed, error) &&
              (result->buffer != scratch ||
               elementwise_copy(device, &aligned->main.target, result, error));
    for (int i = 0; i < aligned->rest_count && ok; i++)
        ok = multiply_slab(device, &aligned->rests[i], error);
    return ok;
}

bool gemm_run(struct device *device, const struct gemm *gemm, struct error *error)
{
    struct gemm halves[2];
    struct aligned_gemm aligned;
    bool aligns = aligned_gemm_plan(gemm, &aligned);
    bool too_large = aligns && aligned.scratch_bytes > MAX_SCRATCH_BYTES;
    if (slab_halve(gemm, halves) || (too_large && slab_cut(gemm, halves)))
        return gemm_run(device, &halves[0], error) && gemm_run(device, &halves[1], error);
    if (!device_enter(device, error))
        return false;
    if (!aligns || too_large)
        return multiply_slab(device, gemm, error);
    struct buffer *scratch = pool_scratch(device, aligned.scratch_bytes, error);
    /* The copies are only for speed, so a full GPU does without them. */
    if (!scratch)
        return error->code == ERROR_MEMORY && multiply_slab(device, gemm, error);
    return multiply_aligned(device, &aligned, scratch, error);
}
