/* The independent answer: a catalog that takes each job whole, at the moment that the job ends.
 * What a job stores and returns must follow from what this catalog then holds. */
#ifndef TESTS_SIMULATION_CHECKS_LEDGER_H
#define TESTS_SIMULATION_CHECKS_LEDGER_H

#include "tests/simulation/model/network.h"

/* The ledger has a connection of its own, which never fails, and waits there for every job. */
#define LEDGER_PEER UINT64_MAX

struct ledger {
    const struct contents *stored[NAMES];
    /* For each name, which session last stored it while it had no value, and when. */
    struct {
        const struct session *session;
        uint64_t next_job;
    } births[NAMES];
};

/* Waits for the job that the daemon has made of a request from this session. */
void ledger_follow(struct ticket *ticket, struct session *session, uint64_t job);
/* Takes the daemon's word that a job has ended. */
void ledger_hear(const Wire__Reply *reply);
/* Returns whether a name that the job reads has no tensor, or its glob matches none. */
bool ledger_lacks_a_tensor(const struct ticket *ticket);
/* Requires that what a client is told of its job's end is what happened. */
void ledger_check_answer(const struct ticket *ticket, const Wire__Reply *reply);

#endif
