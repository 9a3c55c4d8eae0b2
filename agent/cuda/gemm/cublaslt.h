/* This module makes every call to cuBLASLt. A recipe is its descriptors and chosen algorithm for
 * one form of product. Recipes are kept, because choosing takes longer than a small product
 * does. */
#ifndef AGENT_CUDA_GEMM_CUBLASLT_H
#define AGENT_CUDA_GEMM_CUBLASLT_H

#include "agent/cuda/device/stream.h"

/* A batch of column-major matrices. */
struct matrix_form {
    int64_t rows, columns, leading, batch_stride;
    int64_t transposed;
    int64_t alignment; /* the alignment in bytes of every matrix in the batch */
};

/* The form of a product d = op(a) x op(b). It is hashed as bytes, so it must have no padding. */
struct product_form {
    int64_t dtype, target_dtype; /* the type of a and b, and that of d and the bias */
    int64_t batch;
    int64_t bias_alignment; /* 0 if there is no bias */
    struct matrix_form a, b, d;
};

struct product_data {
    const void *a, *b, *bias;
    void *d;
    bool accumulate; /* adds to d rather than overwriting it */
};

struct recipes;
struct recipe;

/* The caller closes the recipes even if opening them fails. recipes_close() accepts NULL. */
bool recipes_open(struct recipes **result, struct error *error);
void recipes_close(struct recipes *recipes);

/* Returns a number, never 0, that changes whenever a recipe is dropped to make room for another. */
uint64_t recipes_generation(const struct recipes *recipes);
/* Finds or makes the recipe for a form. `*result` is NULL if cuBLASLt has no algorithm for it, and
 * is otherwise valid until the generation changes. */
bool recipe_find(struct recipes *recipes, struct stream *stream, const struct product_form *form,
                 const void *bias, struct recipe **result, struct error *error);
bool recipe_run(const struct recipes *recipes, struct stream *stream, struct recipe *recipe,
                const struct product_data *data, struct error *error);

#endif
