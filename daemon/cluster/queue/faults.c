#include "daemon/cluster/queue/faults.h"

#include <utlist.h>

#include "daemon/cluster/catalog/name_table.h"
#include "daemon/cluster/jobs/job_status.h"
#include "daemon/cluster/membership/communicators.h"
#include "daemon/cluster/queue/endings.h"
#include "daemon/cluster/queue/run_reports.h"
#include "daemon/cluster/queue/settle.h"

static void abort_rank(struct cluster *cluster, const struct rank *rank)
{
    struct rank_set ranks = {0};
    rank_set_add(&ranks, rank->number);
    runs_undo(cluster, ranks, NULL);
}

static void fail_uploads(struct cluster *cluster, const struct rank *rank)
{
    for (struct job *job = cluster->active, *next; job; job = next) {
        next = job->next;
        const struct name_entry *input = job->state == JOB_UPLOADING ? job->values : NULL;
        while (input && !resident_is_on(input->committed, rank))
            input = input->hh.next;
        if (!input)
            continue;
        struct error error;
        error_set(&error, ERROR_UNAVAILABLE, "%s %s while \"%s\" was being sent to it",
                  rank_label(rank).text, rank->reason, input->name);
        job_fail(cluster, job, &error);
    }
}

void faults_lose_rank(struct cluster *cluster, const struct rank *rank)
{
    fail_uploads(cluster, rank);
    for (struct run *run = cluster->runs; run; run = run->next) {
        ptrdiff_t position = plan_position(run->recipe->plan, rank->number);
        if (position < 0 || !run->job || run->journaling != JOURNALING_NONE)
            continue;
        struct error error;
        error_set(&error, ERROR_UNAVAILABLE, "%s %s%s%s", rank_label(rank).text, rank->reason,
                  run_whereabouts(cluster, run, position),
                  run_tensors_affected(cluster, run, rank));
        /* An agent that says why it exits has given the better message. */
        bool explained = run->failure && run->failure->code == ERROR_FATAL;
        job_fail(cluster, run->job, explained ? run->failure : &error);
    }
    abort_rank(cluster, rank);
}

void faults_lose_communicator(struct cluster *cluster, const struct rank *rank,
                              const Wire__Card *card)
{
    struct error error;
    wire_read_failure(card->failure, &error);
    error_prefix(&error, "%s could not open a communicator", rank_label(rank).text);
    const struct communicator *communicator;
    DL_SEARCH_SCALAR(cluster->communicators, communicator, id, card->communicator);
    for (struct job *job = cluster->active, *next; communicator && job; job = next) {
        next = job->next;
        /* A job whose turn has not come may have an outdated plan, and gets its own attempt. */
        if (job->state == JOB_WAITING && job->recipe &&
            job->connecting_pass == cluster->admission_pass &&
            communicator_is_needed_by(communicator, job->recipe->plan))
            job_fail(cluster, job, &error);
    }
    abort_rank(cluster, rank);
}
