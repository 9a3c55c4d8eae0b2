/* A job as its client sees it: one request, and the replies that carry its id. Nothing here waits;
 * wait.h has the calls that do. */
#ifndef CLIENT_LIBRARY_JOB_H
#define CLIENT_LIBRARY_JOB_H

#include "client/library/connection.h"

/* One client's jobs. Each is in one of the three lists, which own it. */
struct jobs {
    tshard_client *client;
    struct connection *connection;
    tshard_job *running;
    tshard_job *unreported, *reported; /* those that have ended, by whether a wait has said so */
};

struct tshard_job {
    struct jobs *jobs;
    tshard_job **list; /* the list that it is in */
    tshard_job *prev, *next;
    uint64_t request;
    uint64_t id;
    bool owned;       /* it is neither detached nor opened, so it ends with its handle */
    bool abandoned;   /* its handle was freed, and it remains to release results that may arrive */
    bool released;    /* its results have been released */
    bool cancelled;   /* the caller has asked to cancel it */
    bool interrupted; /* a link was lost while it ran */
    void *context;

    /* A job that can change something has a token, by which the daemon knows it on a later link. */
    bool has_token;
    uint8_t token[16];
    uint64_t since, cluster;

    struct arena upload_arena;
    const Wire__Upload *upload; /* NULL until the daemon has said where the inputs go */

    /* These are set when the job ends. */
    struct arena arena;
    const tshard_job_info *outcome;
    const Wire__Job *ending; /* NULL unless it succeeded */
};

/* These two send a new job's request on a link that is up, and return NULL on failure. The first
 * starts a job, and the second follows one that any client has started. */
tshard_job *job_start(struct jobs *jobs, Wire__Start *start, struct error *error);
tshard_job *job_open(struct jobs *jobs, uint64_t id, struct error *error);
/* Tells the daemon that the inputs have been written. */
bool job_resume(tshard_job *job, struct error *error);
bool job_cancel(tshard_job *job, struct error *error);
void job_release(tshard_job *job);
void job_mark_reported(tshard_job *job);
/* Gives up the handle, as tshard_job_free() does. */
void job_drop(tshard_job *job);
/* Returns false, with the cause for which the job has failed. */
bool job_failure(const tshard_job *job, struct error *error);
Wire__JobReference job_reference(const tshard_job *job);
/* Returns whether any of a value's bytes must be fetched from an agent, or sent to one. */
bool value_is_on_agents(const Wire__Value *value);

/* Hands a reply to its job, which takes over the arena if it keeps the reply. */
void jobs_deliver(struct jobs *jobs, struct arena *arena, const Wire__Reply *reply);
/* After the loss of a link, fails the jobs that cannot be asked about on the next one. */
void jobs_interrupt(struct jobs *jobs, const struct error *cause);
/* On a new link, asks for the end of each running job. */
bool jobs_ask_again(struct jobs *jobs, struct error *error);
void jobs_fail(struct jobs *jobs, const struct error *cause);
void jobs_destroy(struct jobs *jobs);

#endif
