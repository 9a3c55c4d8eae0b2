/* What `tshardctl dev` will start: which devices, with which share of the host, and the command
 * line and environment of each program. */
#ifndef CLIENT_CTL_DEV_SETUP_H
#define CLIENT_CTL_DEV_SETUP_H

#include "client/ctl/common/command.h"
#include "client/ctl/dev/janitor.h"

/* Its memory is the context's. Server 0 is the daemon, and server 1 + i the agent of rank i. */
struct setup {
    struct roster roster;
    const char *endpoint;
    size_t agent_count; /* the spares included, which are the last */
    size_t spare_count;
    size_t gpu_count;         /* 0 on the CPU */
    const char *why_not_gpus; /* NULL unless "auto" chose the CPU on a host with a GPU */
};

bool setup_make(struct context *context, struct setup *setup);

#endif
