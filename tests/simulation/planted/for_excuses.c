/* Bugs that fail jobs without a cause, or with one that is another job's or has expired. */
#include <string.h>

#include "tests/simulation/checks/inside.h"
#include "tests/simulation/model/world.h"
#include "tests/simulation/planted/bugs.h"

/* Returns the report in the message if it is that of a success in a client's job, or else NULL. */
static Wire__Done *success_in(const struct passage *passage)
{
    Wire__Done *done = done_in(passage->to_daemon);
    return done && !done->failure && inside_ticket_of_run(done->run) ? done : NULL;
}

static void take_a_report_for_a_goodbye(struct passage *passage)
{
    if (!success_in(passage))
        return;
    passage->to_daemon->body_case = WIRE__TO_DAEMON__BODY_GOODBYE;
    passage->to_daemon->goodbye = WIRE_NEW(&model.arena, wire__empty);
}

static void distrust_a_restarted_agent(struct passage *passage)
{
    if (passage->to_daemon->incarnation > (uint64_t)model.agent_count)
        take_a_report_for_a_goodbye(passage);
}

static void run_on_every_rank(struct passage *passage)
{
    if (program_in(passage->to_daemon) &&
        strcmp(start_in(passage->to_daemon)->group, "fickle") != 0)
        start_in(passage->to_daemon)->group = "all";
}

static void fail_the_next_run_too(struct passage *passage)
{
    static Wire__Failure *last[MOST_AGENTS];
    const Wire__ToDaemon *message = passage->to_daemon;
    if (!passage->link->agent)
        return;
    Wire__Failure **failure = &last[agent_number(passage->link->agent)];
    if (success_in(passage))
        message->done->failure = *failure;
    else if (done_in(message))
        *failure = message->done->failure;
    else if (message->body_case == WIRE__TO_DAEMON__BODY_CARD && message->card->failure)
        *failure = message->card->failure;
}

static void blame_the_neighbour(struct passage *passage)
{
    const Wire__Failure *failure = passage->reply->job->failure;
    char *rank =
        failure && failure->code == ERROR_SYSTEM ? strstr(failure->message, "rank ") : NULL;
    if (rank)
        rank[strlen("rank ")] ^= 1;
}

/* Fails a job that has succeeded, if it reads t0 or if it does not. */
static void blame_t0(struct passage *passage, bool reads_it, enum error_code code)
{
    Wire__Job *job = passage->reply->job;
    if (!job->failure && (model.tickets[passage->reply->id - 1]->order.reads & 1) == reads_it)
        job->failure = failure_of(code, "\"t0\" is in a planted state");
}

static void blame_a_tensor_that_is_not_read(struct passage *passage)
{
    blame_t0(passage, false, ERROR_LOST);
}

static void call_a_tensor_unavailable(struct passage *passage)
{
    blame_t0(passage, true, ERROR_UNAVAILABLE);
}

static void call_a_tensor_lost(struct passage *passage)
{
    blame_t0(passage, true, ERROR_LOST);
}

static void blame_a_peer(struct passage *passage)
{
    if (success_in(passage))
        passage->to_daemon->done->failure = failure_of(ERROR_PEER, "a planted failure");
}

static void blame_a_disk_that_has_recovered(struct passage *passage)
{
    if (success_in(passage) && model.disk.failed_writes > 0)
        passage->to_daemon->done->failure = failure_of(ERROR_SYSTEM, "the disk is full");
}

static void cancel_the_latest_job(struct passage *passage)
{
    const Wire__ToDaemon *message = passage->to_daemon;
    if (message->body_case == WIRE__TO_DAEMON__BODY_REQUEST &&
        message->request->body_case == WIRE__REQUEST__BODY_JOB_CANCEL)
        message->request->job_cancel->job = cluster_next_job(model.cluster) - 1;
}

static void forget_to_detach(struct passage *passage)
{
    const Wire__Reply *reply = passage->reply;
    struct job *job = NULL;
    if (reply->body_case == WIRE__REPLY__BODY_ACCEPTED)
        HASH_FIND(hh, model.cluster->jobs, &reply->accepted, sizeof reply->accepted, job);
    if (!job)
        return;
    job->detached = false;
    link_cut(passage->link);
    passage->link->missed = true;
}

