/* The commands that are small enough to share a folder, for the table in main.c. */
#ifndef CLIENT_CTL_COMMANDS_COMMANDS_H
#define CLIENT_CTL_COMMANDS_COMMANDS_H

#include "client/ctl/common/command.h"

extern const struct command status_command, submit_command, explain_command, put_command,
    get_command, load_command, save_command, tensor_family, group_family, job_family, node_family,
    keygen_command;

#endif
