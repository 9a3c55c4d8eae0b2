#include "agent/cuda/kernel/kernel.cuh"

extern "C" {
#include "agent/cuda/elements/indexing_kernels.h"
#include "agent/cuda/elements/ranking_kernels.h"
}

namespace
{

__device__ int64_t read_index(const walk &walk, const indexing_rule &rule, int64_t offset)
{
    return rule.index_dtype == DTYPE_I64 ? ((const int64_t *)walk.data[2])[offset]
                                         : ((const int32_t *)walk.data[2])[offset];
}

template <typename T, int WIDTH>
__global__ void take_kernel(const walk walk, const indexing_rule rule)
{
    for (int64_t item = first_item(); item < walk.packs; item += grid_size()) {
        place at = locate(walk, item);
        int64_t index = read_index(walk, rule, at.offset[2]);
        uint64_t position = (uint64_t)index - (uint64_t)rule.first;
        pack<T, WIDTH> partner = {};
        if (index >= rule.first && position < (uint64_t)rule.count)
            partner = load<T, WIDTH>(walk, 1, at.offset[1] + (int64_t)position * rule.stride);
        store<T, WIDTH>(walk, at, [&](int i) { return partner.elements[i]; });
    }
}

/* Calls `visit` with each position along the line at which the index is `wanted`, in order. */
template <typename Visit>
__device__ void find_partners(const walk &walk, const indexing_rule &rule, int64_t line,
                              uint64_t wanted, Visit visit)
{
    /* `wanted` has wrapped around, so it is past any index. */
    if ((int64_t)wanted < rule.first)
        return;
    if (!rule.sorted) {
        for (int64_t i = 0; i < rule.count; i++)
            if ((uint64_t)read_index(walk, rule, line + i * rule.index_stride) == wanted)
                visit(i);
        return;
    }
    const entry *entries = rule.sorted + line;
    uint64_t key = wanted ^ KEY_SIGN;
    int64_t low = 0;
    for (int64_t high = rule.count; low < high;) {
        int64_t middle = (low + high) / 2;
        if (entries[middle].key < key)
            low = middle + 1;
        else
            high = middle;
    }
    for (; low < rule.count && entries[low].key == key; low++)
        visit(entries[low].position);
}

template <typename T, int WIDTH>
__global__ void spread_kernel(const walk walk, const indexing_rule rule)
{
    for (int64_t item = first_item(); item < walk.packs; item += grid_size()) {
        place at = locate(walk, item);
        computed_t<T> sums[WIDTH] = {};
        uint64_t wanted = (uint64_t)rule.first + (uint64_t)at.offset[3];
        find_partners(walk, rule, at.offset[2], wanted, [&](int64_t position) {
            auto partner = load<T, WIDTH>(walk, 1, at.offset[1] + position * rule.stride);
            for (int i = 0; i < WIDTH; i++)
                sums[i] += convert<computed_t<T>>(partner.elements[i]);
        });
        store<T, WIDTH>(walk, at, [&](int i) { return sums[i]; });
    }
}

} // namespace

bool kernel_take(device *device, dtype dtype, const walk *walk, const indexing_rule *rule,
                 error *error)
{
    return with_size(dtype, [&](auto bits) {
        using T = decltype(bits);
        return launch(device, walk->packs, 2, error,
                      walk->wide ? take_kernel<T, wide_width<T>> : take_kernel<T, 1>, *walk, *rule);
    });
}

bool kernel_spread(device *device, dtype dtype, const walk *walk, const indexing_rule *rule,
                   error *error)
{
    return with_type(dtype, [&](auto element) {
        using T = decltype(element);
        return launch(device, walk->packs, 4, error,
                      walk->wide ? spread_kernel<T, wide_width<T>> : spread_kernel<T, 1>, *walk,
                      *rule);
    });
}
