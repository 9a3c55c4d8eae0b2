/* tshardctl bench sweeps over sizes, with the flags and the columns of nccl-tests. */
#ifndef CLIENT_CTL_BENCH_BENCH_H
#define CLIENT_CTL_BENCH_BENCH_H

#include "client/ctl/common/command.h"

extern const struct command bench_command;

#endif
