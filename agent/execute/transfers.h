/* The decoding of the steps that communicate, for the table in steps.c. */
#ifndef AGENT_EXECUTE_TRANSFERS_H
#define AGENT_EXECUTE_TRANSFERS_H

#include "agent/execute/decoder.h"

bool transfers_decode(struct decoder *decoder, const Wire__Step *wire, struct step *step,
                      struct error *error);
bool transfers_bind(struct decoder *decoder, const Wire__Step *wire, struct step *step,
                    struct error *error);

#endif
