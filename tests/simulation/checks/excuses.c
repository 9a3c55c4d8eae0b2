#include "tests/simulation/checks/excuses.h"

#include <string.h>

#include "proto/base/units.h"
#include "tests/simulation/checks/wounds.h"
#include "tests/simulation/model/errands.h"
#include "tests/simulation/model/files.h"

enum {
    CLIENT_JOBS = 4096,       /* A client may have this many jobs in the queue. */
    MOST_JOB_BYTES = 1 << 20, /* No order needs more memory than this on one rank. */
};

#define MISHAP "mishap "

Wire__Failure *mishap_report(struct mishap mishap)
{
    struct error error;
    error_set(&error, mishap.code, "the model had " MISHAP "%zu", model.mishap_count);
    *ARENA_APPEND(&model.arena, model.mishaps, model.mishap_count) = mishap;
    return wire_failure(&model.arena, &error);
}

static unsigned bit_if(bool condition, enum cause cause)
{
    return (unsigned)condition << cause;
}

/* Notes which agents the job needs at this moment, and which faults it meets on them. */
static void survey(struct ticket *ticket, const struct session *session)
{
    ticket->needs |= inside_needs(ticket, session);
    for (int i = 0; i < model.agent_count; i++) {
        const struct agent *agent = &model.agents[i];
        if (ticket->needs >> i & 1)
            ticket->met |= 1U << absence_of(i) | bit_if(agent->frozen, CAUSE_AGENT_FREEZE) |
                           bit_if(agent->link->stalled, CAUSE_PARTITION) |
                           bit_if(agent->fails_next_run, CAUSE_FAILED_RUN) |
                           bit_if(agent->fails_next_open, CAUSE_FAILED_COMMUNICATOR) |
                           bit_if(agent->sees_no_files, CAUSE_HIDDEN_FILES) |
                           bit_if(errands_are_stuck(agent), CAUSE_STUCK_DISK);
    }
    for (int name = 0; name < NAMES; name++)
        if (ticket->order.reads >> name & 1)
            ticket->met |= bit_if(files_have_changed_for(name), CAUSE_CHANGED_FILE);
    ticket->met |= 1U << session->link->cut_by | bit_if(session->link->stalled, CAUSE_PARTITION) |
                   bit_if(model.disk.stalled, CAUSE_STALLED_WRITE) |
                   bit_if(model.disk.fails_next_write, CAUSE_FAILED_WRITE);
}

void excuses_note_request(struct ticket *ticket, const struct session *session)
{
    survey(ticket, session);
}

void excuses_note_run(const struct agent *agent, const Wire__Run *run)
{
    struct ticket *ticket = inside_ticket_of_run(run->id);
    if (!ticket)
        return;
    ticket->needs |= 1U << agent_number(agent);
    if (ticket->run == run->id)
        return;
    ticket->run = run->id;
    /* A run that starts at once is sent before the ledger has heard of its job. */
    survey(ticket, ticket->epoch == model.disk.epoch && ticket->job ? ticket->session
                                                                    : model.arrival.session);
    for (int name = 0; ticket->order.kind == ORDER_SAVE && name < NAMES; name++)
        ticket->held[name] = inside_value_held(ticket, tensor_names[name]);
    if (ticket->order.uploads && run->n_inputs == 0 && run->n_writes > 0)
        ticket->room = run->writes[0];
}

void excuses_note_found_file(uint64_t run)
{
    struct ticket *ticket = inside_ticket_of_run(run);
    if (ticket)
        ticket->found_file_in = run;
}

/* Returns the number that follows the first `label` in the message, or -1. */
static long number_after(const char *message, const char *label)
{
    for (const char *at = message; (at = strstr(at, label));) {
        at += strlen(label);
        if (*at >= '0' && *at <= '9')
            return strtol(at, NULL, 10);
    }
    return -1;
}

static int needed_rank(const struct ticket *ticket, const char *message)
{
    long rank = number_after(message, "rank ");
    RULE(failure_names_a_needed_rank, rank >= 0 && rank < MOST_AGENTS && ticket->needs >> rank & 1,
         "request %lu failed, and names no rank that it needs: %s", ticket->number, message);
    return (int)rank;
}

