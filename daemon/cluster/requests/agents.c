#include "daemon/cluster/requests/agents.h"

#include <string.h>

#include "daemon/cluster/catalog/shards.h"
#include "daemon/cluster/membership/communicators.h"
#include "daemon/cluster/membership/standing.h"
#include "daemon/cluster/queue/faults.h"
#include "daemon/cluster/queue/run_reports.h"
#include "daemon/cluster/queue/stalls.h"
#include "proto/base/log.h"

void rank_set_down(struct cluster *cluster, struct rank *rank, const char *reason, bool for_good)
{
    rank->peer->rank = NULL;
    rank->peer = NULL;
    rank->reason = reason;
    rank->counters.outages++;
    rank_note_change(cluster, rank);
    log_event(for_good ? LOG_INFO : LOG_WARNING, "%s %s", rank_label(rank).text, reason);
    if (for_good)
        shards_lose(cluster, rank, NULL, 0);
    faults_lose_rank(cluster, rank);
}

void ranks_check_heartbeats(struct cluster *cluster)
{
    for (int number = 0; number < cluster->rank_count; number++) {
        struct rank *rank = cluster->ranks[number];
        if (rank && rank->peer &&
            cluster->now - rank->last_heard > cluster->options.heartbeat_timeout_ms)
            rank_set_down(cluster, rank, "stopped answering", false);
    }
}

static void welcome(struct cluster *cluster, struct rank *rank)
{
    Wire__Welcome *body = WIRE_NEW(cluster->arena, wire__welcome);
    body->rank = rank->number;
    body->cluster = cluster->options.cluster;
    body->standing = rank_standing(cluster, rank);
    rank->confirmed_revision = body->standing->revision;
    for (const struct resident *value = cluster->residents; value; value = value->next)
        if (resident_is_held_by(value, rank))
            *ARENA_APPEND(cluster->arena, body->values, body->n_values) = value->id;
    rank_drop_plans(rank);
    agent_send(cluster, rank->peer, rank->incarnation, WIRE_TO_AGENT(WELCOME, .welcome = body));
}

/* Finds or adds the agent's rank, and leaves that down. Returns NULL if the agent is refused. */
static struct rank *claim_rank(struct cluster *cluster, struct peer *peer, uint64_t incarnation,
                               const Wire__Register *agent, struct error *error)
{
    struct rank *rank = NULL;
    for (int number = 0; number < cluster->rank_count && !rank; number++)
        if (cluster->ranks[number] && strcmp(cluster->ranks[number]->agent->name, agent->name) == 0)
            rank = cluster->ranks[number];
    if (!standing_admits(cluster, peer, rank, agent, error))
        return NULL;
    if (!rank)
        return rank_add(cluster, agent->name, error);
    if (rank->peer && rank->incarnation != incarnation) {
        error_set(error, ERROR_BUSY,
                  "the name \"%s\" is in use by %s, process %ld; give this agent another --name",
                  agent->name, rank_label(rank).text, rank->agent->pid);
        return NULL;
    }
    if (rank_is_gpu(rank) != (strcmp(agent->device, "cpu") != 0)) {
        error_set(
            error, ERROR_INVALID,
            "the name \"%s\" belongs to %s, and a rank keeps its back end; use another --name",
            agent->name, rank_label(rank).text);
        return NULL;
    }
    if (rank->peer)
        rank_set_down(cluster, rank, "lost its connection", false);
    if (rank->incarnation != incarnation)
        shards_lose(cluster, rank, agent->values,
                    rank_has_seat_of(rank, agent) ? agent->n_values : 0);
    return rank;
}

