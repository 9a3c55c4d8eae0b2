/* The decoding of formulas, for the table in steps.c. */
#ifndef AGENT_EXECUTE_FORMULAS_H
#define AGENT_EXECUTE_FORMULAS_H

#include "agent/execute/decoder.h"

bool formula_decode(struct decoder *decoder, const Wire__Step *wire, struct step *step,
                    struct error *error);
bool formula_bind(struct decoder *decoder, const Wire__Step *wire, struct step *step,
                  struct error *error);

#endif
