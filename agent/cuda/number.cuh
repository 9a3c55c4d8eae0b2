/* The arithmetic types as kernels see them: how each is stored, computed in and converted. */
#ifndef AGENT_CUDA_NUMBER_CUH
#define AGENT_CUDA_NUMBER_CUH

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

/* The value of a stored element, in a type that C++ can compare. */
template <typename T> static __device__ auto value_of(T element)
{
    if constexpr (std::is_same_v<T, bf16>)
        return bf16_to_f32(element.bits);
    else if constexpr (std::is_same_v<T, f16>)
        return f16_to_f32(element.bits);
    else if constexpr (std::is_same_v<T, boolean>)
        return (int32_t)(element.bits != 0);
    else
        return element;
}

/* As agent/element.h says. An element of the same type keeps its bits. */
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
    else if constexpr (std::is_same_v<To, int64_t> && !std::is_integral_v<From>)
        return element_to_i64(value_of(element));
    else if constexpr (std::is_same_v<To, int32_t> && !std::is_integral_v<From>)
        return element_to_i32(value_of(element));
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

/* As with_type(), in a kernel, and for bool too. */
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

#endif
