/* The communicators that this rank is a member of, by id. Only the executor's thread uses them. */
#ifndef AGENT_EXECUTE_COMMUNICATORS_H
#define AGENT_EXECUTE_COMMUNICATORS_H

#include "agent/base/agent.h"

struct membership {
    uint64_t id;
    struct communicator *communicator;
    int member, size;
    bool connected;
    struct membership *next;
};

/* The daemon bounds their number, so a list is enough. */
struct communicators {
    const struct agent *agent;
    struct membership *list;
};

bool communicators_open(struct communicators *communicators, const Wire__Open *open,
                        struct card *card, struct error *error);
bool communicators_connect(struct communicators *communicators, const Wire__Connect *connect,
                           struct error *error);
/* Gives NULL if no communicator has that id. */
struct membership *communicators_find(const struct communicators *communicators, uint64_t id);
/* Closes those in `ids`, or all if it is NULL, in one call of the back end. */
void communicators_close(struct communicators *communicators, const Wire__Ids *ids);

#endif
