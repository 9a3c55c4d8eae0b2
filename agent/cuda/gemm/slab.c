#include "agent/cuda/gemm/slab.h"

#include "agent/operand.h"

enum {
    MAX_SLAB_BATCH = 65535, /* the most blocks that a grid has along y or z */
    /* Rows and columns are cut at multiples of this, which keeps tiles full and pointers
     * aligned. */
    SLAB_GRAIN = 256,
};

/* The most multiplications in a slab. A slab should take a data-centre GPU tens of milliseconds,
 * which is too long for the cuts to cost much. */
static const double slab_multiplies[] = {
    [DTYPE_F64] = 0x1p37, [DTYPE_F32] = 0x1p40, [DTYPE_BF16] = 0x1p42,
    [DTYPE_F16] = 0x1p42, [DTYPE_I64] = 0x1p34, [DTYPE_I32] = 0x1p34,
};

struct gemm slab_part(const struct gemm *gemm, int dim, int64_t start, int64_t count)
{
    struct gemm part = *gemm;
    operand_narrow(&part.target, dim, start, count);
    if (dim != COLUMN)
        operand_narrow(&part.left, dim, start, count);
    if (dim != ROW)
        operand_narrow(&part.right, dim, start, count);
    if (dim == COLUMN)
        part.bias.view.offset += start;
    return part;
}

bool slab_cut(const struct gemm *gemm, struct gemm halves[2])
{
    const int64_t *extent = gemm->target.view.shape.extent;
    int dim = extent[BATCH] > 1 ? BATCH : extent[ROW] >= extent[COLUMN] ? ROW : COLUMN;
    int64_t grain = dim == BATCH ? 1 : SLAB_GRAIN;
    if (extent[dim] <= grain)
        return false;
    int64_t half = max64(extent[dim] / 2 / grain, 1) * grain;
    halves[0] = slab_part(gemm, dim, 0, half);
    halves[1] = slab_part(gemm, dim, half, extent[dim] - half);
    return true;
}

bool slab_halve(const struct gemm *gemm, struct gemm halves[2])
{
    const struct view *target = &gemm->target.view;
    double multiplies =
        (double)shape_volume(&target->shape) * (double)gemm->left.view.shape.extent[COLUMN];
    return (multiplies > slab_multiplies[gemm->left.view.dtype] ||
            target->shape.extent[BATCH] > MAX_SLAB_BATCH) &&
           slab_cut(gemm, halves);
}
