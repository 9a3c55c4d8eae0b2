/* Bugs for the rules about what jobs do, and what their clients are told. */
#include "tests/simulation/model/world.h"
#include "tests/simulation/planted/bugs.h"

static void count_one_more_tensor(struct passage *passage)
{
    passage->reply->job->tensor_count++;
}

static void take_the_next_request_first(struct passage *passage)
{
    if (start_in(passage->to_daemon))
        link_deliver(passage->link);
}

static void refuse_a_job_that_runs(struct passage *passage)
{
    if (!start_in(passage->to_daemon))
        return;
    Wire__Reply *refusal = WIRE_NEW(&model.arena, wire__reply);
    refusal->id = passage->to_daemon->request->id;
    refusal->body_case = WIRE__REPLY__BODY_FAILURE;
    refusal->failure = failure_of(ERROR_BUSY, "a planted refusal");
    letter_put(&passage->link->down, refusal);
}

static void reply_twice(struct passage *passage)
{
    static bool is_repeating;
    if (is_repeating || !job_in(passage->reply))
        return;
    is_repeating = true;
    network_send(NULL, passage->link ? passage->link->session->peer : LEDGER_PEER,
                 &passage->reply->base);
    is_repeating = false;
}

static void overlook_a_missing_tensor(struct passage *passage)
{
    Wire__Job *job = passage->reply->job;
    if (job->failure && job->failure->code == ERROR_NOT_FOUND)
        job->failure = NULL;
}

static void overlook_bad_data(struct passage *passage)
{
    Wire__Done *done = done_in(passage->to_daemon);
    if (done)
        done->bad_data = NULL;
}

static void forget_the_tokens_of_ended_jobs(void)
{
    for (struct job *job = model.cluster->jobs; job; job = job->hh.next) {
        if (job_has_ended(job) && job->token.len > 0) {
            HASH_DELETE(by_token, model.cluster->tokens, job);
            job->token.len = 0;
        }
    }
}

static void report_a_failure(struct passage *passage)
{
    Wire__Job *job = job_in(passage->reply);
    if (job && !job->failure)
        job->failure = failure_of(ERROR_CANCELLED, "a planted failure");
}

static void hide_a_failure(struct passage *passage)
{
    Wire__Job *job = job_in(passage->reply);
    if (job)
        job->failure = NULL;
}

static void change_a_result(struct passage *passage)
{
    Wire__Done *done = done_in(passage->to_daemon);
    if (done && done->n_emitted > 0 && done->emitted[0].len > 0)
        done->emitted[0].data[0]++;
}

static void misplace_a_piece(struct passage *passage)
{
    const Wire__Job *job = job_in(passage->reply);
    if (job && job->n_results > 0)
        job->results[0]->pieces[0]->box->offset[0] += SIDE;
}

static void forget_to_answer(struct passage *passage)
{
    passage->is_dropped = job_in(passage->reply) && passage->reply->id == 1;
}

const struct planted_bug bugs_for_ledger[] = {
    {"delete_counts_its_tensors", "a delete counts one tensor too many",
     .to_ledger = count_one_more_tensor},
    {"client_jobs_keep_their_order", "a client's requests are taken in reverse",
     .to_daemon = take_the_next_request_first},
    {"no_effect_after_a_failure", "a job is refused, and runs all the same",
     .to_daemon = refuse_a_job_that_runs},
    {"job_ends_once", "a job ends twice", .to_ledger = reply_twice},
    {"request_is_answered_once", "a client is answered twice", .to_client = reply_twice},
    {"done_job_had_its_tensors", "a job succeeds without a tensor that it reads",
     .to_ledger = overlook_a_missing_tensor},
    {"bad_index_fails_its_job", "a report of bad data is overlooked",
     .to_daemon = overlook_bad_data},
    {"request_runs_once", "a token is forgotten when its job ends", "repeated messages",
     .after_event = forget_the_tokens_of_ended_jobs},
    {"failed_job_has_no_effect", "a job that has stored is reported as failed",
     .to_client = report_a_failure},
    {"done_job_has_its_effect", "a job that has failed is reported as done",
     .to_client = hide_a_failure},
    {"result_is_the_ledgers", "a result is changed on its way", .to_daemon = change_a_result},
    {"piece_is_within_its_tensor", "a piece of a result lies outside it",
     .to_client = misplace_a_piece},
    {"every_request_ends", "a client is not told of its job's end", .to_client = forget_to_answer},
    {0},
};
