#include "agent/cuda/kernel/kernel.cuh"

extern "C" {
#include "agent/cuda/elements/ranking_kernels.h"
}

namespace
{

__device__ bool precedes(const entry &a, const entry &b)
{
    return a.key < b.key || (a.key == b.key && a.position < b.position);
}

template <typename T> __device__ uint64_t key_of(T element, preference preference)
{
    auto value = value_of(element);
    uint64_t key;
    if constexpr (std::is_integral_v<T>) {
        key = (uint64_t)(int64_t)value ^ KEY_SIGN;
    } else {
        /* The two zeros are equal. */
        value = value == 0 ? 0 : value;
        if constexpr (std::is_same_v<T, double>)
            memcpy(&key, &value, sizeof key);
        else
            key = (uint64_t)f32_to_bits(value) << 32;
        key = key & KEY_SIGN ? ~key : key | KEY_SIGN;
        if (value != value)
            key = preference == PREFERENCE_NAN_OR_SMALLEST ? 0 : UINT64_MAX;
    }
    return preference == PREFERENCE_LARGEST ? ~key : key;
}

__device__ int64_t line_offset(const view &view, int64_t line)
{
    int64_t offset = 0;
    for (int d = view.shape.dims - 2; d >= 0; d--) {
        int64_t rest = d > 0 ? line / view.shape.extent[d] : 0;
        offset += (line - rest * view.shape.extent[d]) * view.stride[d];
        line = rest;
    }
    return offset;
}

/* The best LENGTH entries so far, in order. It is indexed only by constants, so it stays in
 * registers. */
template <int LENGTH> struct shortlist {
    entry best[LENGTH];

    /* A list starts full of entries that every real one precedes. */
    __device__ shortlist()
    {
#pragma unroll
        for (int i = 0; i < LENGTH; i++)
            best[i] = {UINT64_MAX, INT64_MAX};
    }

    __device__ void offer(entry next)
    {
        if (!precedes(next, best[LENGTH - 1]))
            return;
#pragma unroll
        for (int i = 0; i < LENGTH; i++) {
            entry held = best[i];
            bool better = precedes(next, held);
            best[i] = better ? next : held;
            next = better ? held : next;
        }
    }
};

/* A thread's share is interleaved with its neighbours', so that they read side by side. */
template <int LENGTH>
__global__ void sift_kernel(const lines lines, const lists source, const lists target)
{
    int64_t parts = target.count / target.length;
    int last = lines.view.shape.dims - 1;
    for (int64_t item = first_item(); item < target.lines * parts; item += grid_size()) {
        int64_t line = item / parts;
        int64_t part = item % parts;
        shortlist<LENGTH> list;
        if (source.entries)
            for (int64_t i = part; i < source.count; i += parts)
                list.offer(source.entries[line * source.count + i]);
        else
            on_type(lines.view.dtype, [&](auto element) {
                using T = decltype(element);
                const T *first = (const T *)lines.data + line_offset(lines.view, line);
                for (int64_t i = part; i < lines.view.shape.extent[last]; i += parts)
                    list.offer({key_of(first[i * lines.view.stride[last]], lines.preference), i});
            });
#pragma unroll
        for (int i = 0; i < LENGTH; i++)
            if (i < target.length)
                target.entries[item * target.length + i] = list.best[i];
    }
}

/* An entry's place is its place in its own list, plus the number in the other list that precede it.
 * Only the entries that pad lists can be equal, and then the first list's go first. */
__global__ void merge_kernel(const lists source, const lists target)
{
    for (int64_t item = first_item(); item < source.lines * source.count; item += grid_size()) {
        int64_t line = item / source.count;
        int64_t list = item % source.count / source.length;
        int64_t place = item % source.count % source.length;
        const entry *entries = source.entries + line * source.count;
        entry own = source.entries[item];
        int64_t start = (list ^ 1) * source.length;
        int64_t low = start;
        int64_t high = start + source.length < source.count ? start + source.length : source.count;
        while (low < high) {
            int64_t middle = (low + high) / 2;
            if (list & 1 ? !precedes(own, entries[middle]) : precedes(entries[middle], own))
                low = middle + 1;
            else
                high = middle;
        }
        place += low - start;
        if (place < target.length)
            target.entries[line * target.count + list / 2 * target.length + place] = own;
    }
}

template <typename T>
__global__ void pick_kernel(const lines lines, const lists lists, int64_t wanted, T *values,
                            int64_t *indices)
{
    for (int64_t item = first_item(); item < lists.lines * wanted; item += grid_size()) {
        int64_t line = item / wanted;
        int64_t position = lists.entries[line * lists.count + item % wanted].position;
        const T *first = (const T *)lines.data + line_offset(lines.view, line);
        values[item] = first[position * lines.view.stride[lines.view.shape.dims - 1]];
        indices[item] = position;
    }
}

} // namespace

bool kernel_sift(device *device, const lines *lines, const lists *source, const lists *target,
                 error *error)
{
    int64_t items = target->lines * target->count / target->length;
    return launch(device, items, shape_volume(&lines->view.shape) / items, error,
                  target->length == 1 ? sift_kernel<1> : sift_kernel<SIFTED>, *lines, *source,
                  *target);
}

bool kernel_merge(device *device, const lists *source, const lists *target, error *error)
{
    return launch(device, source->lines * source->count, 2, error, merge_kernel, *source, *target);
}

bool kernel_pick(device *device, const lines *lines, const lists *lists, int64_t wanted,
                 char *values, int64_t *indices, error *error)
{
    return with_size(lines->view.dtype, [&](auto bits) {
        using T = decltype(bits);
        return launch(device, lists->lines * wanted, 2, error, pick_kernel<T>, *lines, *lists,
                      wanted, (T *)values, indices);
    });
}