static void rank_register(struct cluster *cluster, struct peer *peer, uint64_t incarnation,
                          const Wire__Register *agent)
{
    if (peer->rank)
        return;
    struct error error;
    struct rank *rank =
        agent_check(agent, &error) ? claim_rank(cluster, peer, incarnation, agent, &error) : NULL;
    if (!rank) {
        agent_reject(cluster, peer, incarnation, &error);
        return;
    }
    rank_note_change(cluster, rank);
    /* --spare counts only when it is new or has changed, so a spare that took a place keeps it. */
    if (!rank->agent || rank->agent->spare != agent->spare)
        rank->role.spare = agent->spare;
    rank_record_agent(cluster, rank, agent);
    rank->has_left = false;
    rank->takeover = (struct takeover_state){.is_under_way = rank->takeover.is_under_way};
    rank->is_empty = agent->n_values == 0;
    rank->lingering_communicators = 0;
    rank->incarnation = incarnation;
    rank->peer = peer;
    rank->last_heard = cluster->now;
    rank->current_run = 0;
    peer->rank = rank;
    log_event(LOG_INFO, "%s is ready, as \"%s\"", rank_label(rank).text, agent->name);
    welcome(cluster, rank);
    rebuilds_reconsider(cluster, rank);
    bool awaits = false;
    for (int number = 0; cluster->awaited_until && number < cluster->rank_count; number++)
        awaits |= cluster->ranks[number] && !cluster->ranks[number]->peer &&
                  !cluster->ranks[number]->role.drained;
    if (!awaits)
        cluster->awaited_until = 0;
}

static void take_heartbeat(struct cluster *cluster, struct rank *rank,
                           const Wire__Heartbeat *heartbeat)
{
    rank->current_run = heartbeat->run;
    rank->current_step = heartbeat->step;
    rank->confirmed_revision = heartbeat->revision;
    rank->memory_allocated = heartbeat->memory_used;
    rank->is_empty = rank->memory_allocated == 0;
    int lingering = (int)min64(heartbeat->lingering_communicators, UINT8_MAX);
    cluster->queue_changed |= lingering < rank->lingering_communicators;
    rank->lingering_communicators = lingering;
    stalls_hear(cluster, rank, heartbeat);
}

static void hear_rank(struct cluster *cluster, struct rank *rank, const Wire__ToDaemon *message)
{
    rank->last_heard = cluster->now;
    if (message->body_case == WIRE__TO_DAEMON__BODY_HEARTBEAT)
        take_heartbeat(cluster, rank, message->heartbeat);
    else if (message->body_case == WIRE__TO_DAEMON__BODY_DONE)
        run_take_report(cluster, rank, message->done);
    else if (message->body_case == WIRE__TO_DAEMON__BODY_CARD && message->card->failure)
        faults_lose_communicator(cluster, rank, message->card);
    else if (message->body_case == WIRE__TO_DAEMON__BODY_CARD)
        communicator_take_card(cluster, rank, message->card);
}

static void refuse_agent(struct cluster *cluster, struct peer *peer, const Wire__ToDaemon *message)
{
    struct error error;
    error_set(&error, ERROR_DENIED, "this key does not have the role agent");
    if (peer->rank)
        rank_set_down(cluster, peer->rank, "lost its key's role", false);
    agent_reject(cluster, peer, message->incarnation, &error);
}

void agent_handle(struct cluster *cluster, struct peer *peer, unsigned rights,
                  const Wire__ToDaemon *message)
{
    struct rank *rank = peer->rank;
    if (!(rights & RIGHT_AGENT)) {
        refuse_agent(cluster, peer, message);
    } else if (message->body_case == WIRE__TO_DAEMON__BODY_REGISTRATION) {
        rank_register(cluster, peer, message->incarnation, message->registration);
    } else if (rank && rank->incarnation == message->incarnation &&
               message->epoch == cluster->options.epoch) {
        hear_rank(cluster, rank, message);
    } else if (!rank && message->body_case == WIRE__TO_DAEMON__BODY_HEARTBEAT) {
        agent_send(cluster, peer, message->incarnation,
                   WIRE_TO_AGENT(REJOIN, .rejoin = WIRE_EMPTY));
    }
}
