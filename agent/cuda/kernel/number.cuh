/* The real types as kernels see them: how each is stored, computed in and converted. */
#ifndef AGENT_CUDA_KERNEL_NUMBER_CUH
#define AGENT_CUDA_KERNEL_NUMBER_CUH

#include <cuda_runtime.h>
#include <math.h>
#include <string.h>
#include <type_traits>

extern "C" {
#include "agent/element.h"
}

struct bf16 {
    uint16_t bits;
};

struct f16 {
    uint16_t bits;
};

struct boolean {
    uint8_t bits;
};

template <float (*DECODE)(uint8_t), uint8_t (*ENCODE)(float)> struct float8 {
    uint8_t bits;

    __device__ float value() const
    {
        return DECODE(bits);
    }

    static __device__ float8 nearest(float value)
    {
        return {ENCODE(value)};
    }
};

template <typename T> constexpr bool is_float8 = false;
template <float (*DECODE)(uint8_t), uint8_t (*ENCODE)(float)>
constexpr bool is_float8<float8<DECODE, ENCODE>> = true;

/* Returns the value of a stored element, in a type that C++ can compare. */
template <typename T> static __device__ auto value_of(T element)
{
    if constexpr (std::is_same_v<T, bf16>)
        return bf16_to_f32(element.bits);
    else if constexpr (std::is_same_v<T, f16>)
        return f16_to_f32(element.bits);
    else if constexpr (std::is_same_v<T, boolean>)
        return (int32_t)(element.bits != 0);
    else if constexpr (is_float8<T>)
        return element.value();
    else
        return element;
}

template <typename Integer> static __device__ Integer saturate(double value)
{
    if constexpr (std::is_same_v<Integer, int64_t>) {
        return element_to_i64(value);
    } else if constexpr (std::is_same_v<Integer, int32_t>) {
        return element_to_i32(value);
    } else if constexpr (std::is_same_v<Integer, uint64_t>) {
        return element_to_u64(value);
    } else {
        constexpr double end = (double)(1ULL << (8 * sizeof(Integer) - std::is_signed_v<Integer>));
        return (Integer)element_within(value, std::is_signed_v<Integer> ? -end : 0, end - 1);
    }
}

/* Converts an element as agent/element.h says. An element of the same type keeps its bits. */
template <typename To, typename From> static __device__ To convert(From element)
{
    if constexpr (std::is_same_v<To, From>)
        return element;
    else if constexpr (std::is_same_v<To, boolean>)
        return boolean{value_of(element) != 0};
    else if constexpr (std::is_same_v<To, bf16>)
        return bf16{bf16_from_f32((float)value_of(element))};
    else if constexpr (std::is_same_v<To, f16>)
        return f16{f16_from_f32((float)value_of(element))};
    else if constexpr (is_float8<To> && std::is_same_v<From, double>)
        return To::nearest(float8_stand_in(element));
    else if constexpr (is_float8<To>)
        return To::nearest((float)value_of(element));
    else if constexpr (std::is_integral_v<To> && !std::is_integral_v<From>)
        return saturate<To>(value_of(element));
    else
        return (To)value_of(element);
}

/* The type that T is computed in. Integers are unsigned there, so that they wrap around. */
template <typename T> struct computed {
    using type = float;
};
template <> struct computed<double> {
    using type = double;
};
template <> struct computed<int64_t> {
    using type = uint64_t;
};
template <> struct computed<int32_t> {
    using type = uint32_t;
};
template <typename T> using computed_t = typename computed<T>::type;

/* Calls `visit` with a value of the type that stores an arithmetic dtype. */
template <typename Visit> static bool with_type(enum dtype dtype, Visit visit)
{
    switch (dtype) {
    case DTYPE_F64:
        return visit(double{});
    case DTYPE_F32:
        return visit(float{});
    case DTYPE_BF16:
        return visit(bf16{});
    case DTYPE_F16:
        return visit(f16{});
    case DTYPE_I64:
        return visit(int64_t{});
    default:
        return visit(int32_t{});
    }
}

/* Calls `visit` with a value of a type that is as large as the dtype, for moving its bits. */
template <typename Visit> static bool with_size(enum dtype dtype, Visit visit)
{
    switch (dtype_size(dtype)) {
    case 1:
        return visit(uint8_t{});
    case 2:
        return visit(f16{});
    case 4:
        return visit(int32_t{});
    default:
        return visit(int64_t{});
    }
}

/* Does what with_type() does, but inside a kernel, and for bool too. */
template <typename Visit> static __device__ void on_type(int dtype, Visit visit)
{
    switch (dtype) {
    case DTYPE_F64:
        return visit(double{});
    case DTYPE_F32:
        return visit(float{});
    case DTYPE_BF16:
        return visit(bf16{});
    case DTYPE_F16:
        return visit(f16{});
    case DTYPE_I64:
        return visit(int64_t{});
    case DTYPE_I32:
        return visit(int32_t{});
    default:
        return visit(boolean{});
    }
}

template <int... DTYPES> static __device__ bool is_among(int dtype)
{
    return ((1U << DTYPES) | ...) >> dtype & 1;
}

/* Whether a real type is one that is only stored and cast, and so is unknown to on_type(). */
static inline __device__ bool is_storage_type(int dtype)
{
    return dtype > DTYPE_I32 && dtype != DTYPE_BOOL;
}

template <typename Visit> static __device__ void on_storage_type(int dtype, Visit visit)
{
    switch (dtype) {
    case DTYPE_I16:
        return visit(int16_t{});
    case DTYPE_I8:
        return visit(int8_t{});
    case DTYPE_U64:
        return visit(uint64_t{});
    case DTYPE_U32:
        return visit(uint32_t{});
    case DTYPE_U16:
        return visit(uint16_t{});
    case DTYPE_U8:
        return visit(uint8_t{});
    case DTYPE_F8_E4M3:
        return visit(float8<f8_e4m3_to_f32, f8_e4m3_from_f32>{});
    case DTYPE_F8_E5M2:
        return visit(float8<f8_e5m2_to_f32, f8_e5m2_from_f32>{});
    case DTYPE_F8_E8M0:
        return visit(float8<f8_e8m0_to_f32, f8_e8m0_from_f32>{});
    case DTYPE_F8_E4M3FNUZ:
        return visit(float8<f8_e4m3fnuz_to_f32, f8_e4m3fnuz_from_f32>{});
    default:
        return visit(float8<f8_e5m2fnuz_to_f32, f8_e5m2fnuz_from_f32>{});
    }
}

#endif
