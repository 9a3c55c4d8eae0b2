/* A job as its client sees it: one request, and the replies that carry its id. */
#ifndef CLIENT_LIBRARY_JOB_H
#define CLIENT_LIBRARY_JOB_H

#include "client/library/client.h"

struct tshard_job {
    tshard_client *client;
    tshard_job **list; /* the one of the client's lists that it is in */
    tshard_job *prev, *next;
    uint64_t request;
    uint64_t id;
    bool owned;     /* it and its results go when the handle does: not detached, not opened */
    bool abandoned; /* the handle was freed, and this remains to release what may yet arrive */
    bool released;
    bool cancelled;   /* the caller has asked for that */
    bool interrupted; /* a connection was lost while it ran */
    void *context;

    /* If it can change something: what the daemon knows it by on another connection. */
    bool has_token;
    uint8_t token[16];
    uint64_t since, cluster;

    struct arena upload_arena;
    const Wire__Upload *upload; /* once the daemon has said where the inputs go */

    /* From its end on. */
    struct arena arena;
    const tshard_job_info *outcome;
    const Wire__Job *ending; /* NULL unless it is done */
};

/* Connects and sends. NULL on failure. */
tshard_job *job_start(tshard_client *client, Wire__Start *start, struct error *error);
/* Tells the daemon that the inputs have been written. */
bool job_resume(tshard_job *job, struct error *error);
/* Waits for the end. True if the job is done. */
bool job_wait(tshard_job *job, int64_t deadline, struct error *error);
/* Gives false, with the cause of a job that has ended badly. */
bool job_failure(const tshard_job *job, struct error *error);
/* tshard_job_free(), within another call. */
void job_drop(tshard_job *job);
Wire__JobReference job_reference(const tshard_job *job);
/* Whether any of its bytes did not ride in the message. */
bool value_is_on_agents(const Wire__Value *value);

/* For client.c. Delivery takes over the arena if a job keeps the reply. */
void jobs_deliver(tshard_client *client, struct arena *arena, const Wire__Reply *reply);
/* The link is lost: fails the jobs that cannot be asked after on another. */
void jobs_interrupt(tshard_client *client, const struct error *cause);
/* On a new link: asks how each running job has ended, or will. */
bool jobs_ask_again(tshard_client *client, struct error *error);
void jobs_fail(tshard_client *client, const struct error *cause);
void jobs_destroy(tshard_client *client);

#endif
