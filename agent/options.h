/* The agent's command line. The strings last as long as the process. */
#ifndef AGENT_OPTIONS_H
#define AGENT_OPTIONS_H

#include "agent/checkpoint/paths.h"
#include "proto/wire.h"

struct options {
    const char *daemon, *name, *node;
    const char *device;  /* cpu, cuda:0 */
    const char *backend; /* cpu, cuda */
    int device_index, threads;
    int64_t memory; /* 0 leaves it to the back end */
    struct data_dirs data_dirs;
    const char *listen, *advertise, *interface; /* each may be NULL */
    struct wire_access access;
    bool spare;
    bool count_devices; /* only `backend` is then set for certain */
};

/* Exits on a mistake, and after --help or --version. Opens the log. */
void options_parse(struct options *options, int argc, char **argv);

#endif
