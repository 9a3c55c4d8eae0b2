#include "agent/cuda/gemm/cublaslt.h"

#include <stdlib.h>
#include <uthash.h>
#include <utlist.h>

#include "proto/base/arena.h"
#include "proto/base/log.h"

enum {
    MAX_RECIPES = 1024,
    WORKSPACE_BYTES = 32 << 20, /* Hopper's fastest algorithms want this much */
};

struct recipe {
    struct product_form form;
    cublasLtMatmulDesc_t operation;
    cublasLtMatrixLayout_t a, b, d;
    cublasLtMatmulAlgo_t algorithm;
    bool supported;
    bool has_run[2]; /* indexed by whether the run accumulates */
    struct recipe *prev, *next;
    UT_hash_handle hh;
};

struct recipes {
    cublasLtHandle_t handle;
    cublasLtMatmulPreference_t preference;
    void *workspace; /* one is enough, as products run one after another */
    struct recipe *by_form;
    struct recipe *by_use; /* the least recently used comes first */
    uint64_t dropped;
    bool warned;
};

static const cudaDataType_t cuda_types[] = {
    [DTYPE_F64] = CUDA_R_64F,
    [DTYPE_F32] = CUDA_R_32F,
    [DTYPE_BF16] = CUDA_R_16BF,
    [DTYPE_F16] = CUDA_R_16F,
};

/* cuBLASLt checks each attribute's size, so its type is spelt out where it is set. */
#define SET(error, setter, object, attribute, type, value)                                         \
    CALL_CUBLAS(error, setter, object, attribute, &(type){(type)(value)}, sizeof(type))
#define SET_OPERATION(error, ...) SET(error, cublasLtMatmulDescSetAttribute, __VA_ARGS__)
#define SET_LAYOUT(error, ...) SET(error, cublasLtMatrixLayoutSetAttribute, __VA_ARGS__)
#define SET_PREFERENCE(error, ...) SET(error, cublasLtMatmulPreferenceSetAttribute, __VA_ARGS__)

bool recipes_open(struct recipes **result, struct error *error)
{
    struct recipes *recipes = *result = heap_allocate(1, sizeof *recipes);
    /* The other reduction schemes would round split-K's partial sums to the output's type. */
    return CALL_CUBLAS(error, cublasLtCreate, &recipes->handle) &&
           CALL_CUDA(error, cudaMalloc, &recipes->workspace, WORKSPACE_BYTES) &&
           CALL_CUBLAS(error, cublasLtMatmulPreferenceCreate, &recipes->preference) &&
           SET_PREFERENCE(error, recipes->preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                          uint64_t, WORKSPACE_BYTES) &&
           SET_PREFERENCE(error, recipes->preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                          uint32_t, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
}

static void recipe_destroy(struct recipe *recipe)
{
    cublasLtMatrixLayout_t layouts[] = {recipe->a, recipe->b, recipe->d};
    for (size_t i = 0; i < COUNT_OF(layouts) && layouts[i]; i++)
        cublasLtMatrixLayoutDestroy(layouts[i]);
    if (recipe->operation)
        cublasLtMatmulDescDestroy(recipe->operation);
    free(recipe);
}

void recipes_close(struct recipes *recipes)
{
    if (!recipes)
        return;
    HASH_CLEAR(hh, recipes->by_form);
    for (struct recipe *recipe = recipes->by_use, *next; recipe; recipe = next) {
        next = recipe->next;
        recipe_destroy(recipe);
    }
    if (recipes->preference)
        cublasLtMatmulPreferenceDestroy(recipes->preference);
    if (recipes->workspace)
        cudaFree(recipes->workspace);
    if (recipes->handle)
        cublasLtDestroy(recipes->handle);
    free(recipes);
}

static bool describe_matrix(cublasLtMatrixLayout_t *layout, const struct product_form *form,
                            const struct matrix_form *matrix, struct error *error)
{
    int64_t dtype = matrix == &form->d ? form->target_dtype : form->dtype;
    return CALL_CUBLAS(error, cublasLtMatrixLayoutCreate, layout, cuda_types[dtype],
                       (uint64_t)matrix->rows, (uint64_t)matrix->columns, matrix->leading) &&
           SET_LAYOUT(error, *layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, int32_t, form->batch) &&
           SET_LAYOUT(error, *layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, int64_t,
                      matrix->batch_stride);
}

static bool set_bias(const struct recipe *recipe, const void *bias, struct error *error)
{
    return !recipe->form.bias_alignment ||
           CALL_CUBLAS(error, cublasLtMatmulDescSetAttribute, recipe->operation,
                       CUBLASLT_MATMUL_DESC_BIAS_POINTER, &bias, sizeof bias);
}

static bool describe(struct recipe *recipe, struct error *error)
{
    const struct product_form *form = &recipe->form;
    bool wide = form->dtype == DTYPE_F64;
    return CALL_CUBLAS(error, cublasLtMatmulDescCreate, &recipe->operation,
                       wide ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F,
                       wide ? CUDA_R_64F : CUDA_R_32F) &&
           SET_OPERATION(error, recipe->operation, CUBLASLT_MATMUL_DESC_TRANSA, int32_t,
                         form->a.transposed ? CUBLAS_OP_T : CUBLAS_OP_N) &&
           SET_OPERATION(error, recipe->operation, CUBLASLT_MATMUL_DESC_TRANSB, int32_t,
                         form->b.transposed ? CUBLAS_OP_T : CUBLAS_OP_N) &&
           SET_OPERATION(error, recipe->operation, CUBLASLT_MATMUL_DESC_EPILOGUE, uint32_t,
                         form->bias_alignment ? CUBLASLT_EPILOGUE_BIAS
                                              : CUBLASLT_EPILOGUE_DEFAULT) &&
           describe_matrix(&recipe->a, form, &form->a, error) &&
           describe_matrix(&recipe->b, form, &form->b, error) &&
           describe_matrix(&recipe->d, form, &form->d, error);
}

static bool choose_algorithm(const struct recipes *recipes, struct recipe *recipe,
                             struct error *error)
{
    const struct {
        cublasLtMatmulPreferenceAttributes_t attribute;
        int64_t bytes;
    } alignments[] = {
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, recipe->form.a.alignment},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, recipe->form.b.alignment},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, recipe->form.d.alignment},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, recipe->form.d.alignment},
    };
    for (size_t i = 0; i < COUNT_OF(alignments); i++)
        if (!SET_PREFERENCE(error, recipes->preference, alignments[i].attribute, uint32_t,
                            alignments[i].bytes))
            return false;
    cublasLtMatmulHeuristicResult_t best = {0};
    int found = 0;
    cublasStatus_t status =
        cublasLtMatmulAlgoGetHeuristic(recipes->handle, recipe->operation, recipe->a, recipe->b,
                                       recipe->d, recipe->d, recipes->preference, 1, &best, &found);
    recipe->algorithm = best.algo;
    recipe->supported =
        status == CUBLAS_STATUS_SUCCESS && found > 0 && best.state == CUBLAS_STATUS_SUCCESS;
    return status == CUBLAS_STATUS_NOT_SUPPORTED ||
           check_cublas(status, "cublasLtMatmulAlgoGetHeuristic", error);
}

