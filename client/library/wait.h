/* Waiting for a job. wait.c also has the public calls that wait for, cancel and free one. */
#ifndef CLIENT_LIBRARY_WAIT_H
#define CLIENT_LIBRARY_WAIT_H

#include "client/library/client.h"

/* Waits for the job's end, and returns whether it succeeded. The job then counts as reported. */
bool job_wait(tshard_job *job, int64_t deadline, struct error *error);

#endif
