/* The primitive gemm of agent/backend.h. */
#ifndef AGENT_CPU_GEMM_GEMM_H
#define AGENT_CPU_GEMM_GEMM_H

#include "agent/backend.h"

/* Makes an empty workspace for each of `count` threads. The caller trims them and then frees them
 * with free(). Returns NULL if there is no memory. */
struct workspace *workspaces_create(int count);
/* Frees what the workspaces have cached. They can still be used afterwards. */
void workspaces_trim(struct workspace *workspaces, int count);

bool gemm_run(struct device *device, const struct gemm *gemm, struct error *error);

#endif
