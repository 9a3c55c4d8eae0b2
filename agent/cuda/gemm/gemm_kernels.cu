#include "agent/cuda/kernel/kernel.cuh"

extern "C" {
#include "agent/cuda/gemm/gemm_kernels.h"
}

namespace
{

template <typename Target, typename T>
__global__ void multiply_kernel(const product product, int64_t items)
{
    using C = computed_t<T>;
    for (int64_t item = first_item(); item < items; item += grid_size()) {
        int64_t batch = item / product.extent[2] / product.extent[1];
        int64_t row = item / product.extent[2] % product.extent[1];
        int64_t column = item % product.extent[2];
        auto at = [&](int operand, int64_t i, int64_t j) {
            const int64_t *stride = product.stride[operand];
            return batch * stride[0] + i * stride[1] + j * stride[2];
        };
        const T *left = (const T *)product.data[1], *right = (const T *)product.data[2];
        C sum = 0;
        for (int64_t k = 0; k < product.depth; k++)
            sum += convert<C>(left[at(1, row, k)]) * convert<C>(right[at(2, k, column)]);
        if (product.data[3])
            sum += convert<C>(((const Target *)product.data[3])[at(3, row, column)]);
        ((Target *)product.data[0])[at(0, row, column)] = convert<Target>(sum);
    }
}

} // namespace

bool kernel_multiply(device *device, dtype target, dtype sides, const product *product,
                     error *error)
{
    int64_t items = product->extent[0] * product->extent[1] * product->extent[2];
    return with_type(sides, [&](auto element) {
        using T = decltype(element);
        using Wide = std::conditional_t<sizeof(T) == 2, float, T>;
        return launch(device, items, product->depth, error,
                      target == sides ? multiply_kernel<T, T> : multiply_kernel<Wide, T>, *product,
                      items);
    });
}
