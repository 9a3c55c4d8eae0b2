/* tshardctl dev starts a private cluster, and keeps it until a command ends or a signal comes. */
#ifndef CLIENT_CTL_DEV_DEV_H
#define CLIENT_CTL_DEV_DEV_H

#include "client/ctl/common/command.h"

extern const struct command dev_command;

#endif
