/* The program of `submit` and `explain`: its text and its bindings, from the command line. */
#ifndef CLIENT_CTL_COMMON_PREPARE_H
#define CLIENT_CTL_COMMON_PREPARE_H

#include "client/ctl/common/command.h"

extern const struct argp_option program_options[];

/* Connects, prepares and binds. The program is freed with the context's client. NULL on failure. */
tshard_program *program_open(struct context *context);

#endif
