/* Why a job may fail. Each failure is judged at the moment that the daemon decides it, and needs a
 * cause that suits its error, that bears on this very job, and that has not expired:
 *
 *   UNAVAILABLE  The rank that it names is absent (absences.h) and the job needs that rank, or a
 *                tensor that the job reads has a wound (wounds.h).
 *   PEER         A rank that the job needs is absent.
 *   LOST         A tensor that the job reads has a wound that can cost it.
 *   SYSTEM       The error is a mishap of the job's latest run, or of a communicator that the
 * daemon is hearing of now. Or the job stores, and the disk is failing a write now. CANCELLED The
 * job's client has cancelled it, or the job's connection is cut. TIMEOUT      The job's own
 * time-out has passed. MEMORY       What the job needs does not fit beside what the agent that it
 * names really holds. UNREACHABLE  The daemon is stopping now.
 *
 * A job that no fault has touched therefore succeeds, unless its request is wrong. */
#ifndef TESTS_SIMULATION_CHECKS_EXCUSES_H
#define TESTS_SIMULATION_CHECKS_EXCUSES_H

#include "tests/simulation/model/agent.h"

/* A failure that a model agent has reported. Its message has its number, which a job's error then
 * repeats. */
struct mishap {
    enum cause cause;
    enum error_code code;
    const struct agent *agent;
    uint64_t run;  /* It is 0 if the agent failed to open a communicator. */
    bool is_spent; /* It has excused its one job. */
};

/* Returns the failure for the agent to report. With CAUSE_NONE that excuses nothing. */
Wire__Failure *mishap_report(struct mishap mishap);

/* Runs before the daemon gets the request's work. */
void excuses_note_request(struct ticket *ticket, const struct session *session);
void excuses_note_run(const struct agent *agent, const Wire__Run *run);
/* An agent has looked for a file in this run and found it, so others' failures to do not count. */
void excuses_note_found_file(uint64_t run);
/* Returns whether the message says that a job needs more memory than that agent really has free. */
bool excuses_believe_lack_of_memory(const char *message);
/* Judges the end of the request's job. `failure` is NULL if the job has succeeded. */
void excuses_judge_job(struct ticket *ticket, const Wire__Failure *failure);
/* Judges a request that the daemon refuses without making a job of it. */
void excuses_judge_refusal(struct ticket *ticket, const Wire__Failure *failure);
/* Judges a reply if it tells a client, which has lost its connection, that its request never ran.
 */
void excuses_judge_inquiry(struct ticket *ticket, const Wire__Job *job);
/* Judges the failed job that a client is told of, which may be one that the ledger never saw end.
 */
void excuses_judge_answer(struct ticket *ticket, const Wire__Reply *reply);

#endif