static struct recipe *recipe_add(struct recipes *recipes, const struct product_form *form,
                                 const void *bias, struct error *error)
{
    struct recipe *recipe = heap_allocate(1, sizeof *recipe);
    recipe->form = *form;
    /* The heuristic learns the bias's alignment from the pointer. */
    if (!describe(recipe, error) || !set_bias(recipe, bias, error) ||
        !choose_algorithm(recipes, recipe, error)) {
        recipe_destroy(recipe);
        return NULL;
    }
    if (!recipe->supported && !form->bias_alignment && !recipes->warned) {
        log_event(LOG_WARNING,
                  "cuBLASLt has no algorithm for some %s products on this GPU, so a "
                  "much slower kernel computes them",
                  dtype_name((enum dtype)form->dtype));
        recipes->warned = true;
    }
    if (HASH_COUNT(recipes->by_form) == MAX_RECIPES) {
        struct recipe *stalest = recipes->by_use;
        HASH_DELETE(hh, recipes->by_form, stalest);
        DL_DELETE(recipes->by_use, stalest);
        recipe_destroy(stalest);
        recipes->dropped++;
    }
    HASH_ADD(hh, recipes->by_form, form, sizeof *form, recipe);
    return recipe;
}

uint64_t recipes_generation(const struct recipes *recipes)
{
    return recipes->dropped + 1;
}

bool recipe_find(struct recipes *recipes, struct stream *stream, const struct product_form *form,
                 const void *bias, struct recipe **result, struct error *error)
{
    struct recipe *recipe;
    HASH_FIND(hh, recipes->by_form, form, sizeof *form, recipe);
    if (recipe) {
        DL_DELETE(recipes->by_use, recipe);
    } else {
        /* The heuristic may load kernels: see launch.h. */
        if (!stream_finish(stream, error))
            return false;
        recipe = recipe_add(recipes, form, bias, error);
        if (!recipe)
            return false;
    }
    DL_APPEND(recipes->by_use, recipe);
    *result = recipe->supported ? recipe : NULL;
    return true;
}

bool recipe_run(const struct recipes *recipes, struct stream *stream, struct recipe *recipe,
                const struct product_data *data, struct error *error)
{
    /* A first run may load a kernel, and an algorithm can have another one for a beta of 0. */
    if (!recipe->has_run[data->accumulate] && !stream_finish(stream, error))
        return false;
    recipe->has_run[data->accumulate] = true;
    const double wide_scales[] = {1, data->accumulate};
    const float scales[] = {1, data->accumulate};
    bool wide = recipe->form.dtype == DTYPE_F64;
    const void *alpha = wide ? (const void *)&wide_scales[0] : &scales[0];
    const void *beta = wide ? (const void *)&wide_scales[1] : &scales[1];
    return set_bias(recipe, data->bias, error) &&
           CALL_CUBLAS(error, cublasLtMatmul, recipes->handle, recipe->operation, alpha, data->a,
                       recipe->a, data->b, recipe->b, beta, data->d, recipe->d, data->d, recipe->d,
                       &recipe->algorithm, recipes->workspace, WORKSPACE_BYTES, stream->handle);
}
