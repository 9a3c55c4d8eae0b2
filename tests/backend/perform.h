/* Runs single steps in tests that have the globals `backend`, `device` and `failure`. */
#ifndef TESTS_BACKEND_PERFORM_H
#define TESTS_BACKEND_PERFORM_H

#include "agent/backend.h"

/* Prepares and executes one step, as in PERFORM(FILL, .fill = &fill). */
#define PERFORM(kind, ...)                                                                         \
    backend_perform(backend, device, (struct step){STEP_##kind, __VA_ARGS__}, &failure)

#endif
