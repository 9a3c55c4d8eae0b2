/* Turns the steps that a back end executes from messages into the structs of agent/backend.h. */
#ifndef AGENT_EXECUTE_STEPS_H
#define AGENT_EXECUTE_STEPS_H

#include "agent/execute/decoder.h"

/* Checks the step, and fills in the zeroed `step` for the run at hand. */
bool step_decode(struct decoder *decoder, const Wire__Step *wire, struct step *step,
                 struct error *error);
/* Gives a decoded step that varies the parameters, seed or communicators of a later run. */
bool step_bind(struct decoder *decoder, const Wire__Step *wire, struct step *step,
               struct error *error);

#endif
