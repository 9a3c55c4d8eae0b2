/* Reads the program of `submit` and `explain`, and its bindings, from the command line. */
#ifndef CLIENT_CTL_COMMON_PREPARE_H
#define CLIENT_CTL_COMMON_PREPARE_H

#include "client/ctl/common/command.h"

/* `submit` takes all of these but the first. */
extern const struct argp_option explain_options[];

/* Connects, prepares and binds, or returns NULL. The program is freed with the context's client. */
tshard_program *program_open(struct context *context);

#endif
