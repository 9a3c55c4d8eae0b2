#include "agent/cuda/kernel/kernel.cuh"

extern "C" {
#include "agent/cuda/elements/elementwise_kernels.h"
}

namespace
{

template <typename To, typename From, int WIDTH> __global__ void copy_kernel(const walk walk)
{
    for (int64_t item = first_item(); item < walk.packs; item += grid_size()) {
        place at = locate(walk, item);
        auto source = load<From, WIDTH>(walk, 1, at.offset[1]);
        store<To, WIDTH>(walk, at, [&](int i) { return source.elements[i]; });
    }
}

/* Copies rows that are not aligned. Each row is cut where the target's address is aligned, so that
 * nearly all of it is stored 16 bytes at a time, and the cache gathers the loads. The third operand
 * counts columns. */
template <typename T> __global__ void realign_kernel(const walk walk, int64_t columns)
{
    constexpr int width = wide_width<T>;
    for (int64_t item = first_item(); item < walk.packs; item += grid_size()) {
        place at = locate(walk, item);
        int64_t shift = at.offset[0] % width;
        int64_t first = at.offset[2] - shift;
        auto element = [&](int i) {
            return ((const T *)walk.data[1])[at.offset[1] + (i - shift) * walk.step[1]];
        };
        at.offset[0] -= shift;
        if (first >= 0 && first + width <= columns)
            store<T, width>(walk, at, element);
        else
            for (int i = 0; i < width; i++)
                if (first + i >= 0 && first + i < columns)
                    ((T *)walk.data[0])[at.offset[0] + i] = element(i);
    }
}

template <typename T, typename Total> __device__ Total combine(reduction how, Total total, T next)
{
    Total value = convert<Total>(next);
    if (how == REDUCTION_SUM || how == REDUCTION_AVG)
        return total + value;
    if (how == REDUCTION_PROD)
        return total * value;
    /* Integers are compared as signed values. A NaN total stays, since it fails both
     * comparisons. */
    auto candidate = value_of(next);
    auto best = (decltype(candidate))total;
    bool better = how == REDUCTION_MAX ? candidate > best : candidate < best;
    return better || candidate != candidate ? value : total;
}

template <typename T, typename Total, bool AVERAGE, int WIDTH>
__global__ void reduce_kernel(const walk walk, const reduce_rule rule)
{
    for (int64_t item = first_item(); item < walk.packs; item += grid_size()) {
        place at = locate(walk, item);
        auto slice = load<T, WIDTH>(walk, 1, at.offset[1]);
        Total totals[WIDTH];
        for (int i = 0; i < WIDTH; i++)
            totals[i] = convert<Total>(slice.elements[i]);
        for (int64_t done = 1; done < rule.count; done++) {
            slice = load<T, WIDTH>(walk, 1, at.offset[1] + done * rule.stride);
            for (int i = 0; i < WIDTH; i++)
                totals[i] =
                    combine(AVERAGE ? REDUCTION_AVG : rule.reduction, totals[i], slice.elements[i]);
        }
        store<T, WIDTH>(walk, at, [&](int i) {
            Total result = AVERAGE ? totals[i] / (Total)rule.count : totals[i];
            return (computed_t<T>)result;
        });
    }
}

template <typename T, int WIDTH> __global__ void fill_kernel(const walk walk, const fill_rule rule)
{
    for (int64_t item = first_item(); item < walk.packs; item += grid_size()) {
        place at = locate(walk, item);
        store<T, WIDTH>(walk, at, [&](int i) {
            int64_t position = at.offset[1] + i * walk.step[1];
            if constexpr (std::is_integral_v<T>)
                return element_fill_integer(rule.kind, rule.first.integer, rule.step.integer,
                                            position);
            else
                return element_fill_real(rule.kind, rule.dtype, rule.first.real, rule.step.real,
                                         rule.seed, position);
        });
    }
}

template <typename To, typename From> bool copy_as(device *device, const walk *walk, error *error)
{
    constexpr int width = sizeof(To) < sizeof(From) ? wide_width<To> : wide_width<From>;
    return launch(device, walk->packs, 2, error,
                  walk->wide ? copy_kernel<To, From, width> : copy_kernel<To, From, 1>, *walk);
}

template <typename T> bool realign_as(device *device, walk walk, error *error)
{
    constexpr int width = wide_width<T>;
    int last = walk.dims - 1;
    int64_t columns = walk.extent[last];
    walk.extent[last] = (columns + 2 * (width - 1)) / width;
    walk.packs = walk.packs / columns * walk.extent[last];
    walk.stride[2][last] = 1;
    for (auto &stride : walk.stride)
        stride[last] *= width;
    return launch(device, walk.packs, 2, error, realign_kernel<T>, walk, columns);
}

template <typename T, typename Total, bool AVERAGE>
bool reduce_as(device *device, const walk *walk, const reduce_rule *rule, error *error)
{
    return launch(device, walk->packs, rule->count, error,
                  walk->wide ? reduce_kernel<T, Total, AVERAGE, wide_width<T>>
                             : reduce_kernel<T, Total, AVERAGE, 1>,
                  *walk, *rule);
}

} // namespace

bool kernel_copy(device *device, dtype target, dtype source, const walk *walk, error *error)
{
    if (target != source)
        return with_type(target, [&](auto to) {
            return with_type(source, [&](auto from) {
                return copy_as<decltype(to), decltype(from)>(device, walk, error);
            });
        });
    return with_size(target, [&](auto bits) {
        using T = decltype(bits);
        bool long_rows = walk->step[0] == 1 && walk->extent[walk->dims - 1] >= 4 * wide_width<T>;
        return !walk->wide && long_rows ? realign_as<T>(device, *walk, error)
                                        : copy_as<T, T>(device, walk, error);
    });
}

bool kernel_reduce(device *device, dtype dtype, const walk *walk, const reduce_rule *rule,
                   error *error)
{
    return with_type(dtype, [&](auto element) {
        using T = decltype(element);
        using Exact = std::conditional_t<std::is_integral_v<T>, __int128, double>;
        return rule->reduction == REDUCTION_AVG
                   ? reduce_as<T, Exact, true>(device, walk, rule, error)
                   : reduce_as<T, computed_t<T>, false>(device, walk, rule, error);
    });
}

bool kernel_fill(device *device, const walk *walk, const fill_rule *rule, error *error)
{
    return with_type(rule->dtype, [&](auto element) {
        using T = decltype(element);
        return launch(device, walk->packs, 1, error,
                      walk->wide ? fill_kernel<T, wide_width<T>> : fill_kernel<T, 1>, *walk, *rule);
    });
}
