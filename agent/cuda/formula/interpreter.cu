#include "agent/cuda/formula/lanes.cuh"

namespace
{

template <typename Index> struct position {
    Index coordinate[MAX_DIMS];
    int lane_count;

    __device__ position(const layout &layout, Index cell, Index step)
    {
        for_each<MAX_DIMS>([&](int d) {
            coordinate[d] = 0;
            if (d >= layout.dims)
                return;
            bool reduced = layout.reduced >> d & 1;
            Index whole = reduced ? step : cell;
            auto extent = (Index)layout.extent[d];
            Index rest = whole < extent ? 0 : whole / extent;
            coordinate[d] = whole - rest * extent;
            step = reduced ? rest : step;
            cell = reduced ? cell : rest;
        });
        int64_t left = layout.columns - (int64_t)coordinate[0] * LANES;
        lane_count = left < LANES ? (int)left : LANES;
    }

    __device__ int64_t offset(const layout &layout, int access) const
    {
        const int64_t *stride = layout.accesses[access].stride;
        int64_t sum = (int64_t)coordinate[0] * LANES * stride[0];
#pragma unroll
        for (int d = 1; d < MAX_DIMS; d++) {
            if (d >= layout.dims)
                break;
            sum += (int64_t)coordinate[d] * stride[d];
        }
        return sum;
    }

    __device__ span in(const layout &layout, int access) const
    {
        return {layout.accesses[access].data + offset(layout, access),
                layout.accesses[access].stride[0], lane_count};
    }
};

template <typename Word>
__device__ lanes<Word> argument(const bytecode &bytecode, int which, const lanes<Word> &latest,
                                const lanes<Word> *slots)
{
    lanes<Word> value = latest;
    if (which < LATEST)
        value = slots[which];
    else if (which > LATEST)
        for_each<LANES>(
            [&](int i) { value.elements[i] = (Word)bytecode.constants[which - FIRST_CONSTANT]; });
    return value;
}

template <typename T, typename Word>
__device__ void accumulate(int reduction, lanes<Word> &slot, const lanes<Word> &value, int count)
{
    lanes<Word> running = slot;
    for_each<LANES>([&](int i) {
        T next =
            combine(reduction, from_word<T>(running.elements[i]), from_word<T>(value.elements[i]));
        running.elements[i] = i < count ? to_word(next) : running.elements[i];
    });
    slot = running;
}

template <typename Word, typename Index>
__device__ void execute(const bytecode &bytecode, const layout &layout, const position<Index> &at,
                        const code code, lanes<Word> &value, lanes<Word> *slots)
{
    lanes<Word> other = {};
    if (code.operation == OPERATION_WHERE) {
        lanes<Word> test = argument(bytecode, code.arguments[0], value, slots);
        other = argument(bytecode, code.arguments[1], value, slots);
        value = argument(bytecode, code.arguments[2], value, slots);
        return on_computed<Word>(code.dtype, [&](auto zero) {
            for_each<LANES>([&](int i) {
                if (from_word<decltype(zero)>(test.elements[i]) != zero)
                    value.elements[i] = other.elements[i];
            });
        });
    }
    if (code.argument_count > 1)
        other = argument(bytecode, code.arguments[1], value, slots);
    if (code.argument_count > 0)
        value = argument(bytecode, code.arguments[0], value, slots);
    if (code.operation == OPERATION_LOAD || code.operation == CODE_STORE) {
        span span = at.in(layout, code.index);
        on_size<Word>(code.dtype, [&](auto bits) {
            if (code.operation == OPERATION_LOAD)
                lanes_load<decltype(bits)>(value, span);
            else
                lanes_store<decltype(bits)>(value, span);
        });
    } else if (code.operation == OPERATION_CONVERT) {
        lanes_convert(value, code.index, code.dtype);
    } else if (code.operation == OPERATION_POSITION) {
        int64_t first = at.offset(layout, code.index);
        int64_t stride = layout.accesses[code.index].stride[0];
        for_each<LANES>([&](int i) { value.elements[i] += (Word)(first + i * stride); });
    } else {
        on_computed<Word>(code.dtype, [&](auto zero) {
            using T = decltype(zero);
            if (code.operation == CODE_ACCUMULATE)
                accumulate<T>(bytecode.totals[code.index].reduction, slots[code.index], value,
                              at.lane_count);
            else
                lanes_compute<T>(code.operation, value, other);
        });
    }
}

/* Once a thread has taken its steps, a total is an i64 or an f64. */
__device__ uint64_t widen(int dtype, uint64_t word)
{
    return dtype == DTYPE_F32 ? to_word((double)from_word<float>(word)) : word;
}

__device__ uint64_t combine_wide(const total &total, uint64_t a, uint64_t b)
{
    if (total.dtype == DTYPE_I64)
        return to_word(combine(total.reduction, from_word<int64_t>(a), from_word<int64_t>(b)));
    return to_word(combine(total.reduction, from_word<double>(a), from_word<double>(b)));
}

__device__ __attribute__((noinline)) void store_total(char *place, int dtype, int stored,
                                                      uint64_t word)
{
    double real = from_word<double>(word);
    on_type(stored, [&](auto element) {
        using T = decltype(element);
        *(T *)place = dtype == DTYPE_I64   ? convert<T>((int64_t)word)
                      : dtype == DTYPE_F64 ? convert<T>(real)
                                           : convert<T>((float)real);
    });
}

__device__ uint64_t *partial(const layout &layout, int total, int64_t part, int64_t element)
{
    return layout.partials + (total * layout.parts + part) * layout.cells * lanes_kept(&layout) +
           element;
}

template <typename Word, typename Index>
__device__ void hand_over(const bytecode &bytecode, const layout &layout, Index cell, Index part,
                          const lanes<Word> *slots)
{
    position<Index> at(layout, (Index)layout.first_cell + cell, 0);
    int kept = lanes_kept(&layout);
    for (int t = 0; t < bytecode.total_count; t++) {
        const total &total = bytecode.totals[t];
        span target = at.in(layout, total.access);
#pragma unroll 1
        for (int lane = 0; lane < kept; lane++) {
            uint64_t word = widen(total.dtype, slots[t].elements[lane]);
#pragma unroll 1
            for (int next = kept; next < LANES; next++)
                word = combine_wide(total, word, widen(total.dtype, slots[t].elements[next]));
            if (layout.parts > 1)
                *partial(layout, t, part, (int64_t)cell * kept + lane) = word;
            else if (lane < target.count)
                store_total(target.first + lane * target.stride, total.dtype, total.stored, word);
        }
    }
}

/* If LOCAL_SLOTS is 0, the slots are spilled to scratch memory. */
template <typename Word, typename Index, int LOCAL_SLOTS>
__global__ void interpret_kernel(const bytecode bytecode, const layout layout)
{
    lanes<Word> local_slots[LOCAL_SLOTS > 0 ? LOCAL_SLOTS : 1];
    lanes<Word> *slots = local_slots;
    int64_t threads = grid_size();
    if constexpr (LOCAL_SLOTS == 0) {
        threads = threads < layout.spilling_threads ? threads : layout.spilling_threads;
        if (first_item() >= threads)
            return;
        slots = (lanes<Word> *)layout.spilled_slots + first_item() * bytecode.slot_count;
    }
    auto parts = (Index)layout.parts;
    for (int64_t item = first_item(); item < layout.cells * layout.parts; item += threads) {
        /* Neighbouring threads take neighbouring packs, whether those are cells or steps. */
        auto cell = (Index)item;
        Index part = 0;
        if (parts > 1 && layout.reduced & 1) {
            part = cell % parts;
            cell /= parts;
        } else if (parts > 1) {
            part = cell / (Index)layout.cells;
            cell %= (Index)layout.cells;
        }
        for (int t = 0; t < bytecode.total_count; t++)
            for_each<LANES>(
                [&](int i) { slots[t].elements[i] = (Word)bytecode.totals[t].identity; });
        for (Index step = part; step < (Index)layout.steps; step += parts) {
            position<Index> at(layout, (Index)layout.first_cell + cell, step);
            lanes<Word> value = {};
            for (int i = 0; i < bytecode.code_count; i++) {
                execute(bytecode, layout, at, bytecode.codes[i], value, slots);
                if (bytecode.codes[i].slot != LATEST)
                    slots[bytecode.codes[i].slot] = value;
            }
        }
        if (bytecode.total_count > 0)
            hand_over(bytecode, layout, cell, part, slots);
    }
}

struct totals {
    int64_t count;
    total totals[MAX_FORMULA_TARGETS];
};

/* This folds in place. A thread writes the first of the parts that it reads, which no other thread
 * reads. */
__global__ void fold_kernel(const totals totals, const layout layout, int64_t from, int64_t to)
{
    int kept = lanes_kept(&layout);
    int64_t elements = layout.cells * kept;
    for (int64_t item = first_item(); item < totals.count * to * elements; item += grid_size()) {
        int64_t element = item % elements;
        int64_t part = item / elements % to;
        int t = (int)(item / elements / to);
        const total &total = totals.totals[t];
        uint64_t word = *partial(layout, t, part, element);
#pragma unroll 4
        for (int64_t next = part + to; next < from; next += to)
            word = combine_wide(total, word, *partial(layout, t, next, element));
        if (to > 1) {
            *partial(layout, t, part, element) = word;
            continue;
        }
        span target = position<int64_t>(layout, layout.first_cell + element / kept, 0)
                          .in(layout, total.access);
        int64_t lane = element % kept;
        if (lane < target.count)
            store_total(target.first + lane * target.stride, total.dtype, total.stored, word);
    }
}

} // namespace

bool kernel_interpret(device *device, const bytecode *bytecode, const layout *layout, error *error)
{
    int64_t items = layout->cells * layout->parts, threads = items;
    auto *kernel = interpret_kernel<uint64_t, uint32_t, LOCAL_WIDE_SLOTS>;
    if (layout->spilling_threads) {
        kernel = interpret_kernel<uint64_t, int64_t, 0>;
        threads = min64(items, layout->spilling_threads);
    } else if (bytecode_is_narrow_and_local(bytecode)) {
        kernel = interpret_kernel<uint32_t, uint32_t, LOCAL_NARROW_SLOTS>;
    }
    int64_t steps = divide_up(items, threads) * (layout->steps / layout->parts + 1);
    return launch(device, threads, steps * bytecode->code_count, error, kernel, *bytecode, *layout);
}

bool kernel_fold(device *device, const bytecode *bytecode, const layout *layout, int64_t from,
                 int64_t to, error *error)
{
    totals totals = {bytecode->total_count, {}};
    memcpy(totals.totals, bytecode->totals, sizeof totals.totals);
    return launch(device, totals.count * to * layout->cells * lanes_kept(layout), from / to, error,
                  fold_kernel, totals, *layout, from, to);
}