static enum cause excuse_mishap(const struct ticket *ticket, struct mishap *mishap,
                                const Wire__Failure *failure)
{
    const struct arrival *arrival = &model.arrival;
    bool is_its_own = mishap->run == ticket->run && mishap->run != ticket->found_file_in;
    if (mishap->run == 0)
        is_its_own = arrival->link && arrival->link->agent == mishap->agent &&
                     arrival->packet->kind == WIRE__TO_DAEMON__BODY_CARD;
    RULE(mishap_fails_only_its_job, is_its_own && !mishap->is_spent,
         "request %lu failed with an error that is not of its latest run: %s", ticket->number,
         failure->message);
    RULE(failure_names_the_failed_rank,
         needed_rank(ticket, failure->message) == agent_number(mishap->agent) || ticket->order.node,
         "request %lu blames another rank than %s: %s", ticket->number, mishap->agent->name,
         failure->message);
    mishap->is_spent = true;
    return mishap->cause;
}

/* Returns the id of the value that the error begins with, or 0. */
static uint64_t value_blamed(const struct ticket *ticket, const char *message)
{
    if (ticket->order.uploads && strncmp(message, "\"x\"", 3) == 0)
        return ticket->room;
    long name = message[0] == '"' ? number_after(message, "\"t") : -1;
    bool is_read = name >= 0 && name < NAMES && (ticket->order.reads >> name & 1);
    RULE(failure_names_a_needed_tensor,
         is_read || (name >= 0 && name < NAMES && ticket->order.node),
         "request %lu failed, and names no tensor that it reads: %s", ticket->number, message);
    return ticket->held[name] ? ticket->held[name] : inside_value_named(ticket, tensor_names[name]);
}

/* A drain moves kept tensors too, and its error cannot name one. */
static enum cause excuse_any_outage(void)
{
    size_t count;
    const struct value_view *values = inside_values(&count);
    enum cause cause = CAUSE_NONE;
    for (size_t i = 0; i < count && !cause; i++)
        cause = wounds_excuse_outage(values[i].id);
    return cause;
}

/* The group `default` has no member if every rank that is in service is absent. */
static enum cause excuse_no_rank(const struct ticket *ticket)
{
    struct roster roster = inside_roster();
    unsigned in_service = roster.known & ~(roster.spare | roster.drained | roster.leaving);
    for (int i = 0; i < model.agent_count; i++)
        if (in_service >> i & 1 && !absence_of(i))
            return CAUSE_NONE;
    bool names_default = ticket->order.group && strcmp(ticket->order.group, "default") == 0;
    return !names_default ? CAUSE_NONE
           : in_service   ? absence_among(in_service)
                          : CAUSE_MISSING_GROUP;
}

/* A job's error repeats why the rebuild of its tensor has failed, so that failure is judged too. */
static void judge_failed_rebuild(const struct ticket *ticket, const char *message)
{
    long number = number_after(message, MISHAP);
    const struct mishap *mishap = number >= 0 ? &model.mishaps[number] : NULL;
    bool has_cause = (mishap && (mishap->cause || mishap->code == ERROR_PEER)) ||
                     (strstr(message, "memory") && model.memory_limit < MOST_JOB_BYTES) ||
                     strstr(message, "does not answer");
    RULE(failed_rebuild_has_a_cause, has_cause,
         "request %lu failed, as a rebuild had failed for no reason: %s", ticket->number, message);
}

static enum cause excuse_unavailable(const struct ticket *ticket, const char *message)
{
    if (strstr(message, "no rank is ready"))
        return excuse_no_rank(ticket);
    if (ticket->order.node && strncmp(message, "a kept tensor", strlen("a kept tensor")) == 0)
        return excuse_any_outage();
    if (message[0] == '"') {
        enum cause cause = wounds_excuse_outage(value_blamed(ticket, message));
        RULE(unavailable_tensor_has_a_wound, cause,
             "request %lu failed, though no fault has touched that tensor: %s", ticket->number,
             message);
        if (strstr(message, "rebuild has failed"))
            judge_failed_rebuild(ticket, message);
        if (!strstr(message, "is unavailable: rank "))
            return cause;
    }
    enum cause cause = absence_of(needed_rank(ticket, message));
    RULE(blamed_rank_is_absent, cause, "request %lu failed, though that rank is present: %s",
         ticket->number, message);
    return cause;
}

static enum cause excuse_peer(const struct ticket *ticket, const char *message)
{
    enum cause cause = absence_among(ticket->needs);
    RULE(failed_peer_is_absent, cause, "request %lu failed, though its ranks are present: %s",
         ticket->number, message);
    return cause;
}

