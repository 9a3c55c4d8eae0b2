/* Where a planted bug gets at the daemon: its messages in and out, its records, and its state
 * between events. The product has no code for this. With no bug planted these calls do nothing. */
#ifndef TESTS_SIMULATION_PLANTED_TAMPERING_H
#define TESTS_SIMULATION_PLANTED_TAMPERING_H

#include "daemon/cluster/cluster.h"
#include "tests/simulation/model/network.h"

/* A bug, as any of five hooks. A hook may change what it is given, and returns false to drop it. */
struct planted_bug {
    const char *rule; /* This rule must catch the bug. */
    const char *description;
    bool (*to_daemon)(struct link *link, Wire__ToDaemon *message);
    bool (*to_agent)(struct link *link, Wire__ToAgent *message);
    bool (*to_client)(struct link *link, Wire__Reply *reply); /* The ledger's link is NULL. */
    bool (*to_disk)(struct record *record);
    void (*after_event)(void);
};

/* The bug stays for the rest of the process. */
void tampering_plant(const struct planted_bug *bug);

/* Returns the bytes that the daemon is to get instead. It ignores those of a dropped message. */
ProtobufCBinaryData tamper_with_arrival(struct link *link, ProtobufCBinaryData packed);
/* These two return false if the message or the record is dropped. */
bool tamper_with_departure(struct link *link, void *message);
bool tamper_with_record(struct record *record);
void tamper_with_state(void);

#endif
