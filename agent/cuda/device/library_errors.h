/* Turns what CUDA, cuBLASLt and NCCL report into an error that names the call, quotes the library
 * and gives the likely remedy. Each check returns true if the call succeeded. */
#ifndef AGENT_CUDA_DEVICE_LIBRARY_ERRORS_H
#define AGENT_CUDA_DEVICE_LIBRARY_ERRORS_H

#include <cublasLt.h>
#include <cuda_runtime_api.h>
#include <nccl.h>

#include "proto/base/error.h"

bool check_cuda(cudaError_t result, const char *call, struct error *error);
bool check_cublas(cublasStatus_t status, const char *call, struct error *error);
/* ncclInProgress counts as success. */
bool check_nccl(ncclResult_t result, const char *call, struct error *error);

/* These macros make the call and check it, as in CALL_CUDA(error, cudaSetDevice, 0). */
#define CALL_CUDA(error, function, ...) check_cuda(function(__VA_ARGS__), #function, error)
#define CALL_CUBLAS(error, function, ...) check_cublas(function(__VA_ARGS__), #function, error)
#define CALL_NCCL(error, function, ...) check_nccl(function(__VA_ARGS__), #function, error)

/* Sets the error for a failed NCCL call, from its result and the last warning that NCCL logged. */
void explain_nccl(ncclResult_t result, const char *call, const char *warning, struct error *error);

#endif