static enum cause excuse_lost(const struct ticket *ticket, const char *message)
{
    enum cause cause = wounds_excuse_loss(value_blamed(ticket, message));
    RULE(lost_tensor_has_a_wound, cause,
         "request %lu failed, though no fault has taken a shard of that tensor: %s", ticket->number,
         message);
    return cause;
}

static enum cause excuse_failed_write(const struct ticket *ticket, const char *message)
{
    const struct order *order = &ticket->order;
    bool stores = order->writes & STORED_NAMES || order->kind == ORDER_DELETE || order->node;
    RULE(failed_write_fails_only_stores, model.disk.is_failing && stores,
         "request %lu failed, though the disk is failing no write of it: %s", ticket->number,
         message);
    return CAUSE_FAILED_WRITE;
}

static enum cause excuse_cancel(const struct ticket *ticket, const char *message)
{
    bool outlives_client = ticket->accepted_in == model.disk.epoch;
    enum cause cause = outlives_client ? CAUSE_NONE : ticket->session->link->cut_by;
    cause = ticket->cancelled_for ? ticket->cancelled_for : cause;
    RULE(cancel_is_its_clients, cause, "request %lu was cancelled, but not by its client: %s",
         ticket->number, message);
    return cause;
}

static enum cause excuse_time_out(const struct ticket *ticket, const char *message)
{
    int64_t limit = ticket->order.timeout_ms;
    RULE(time_out_is_its_own, limit > 0 && model.now - ticket->began >= limit,
         "request %lu timed out before its deadline: %s", ticket->number, message);
    return CAUSE_DEADLINE;
}

/* Returns the size that follows "needs " in the message, or 0. */
static int64_t bytes_needed(const char *message)
{
    const char *number = strstr(message, "needs ");
    const char *end = number ? strchr(number, 'B') : NULL;
    if (!end)
        return 0;
    number += strlen("needs ");
    int64_t bytes;
    const char *size = arena_format(&model.arena, "%.*s", (int)(end + 1 - number), number);
    return size_parse(size, &bytes, &(struct error){0}) ? bytes : 0;
}

bool excuses_believe_lack_of_memory(const char *message)
{
    long rank = number_after(message, "rank ");
    int64_t bytes = bytes_needed(message);
    if (rank < 0 || rank >= model.agent_count || bytes == 0 || bytes > MOST_JOB_BYTES)
        return false;
    int64_t room = model.memory_limit;
    for (const struct shard_copy *value = model.agents[rank].values; value; value = value->next)
        room -= value->bytes;
    /* The daemon goes on counting the shards of an agent whose death it has yet to notice. */
    return bytes > room || absence_of((int)rank) == CAUSE_AGENT_DEATH;
}

static enum cause excuse_memory(const struct ticket *ticket, const char *message)
{
    needed_rank(ticket, message);
    RULE(refused_job_does_not_fit, excuses_believe_lack_of_memory(message),
         "request %lu was refused, though the agent has room for it: %s", ticket->number, message);
    return CAUSE_NO_MEMORY;
}

static enum cause excuse_shutdown(const struct ticket *ticket, const char *message)
{
    RULE(shutdown_is_under_way, model.is_stopping,
         "request %lu failed, though the daemon is not stopping: %s", ticket->number, message);
    return CAUSE_DAEMON_STOP;
}

static bool is_in_use(unsigned agents, enum error_code code)
{
    struct roster roster = inside_roster();
    if (code == ERROR_INVALID)
        return agents & (roster.up | roster.grouped);
    size_t count;
    const struct value_view *values = inside_values(&count);
    unsigned members = 0;
    for (size_t i = 0; i < count; i++)
        members |= values[i].members;
    return agents & members || inside_job_count() > 1;
}

static enum cause excuse_node(const struct order *order, enum error_code code)
{
    unsigned agents = agents_on(order->node);
    if (code == ERROR_NOT_FOUND)
        return agents & inside_roster().known ? CAUSE_NONE : CAUSE_MISSING_NODE;
    if (order->kind == ORDER_REMOVE_NODE)
        return is_in_use(agents, code) ? CAUSE_NODE_IN_USE : CAUSE_NONE;
    bool takes_a_whole_group =
        order->kind == ORDER_DRAIN && code == ERROR_INVALID && inside_has_group_within(agents);
    return takes_a_whole_group ? CAUSE_NODE_IN_USE : CAUSE_NONE;
}

