/* The primitive gemm of agent/backend.h. */
#ifndef AGENT_CPU_GEMM_GEMM_H
#define AGENT_CPU_GEMM_GEMM_H

#include "agent/backend.h"

/* Makes an empty workspace for each of `count` threads. The caller trims them and then frees them
 * with free(). Returns NULL if there is no memory. */
struct workspace *workspaces_create(int count);
/* Frees what the workspaces have cached. They can still be used afterwards. */
void workspaces_trim(struct workspace *workspaces, int count);

/* Chooses the kernel and the tiles. The result lives in the arena, and refers to `gemm`. */
struct prepared_gemm *gemm_prepare(const struct device *device, const struct gemm *gemm,
                                   struct arena *arena);
bool gemm_run(struct device *device, const struct prepared_gemm *prepared, struct error *error);

#endif