static void halve_time_outs(struct passage *passage)
{
    Wire__Start *start = start_in(passage->to_daemon);
    if (start)
        start->timeout_ms /= 2;
}

static void underrate_the_agents(struct passage *passage)
{
    Wire__Register *agent = registration_in(passage->to_daemon);
    if (agent)
        agent->memory_limit = 2 * TENSOR_BYTES;
}

static void stop_unasked(void)
{
    if (cluster_is_busy(model.cluster))
        cluster_stop(model.cluster, model.now);
}

static void read_another_tensor(struct passage *passage)
{
    Wire__Program *program = program_in(passage->to_daemon);
    if (program)
        program->text = "return t9";
}

static void write_to_another_folder(struct passage *passage)
{
    const Wire__Done *done = done_in(passage->to_daemon);
    if (done && done->staged)
        done->staged->folder = "/elsewhere";
}

static void misread_a_group(struct passage *passage)
{
    Wire__Start *start = start_in(passage->to_daemon);
    if (start && strcmp(start->group, "left") == 0)
        start->group = "lift";
}

static void take_a_start_for_an_inquiry(struct passage *passage)
{
    Wire__Start *start = start_in(passage->to_daemon);
    if (start) {
        start->kind_case = WIRE__START__KIND__NOT_SET;
        start->again = true;
    }
}

static void tell_of_another_error(struct passage *passage)
{
    const Wire__Job *job = job_in(passage->reply);
    if (job && job->failure)
        job->failure->code = ERROR_UNAVAILABLE;
}

const struct planted_bug bugs_for_excuses[] = {
    {"blamed_rank_is_absent", "a rank is set down with no fault",
     .to_daemon = take_a_report_for_a_goodbye},
    {"blamed_rank_is_absent", "a rank is set down for a death that it has returned from",
     "agent deaths", .to_daemon = distrust_a_restarted_agent},
    {"failure_names_a_needed_rank", "a job fails for a rank of another group", "agent deaths",
     .to_daemon = run_on_every_rank},
    {"mishap_fails_only_its_job", "a failed run fails the rank's next run too", "failed runs",
     .to_daemon = fail_the_next_run_too},
    {"mishap_fails_only_its_job", "a failed communicator fails the rank's next run too",
     "failed communicators", .to_daemon = fail_the_next_run_too},
    {"failure_names_the_failed_rank", "an error names the failed rank's neighbour", "failed runs",
     .to_ledger = blame_the_neighbour},
    {"failure_names_a_needed_tensor", "a job fails for a tensor that it does not read",
     .to_ledger = blame_a_tensor_that_is_not_read},
    {"unavailable_tensor_has_a_wound", "a job is told that a sound tensor is unavailable",
     .to_ledger = call_a_tensor_unavailable},
    {"lost_tensor_has_a_wound", "a job is told that a sound tensor is lost",
     .to_ledger = call_a_tensor_lost},
    {"failed_peer_is_absent", "a job fails for a peer that is there", .to_daemon = blame_a_peer},
    {"failed_write_fails_only_stores", "jobs go on failing after a write has failed",
     "failed writes", .to_daemon = blame_a_disk_that_has_recovered},
    {"cancel_is_its_clients", "a cancel hits another job", .to_daemon = cancel_the_latest_job},
    {"cancel_is_its_clients", "a detached job is cancelled with its connection",
     .to_client = forget_to_detach},
    {"time_out_is_its_own", "jobs get half of their time", .to_daemon = halve_time_outs},
    {"refused_job_does_not_fit", "agents are taken to have less memory than they have",
     .to_daemon = underrate_the_agents},
    {"shutdown_is_under_way", "the daemon stops unasked", .after_event = stop_unasked},
    {"rejected_request_is_wrong", "a program looks up another name than it has",
     .to_daemon = read_another_tensor},
    {"failure_has_a_cause", "a save writes to another folder than it has staged",
     .to_daemon = write_to_another_folder},
    {"refusal_has_a_cause", "a group that exists is not found", .to_daemon = misread_a_group},
    {"only_a_lost_request_never_ran", "a request is taken for a question about one",
     .to_daemon = take_a_start_for_an_inquiry},
    {"client_hears_the_jobs_own_error", "a client is told of another error than its job had",
     .to_client = tell_of_another_error},
    {0},
};