static enum cause excuse_wrong_request(const struct ticket *ticket, const Wire__Failure *failure)
{
    const struct order *order = &ticket->order;
    enum cause cause = CAUSE_NONE;
    if (order->node)
        cause = excuse_node(order, failure->code);
    else if (failure->code == ERROR_NOT_FOUND && ledger_lacks_a_tensor(ticket))
        cause = CAUSE_MISSING_TENSOR;
    RULE(rejected_request_is_wrong, cause,
         "request %lu failed, though nothing is wrong with it: %s", ticket->number,
         failure->message);
    return cause;
}

static enum cause excuse(const struct ticket *ticket, const Wire__Failure *failure)
{
    static enum cause (*const judges[])(const struct ticket *, const char *) = {
        [ERROR_UNAVAILABLE] = excuse_unavailable,
        [ERROR_PEER] = excuse_peer,
        [ERROR_LOST] = excuse_lost,
        [ERROR_SYSTEM] = excuse_failed_write,
        [ERROR_CANCELLED] = excuse_cancel,
        [ERROR_TIMEOUT] = excuse_time_out,
        [ERROR_MEMORY] = excuse_memory,
        [ERROR_UNREACHABLE] = excuse_shutdown,
    };
    long mishap = number_after(failure->message, MISHAP);
    if (mishap >= 0 && model.mishaps[mishap].code == failure->code && failure->code != ERROR_PEER)
        return excuse_mishap(ticket, &model.mishaps[mishap], failure);
    if (failure->code < COUNT_OF(judges) && judges[failure->code])
        return judges[failure->code](ticket, failure->message);
    return excuse_wrong_request(ticket, failure);
}

void excuses_judge_job(struct ticket *ticket, const Wire__Failure *failure)
{
    survey(ticket, ticket->session);
    ticket->verdict = failure ? failure->code : ERROR_NONE;
    ticket->excuse = failure ? excuse(ticket, failure) : CAUSE_NONE;
    RULE(failure_has_a_cause, !failure || ticket->excuse, "request %lu failed for no reason: %s",
         ticket->number, failure->message);
}

static size_t jobs_of(const struct client *client)
{
    size_t count = 0;
    for (size_t i = 0; i < model.ticket_count; i++)
        count += model.tickets[i]->client == client && model.tickets[i]->job &&
                 !model.tickets[i]->settled;
    return count;
}

/* A daemon writes the end of a job that changes nothing lazily, so the next one may not know it. */
static enum cause excuse_forgotten(const struct ticket *ticket, uint64_t daemon)
{
    return ticket->job && ticket->daemon != daemon ? model.restart_cause : CAUSE_NONE;
}

void excuses_judge_refusal(struct ticket *ticket, const Wire__Failure *failure)
{
    enum cause cause = CAUSE_NONE;
    if (failure->code == ERROR_NOT_FOUND && ticket->accepted_as)
        cause = excuse_forgotten(ticket, model.daemon);
    else if (failure->code == ERROR_NOT_FOUND && ticket->order.group &&
             !disk_vouches_for_group(ticket->order.group))
        cause = CAUSE_MISSING_GROUP;
    else if (failure->code == ERROR_UNAVAILABLE)
        cause = excuse_no_rank(ticket);
    else if (failure->code == ERROR_BUSY && jobs_of(ticket->client) >= CLIENT_JOBS)
        cause = CAUSE_FULL_QUEUE;
    RULE(refusal_has_a_cause, cause, "request %lu was refused for no reason: %s", ticket->number,
         failure->message);
    ticket->excuse = cause;
}

static bool is_inquiry(const Wire__Job *job)
{
    return strcmp(job->kind, "inquiry") == 0;
}

void excuses_judge_inquiry(struct ticket *ticket, const Wire__Job *job)
{
    if (!is_inquiry(job))
        return;
    ticket->excuse = ticket->job ? excuse_forgotten(ticket, model.daemon) : ticket->link->cut_by;
    RULE(only_a_lost_request_never_ran, ticket->excuse,
         "request %lu is said never to have run, though this daemon has had it", ticket->number);
}

void excuses_judge_answer(struct ticket *ticket, const Wire__Reply *reply)
{
    const Wire__Failure *failure = reply->job->failure;
    if (is_inquiry(reply->job) || (ticket->settled && failure->code == ticket->verdict))
        return;
    /* A daemon that starts fails each job that its disk has as unfinished. */
    ticket->excuse =
        failure->code == ERROR_UNAVAILABLE ? excuse_forgotten(ticket, reply->epoch) : CAUSE_NONE;
    RULE(client_hears_the_jobs_own_error, ticket->excuse,
         "the client of request %lu was told of a failure that its job did not have: %s",
         ticket->number, failure->message);
}
