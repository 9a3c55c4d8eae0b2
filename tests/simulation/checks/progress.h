/* What a cluster must be able to do once its faults have ended. Call these after world_heal(). */
#ifndef TESTS_SIMULATION_CHECKS_PROGRESS_H
#define TESTS_SIMULATION_CHECKS_PROGRESS_H

/* Requires that every tensor that can come back has, and that a client can fetch it. */
void progress_of_tensors(void);
/* Deletes every tensor and undrains every node. Then requires that each group loads, computes and
 * saves at once. */
void progress_of_groups(void);

#endif
