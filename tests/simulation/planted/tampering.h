/* Where a planted bug gets at the daemon: its messages in and out, its records, and its state
 * between events. The product has no code for this. With no bug planted these calls do nothing. */
#ifndef TESTS_SIMULATION_PLANTED_TAMPERING_H
#define TESTS_SIMULATION_PLANTED_TAMPERING_H

#include "daemon/cluster/cluster.h"
#include "tests/simulation/model/network.h"

/* A message or a record on its way, which a hook may change or drop. */
struct passage {
    struct link *link; /* It is NULL for a record, and for a reply to the ledger. */
    union {
        Wire__ToDaemon *to_daemon;
        Wire__ToAgent *to_agent;
        Wire__Reply *reply;
        struct record *record;
    };
    bool is_dropped;
};

/* A bug, as some of these hooks. for_planning.c has the functions that can be broken. */
struct planted_bug {
    const char *rule; /* This rule must catch the bug. */
    const char *description;
    const char *faults; /* The faults that bring the bug out, named as in moves.c, or NULL. */
    void (*to_daemon)(struct passage *passage);
    void (*to_agent)(struct passage *passage);
    void (*to_client)(struct passage *passage);
    void (*to_ledger)(struct passage *passage);
    void (*to_disk)(struct passage *passage);
    void (*after_event)(void);
    const char *broken_function; /* This function of the core no longer does its work. */
};

/* The bug stays for the rest of the process. */
void tampering_plant(const struct planted_bug *bug);

/* Each of these returns that part of a message, or NULL if the message is of another kind. */
Wire__Start *start_in(const Wire__ToDaemon *message);
Wire__Program *program_in(const Wire__ToDaemon *message);
Wire__Done *done_in(const Wire__ToDaemon *message);
Wire__Register *registration_in(const Wire__ToDaemon *message);
Wire__Run *plan_run_in(const Wire__ToAgent *message);
Wire__Job *job_in(const Wire__Reply *reply);
Wire__Failure *failure_of(enum error_code code, const char *message);

/* Returns the bytes that the daemon is to get instead. It ignores those of a dropped message. */
ProtobufCBinaryData tamper_with_arrival(struct link *link, ProtobufCBinaryData packed);
/* These two return false if the message or the record is dropped. */
bool tamper_with_departure(struct link *link, void *message);
bool tamper_with_record(struct record *record);
void tamper_with_state(void);
bool tampering_breaks(const char *function);

#endif
