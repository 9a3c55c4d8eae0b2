/* A formula's operations, on the LANES values that a thread holds. A lane is a word of 32 or 64
 * bits, whose low bits are an element of whatever type the code says. */
#ifndef AGENT_CUDA_FORMULA_LANES_CUH
#define AGENT_CUDA_FORMULA_LANES_CUH

#include "agent/cuda/kernel/kernel.cuh"

extern "C" {
#include "agent/cuda/formula/interpreter.h"
}

template <typename Word> using lanes = pack<Word, LANES>;

template <size_t BYTES>
using bits_t = std::conditional_t<
    BYTES == 1, uint8_t,
    std::conditional_t<BYTES == 2, uint16_t, std::conditional_t<BYTES == 4, uint32_t, uint64_t>>>;

template <typename T, typename Word> static __device__ T from_word(Word word)
{
    auto bits = (bits_t<sizeof(T)>)word;
    T element;
    memcpy(&element, &bits, sizeof element);
    return element;
}

template <typename T> static __device__ auto to_word(T element)
{
    bits_t<sizeof(T)> bits;
    memcpy(&bits, &element, sizeof bits);
    return bits;
}

/* The loop is unrolled, since only an array whose indices are constants stays in registers. */
template <int COUNT, typename Visit> static __device__ void for_each(Visit visit)
{
#pragma unroll
    for (int i = 0; i < COUNT; i++)
        visit(i);
}

template <typename T>
constexpr bool is_computed = std::is_floating_point_v<T> || std::is_same_v<T, int64_t>;

/* Calls `visit` with a value of the type that an instruction has. */
template <typename Word, typename Visit> static __device__ void on_computed(int dtype, Visit visit)
{
    if constexpr (sizeof(Word) == 8) {
        if (dtype == DTYPE_F64)
            return visit(double{});
        if (dtype == DTYPE_I64)
            return visit(int64_t{});
    }
    visit(float{});
}

/* These two convert from and to the types that are only stored and cast. They are calls, so that
 * the interpreter's loop does not grow with those types. */
template <typename T> static __device__ __attribute__((noinline)) T unpack(int dtype, uint64_t bits)
{
    T value = 0;
    on_storage_type(dtype, [&](auto from) { value = convert<T>(from_word<decltype(from)>(bits)); });
    return value;
}

template <typename T>
static __device__ __attribute__((noinline)) uint64_t repack(int dtype, T value)
{
    uint64_t bits = 0;
    on_storage_type(dtype, [&](auto to) { bits = to_word(convert<decltype(to)>(value)); });
    return bits;
}

template <typename Word>
static __device__ void lanes_convert(lanes<Word> &value, int from_dtype, int to_dtype)
{
    bool unpacks = is_storage_type(from_dtype);
    if (unpacks || is_storage_type(to_dtype))
        return on_computed<Word>(unpacks ? to_dtype : from_dtype, [&](auto zero) {
            using T = decltype(zero);
            for_each<LANES>([&](int i) {
                Word &word = value.elements[i];
                word = (Word)(unpacks ? to_word(unpack<T>(from_dtype, word))
                                      : repack(to_dtype, from_word<T>(word)));
            });
        });
    on_type(from_dtype, [&](auto from) {
        on_type(to_dtype, [&](auto to) {
            using From = decltype(from);
            using To = decltype(to);
            if constexpr (sizeof(From) <= sizeof(Word) && sizeof(To) <= sizeof(Word) &&
                          (is_computed<From> || is_computed<To>))
                for_each<LANES>([&](int i) {
                    value.elements[i] = to_word(convert<To>(from_word<From>(value.elements[i])));
                });
        });
    });
}

template <typename T> static __device__ T combine(int reduction, T a, T b)
{
    if (reduction == REDUCTION_SUM)
        return (T)((computed_t<T>)a + (computed_t<T>)b);
    return (reduction == REDUCTION_MAX ? a > b : a < b) || a != a ? a : b;
}

/* The operations whose code is too long to repeat for each lane. */
template <typename T> static __device__ __attribute__((noinline)) T lengthy(int operation, T a, T b)
{
    switch (operation) {
    case OPERATION_COS:
        return cos(a);
    case OPERATION_SIN:
        return sin(a);
    case OPERATION_ACOS:
        return acos(a);
    case OPERATION_SQRT:
        return sqrt(a);
    case OPERATION_EXP:
        return exp(a);
    case OPERATION_LOG:
        return log(a);
    case OPERATION_TANH:
        return tanh(a);
    case OPERATION_ERF:
        return erf(a);
    case OPERATION_DIVIDE:
        return a / b;
    default:
        return pow(a, b);
    }
}

