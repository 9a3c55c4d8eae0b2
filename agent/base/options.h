/* The agent's command line. The strings last as long as the process. */
#ifndef AGENT_BASE_OPTIONS_H
#define AGENT_BASE_OPTIONS_H

#include "proto/wire/wire.h"

/* The folders under which checkpoints may be read and written. */
struct data_dirs {
    const char **paths; /* with their links followed */
    size_t count;
};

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
    bool count_devices; /* if it is set, only `backend` is sure to be set too */
};

/* Exits on a mistake, and after --help or --version. Opens the log. */
void options_parse(struct options *options, int argc, char **argv);
/* Completes a copy of the parsed options with what depends on the host's mounts and network: the
 * real paths of the data folders, and the default interface. It fails as proto/process/startup.h
 * says. */
bool options_resolve(struct arena *arena, struct options *options, struct error *error);

#endif
