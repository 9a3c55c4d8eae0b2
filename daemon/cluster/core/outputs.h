/* What the core is given when it is created: who it is, and the calls through which it acts. None
 * of those calls may call back into the core. */
#ifndef DAEMON_CLUSTER_CORE_OUTPUTS_H
#define DAEMON_CLUSTER_CORE_OUTPUTS_H

#include "daemon/cluster/journal/journal.h"

enum {
    MAX_PLANNINGS = 3
};

struct planning;

struct cluster_options {
    uint64_t cluster;   /* not 0, and the same for as long as the records are */
    uint64_t epoch;     /* random, so that it differs even between copies of the records */
    uint64_t first_job; /* above every id of an earlier start */
    uint64_t seed;      /* random at each start: for draws, and the names of staging folders */
    int64_t heartbeat_timeout_ms;
    void *context;
    /* Sends to a peer: a connection, under a number that is not 0 and is never reused. False if the
     * peer is gone or has stopped reading, and the core then forgets it. */
    bool (*send)(void *context, uint64_t peer, const ProtobufCMessage *message);
    /* Starts to apply the records in order, all or none, and to sync them; cluster_written() says
     * how it went. They stay valid until then, and no other write starts. */
    void (*write)(void *context, const struct record *records, size_t count);
    /* Has cluster_plan() called on any thread, and then cluster_planned(). Up to MAX_PLANNINGS may
     * be under way, and they may end in any order. If this is NULL, all is planned at once. */
    void (*plan)(void *context, struct planning *planning);
    size_t patience; /* the effort, as in struct patience, up to which a job is planned at once */
    /* Is called after each job is planned, to show that the daemon is alive, since one event can
     * plan thousands. It may be NULL. */
    void (*show_life)(void);
};

#endif