/* The only lengthy operation on integers is the power. */
static __device__ __attribute__((noinline)) int64_t lengthy(int, int64_t base, int64_t exponent)
{
    if (exponent < 0 && base != 1 && base != -1)
        return 0;
    uint64_t result = 1;
    auto square = (uint64_t)base;
    for (auto rest = (uint64_t)exponent; rest; rest >>= 1, square *= square)
        result *= rest & 1 ? square : 1;
    return (int64_t)result;
}

template <typename T> static __device__ T magnitude(T a)
{
    if constexpr (std::is_integral_v<T>)
        return a < 0 ? (T)(0 - (uint64_t)a) : a;
    else
        return fabs(a);
}

/* value = operation(value, other). A result reaches the next code only as bits, through the
 * interpreter's loop, so no compiler can contract a product and a sum. */
template <typename T, typename Word>
static __device__ void lanes_compute(int operation, lanes<Word> &value, const lanes<Word> &other)
{
    using C = computed_t<T>;
    auto apply = [&](auto function) {
        for_each<LANES>([&](int i) {
            value.elements[i] = to_word(
                (T)function(from_word<T>(value.elements[i]), from_word<T>(other.elements[i])));
        });
    };
    switch (operation) {
    case OPERATION_ABS:
        return apply([](T a, T) { return magnitude(a); });
    case OPERATION_ADD:
        return apply([](T a, T b) { return (C)a + (C)b; });
    case OPERATION_SUBTRACT:
        return apply([](T a, T b) { return (C)a - (C)b; });
    case OPERATION_MULTIPLY:
        return apply([](T a, T b) { return (C)a * (C)b; });
    case OPERATION_MAXIMUM:
        return apply([](T a, T b) { return combine(REDUCTION_MAX, a, b); });
    case OPERATION_MINIMUM:
        return apply([](T a, T b) { return combine(REDUCTION_MIN, a, b); });
    case OPERATION_EQUAL:
        return apply([](T a, T b) { return a == b; });
    case OPERATION_NOT_EQUAL:
        return apply([](T a, T b) { return a != b; });
    case OPERATION_LESS:
        return apply([](T a, T b) { return a < b; });
    case OPERATION_LESS_EQUAL:
        return apply([](T a, T b) { return a <= b; });
    default:
        return apply([&](T a, T b) { return lengthy(operation, a, b); });
    }
}

/* Where a thread's lanes are in one view. Only the first `count` exist. */
struct span {
    char *first;
    int64_t stride;
    int count;
};

/* Calls `visit` with an unsigned value that is as large as the dtype. */
template <typename Word, typename Visit> static __device__ void on_size(int dtype, Visit visit)
{
    if constexpr (sizeof(Word) == 8)
        if (is_among<DTYPE_F64, DTYPE_I64, DTYPE_U64>(dtype))
            return visit(uint64_t{});
    if (is_among<DTYPE_F32, DTYPE_I32, DTYPE_U32>(dtype))
        return visit(uint32_t{});
    if (is_among<DTYPE_BF16, DTYPE_F16, DTYPE_I16, DTYPE_U16>(dtype))
        return visit(uint16_t{});
    visit(uint8_t{});
}

/* A thread's elements as they lie in a dense view, in units that move 16 bytes at a time. */
template <typename Bits> struct alignas(sizeof(Bits) > 1 ? (size_t)PACK_BYTES : 8) run {
    uint32_t units[LANES * sizeof(Bits) / 4];
};

template <typename Bits> static __device__ bool is_run(const span &span)
{
    return span.stride == sizeof(Bits) && span.count == LANES &&
           (uintptr_t)span.first % alignof(run<Bits>) == 0;
}

template <typename Bits, typename Word>
static __device__ void lanes_load(lanes<Word> &value, const span &span)
{
    Bits elements[LANES];
    if (is_run<Bits>(span)) {
        run<Bits> whole = *(const run<Bits> *)span.first;
        memcpy(elements, &whole, sizeof whole);
    } else if (span.stride == 0) {
        Bits repeated = *(const Bits *)span.first;
        for_each<LANES>([&](int i) { elements[i] = repeated; });
    } else {
        for_each<LANES>([&](int i) {
            elements[i] = i < span.count ? *(const Bits *)(span.first + i * span.stride) : 0;
        });
    }
    for_each<LANES>([&](int i) { value.elements[i] = elements[i]; });
}

template <typename Bits, typename Word>
static __device__ void lanes_store(const lanes<Word> &value, const span &span)
{
    Bits elements[LANES];
    for_each<LANES>([&](int i) { elements[i] = (Bits)value.elements[i]; });
    if (is_run<Bits>(span)) {
        run<Bits> whole;
        memcpy(&whole, elements, sizeof whole);
        *(run<Bits> *)span.first = whole;
        return;
    }
    for_each<LANES>([&](int i) {
        if (i < span.count)
            *(Bits *)(span.first + i * span.stride) = elements[i];
    });
}

#endif
