/* The primitive gemm of agent/backend.h. */
#ifndef AGENT_CUDA_GEMM_GEMM_H
#define AGENT_CUDA_GEMM_GEMM_H

#include "agent/backend.h"

bool gemm_run(struct device *device, const struct gemm *gemm, struct error *error);

#endif
