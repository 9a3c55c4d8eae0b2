/* tshardctl doctor asks the daemon, then each rank, and then each group what is wrong. */
#ifndef CLIENT_CTL_DOCTOR_DOCTOR_H
#define CLIENT_CTL_DOCTOR_DOCTOR_H

#include "client/ctl/common/command.h"

extern const struct command doctor_command;

#endif
