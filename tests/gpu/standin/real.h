/* Elements of the four floating types, as doubles. */
#ifndef TESTS_GPU_STANDIN_REAL_H
#define TESTS_GPU_STANDIN_REAL_H

#include <library_types.h>

#include "proto/tensor/half.h"

/* Returns the size of an element, or 0 if the type is not one of the four. */
static inline size_t real_size(cudaDataType type)
{
    if (type == CUDA_R_16F || type == CUDA_R_16BF)
        return 2;
    return type == CUDA_R_64F ? 8 : type == CUDA_R_32F ? 4 : 0;
}

static inline double real_load(cudaDataType type, const void *array, size_t index)
{
    if (type == CUDA_R_64F)
        return ((const double *)array)[index];
    if (type == CUDA_R_32F)
        return ((const float *)array)[index];
    uint16_t half = ((const uint16_t *)array)[index];
    return type == CUDA_R_16F ? f16_to_f32(half) : bf16_to_f32(half);
}

static inline void real_store(cudaDataType type, void *array, size_t index, double value)
{
    if (type == CUDA_R_64F)
        ((double *)array)[index] = value;
    else if (type == CUDA_R_32F)
        ((float *)array)[index] = (float)value;
    else if (type == CUDA_R_16F)
        ((uint16_t *)array)[index] = f16_from_f32((float)value);
    else
        ((uint16_t *)array)[index] = bf16_from_f32((float)value);
}

static inline double real_round(cudaDataType type, double value)
{
    union {
        double f64;
        float f32;
        uint16_t half;
    } element;
    real_store(type, &element, 0, value);
    return real_load(type, &element, 0);
}

#endif
