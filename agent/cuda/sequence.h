/* The entries prepare and execute of agent/backend.h. Formulas and products are prepared, and the
 * other primitives have too little to settle for that to pay. */
#ifndef AGENT_CUDA_SEQUENCE_H
#define AGENT_CUDA_SEQUENCE_H

#include "agent/backend.h"

struct sequence *sequence_prepare(struct device *device, const struct step *steps, size_t count,
                                  struct arena *arena);
bool sequence_execute(struct device *device, struct sequence *sequence, size_t first,
                      struct progress *progress, struct error *error);

#endif
