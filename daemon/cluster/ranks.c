/* Agents: how they become ranks, go down and return. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/cluster/repair.h"
#include "proto/base/utf8.h"

void agent_send(struct cluster *cluster, struct peer *peer, uint64_t incarnation,
                Wire__ToAgent *message)
{
    message->version = WIRE_VERSION;
    message->epoch = cluster->options.epoch;
    message->incarnation = incarnation;
    peer_send(cluster, peer, &message->base);
}

void agent_reject(struct cluster *cluster, struct peer *peer, uint64_t incarnation,
                  const struct error *error)
{
    Wire__ToAgent message = WIRE__TO_AGENT__INIT;
    message.body_case = WIRE__TO_AGENT__BODY_REJECTED;
    message.rejected = WIRE_NEW(cluster->arena, wire__rejected);
    message.rejected->failure = wire_failure(cluster->arena, error);
    message.rejected->retry = error->code == ERROR_BUSY;
    message.rejected->wait = error->code == ERROR_DENIED;
    /* It may ask again twice a second. */
    if (!peer->was_rejected)
        log_event(LOG_WARNING, "refused an agent: %s", error->message);
    peer->was_rejected = true;
    agent_send(cluster, peer, incarnation, &message);
}

void rank_flush_frees(struct cluster *cluster, struct rank *rank)
{
    Wire__Ids ids = WIRE__IDS__INIT;
    ids.ids = rank->to_free;
    ids.n_ids = rank->free_count;
    rank->to_free = NULL;
    rank->free_count = 0;
    Wire__ToAgent message = WIRE__TO_AGENT__INIT;
    message.body_case = WIRE__TO_AGENT__BODY_FREE;
    message.free = &ids;
    if (ids.n_ids > 0 && rank->peer)
        agent_send(cluster, rank->peer, rank->incarnation, &message);
}

void rank_drop_plans(struct rank *rank)
{
    rank->kept_plan_count = rank->kept_plan_bytes = 0;
}

void rank_send(struct cluster *cluster, struct rank *rank, Wire__ToAgent *message)
{
    /* Memory counts as free from the moment that the agent is told, so it must hear that first. */
    if (message->body_case != WIRE__TO_AGENT__BODY_ABORT)
        rank_flush_frees(cluster, rank);
    else
        rank_drop_plans(rank);
    if (rank->peer)
        agent_send(cluster, rank->peer, rank->incarnation, message);
}

int64_t rank_memory_free(const struct cluster *cluster, const struct rank *rank, int opening)
{
    /* Room for one communicator is always left, or a full rank could never hand anything over. */
    int64_t communicators = max64(rank->communicator_count + opening, cluster->rank_count > 1);
    return rank->agent->memory_limit - rank->memory_used -
           (communicators + rank->lingering_communicators) * rank->agent->communicator_bytes;
}

bool rank_is_gpu(const struct rank *rank)
{
    return strcmp(rank->agent->device, "cpu") != 0;
}

/* At most `most`, and between two characters. */
static int length_within(const char *text, size_t most)
{
    size_t length = strnlen(text, most);
    while (length > 0 && utf8_is_continuation(text[length]))
        length--;
    return (int)length;
}

struct rank_label rank_label(const struct rank *rank)
{
    struct rank_label label;
    const Wire__Register *agent = rank->agent;
    snprintf(label.text, sizeof label.text, "rank %u (%.*s, %.*s)", rank->number,
             length_within(agent->node, 200), agent->node, length_within(agent->device, 20),
             agent->device);
    return label;
}

static void note_change(struct cluster *cluster, struct rank *rank)
{
    rank->state_since = cluster->now;
    cluster->generation++;
    cluster->default_is_stale = true;
    cluster->queue_changed = true;
}

void rank_set_down(struct cluster *cluster, struct rank *rank, const char *reason, bool for_good)
{
    rank->peer->rank = NULL;
    rank->peer = NULL;
    rank->reason = reason;
    rank->counters.outages++;
    note_change(cluster, rank);
    log_event(for_good ? LOG_INFO : LOG_WARNING, "%s %s", rank_label(rank).text, reason);
    if (for_good)
        shards_lose(cluster, rank, NULL, 0);
    jobs_lose_uploads(cluster, rank);
    runs_lose_rank(cluster, rank);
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

static bool check_agent(const Wire__Register *agent, struct error *error)
{
    if (!name_check(agent->name, "an agent", error) || !name_check(agent->node, "a node", error) ||
        !name_check(agent->device, "a device", error) ||
        !name_check(agent->data_endpoint, "an endpoint", error))
        return false;
    return (agent->memory_limit > 0 && agent->memory_limit <= 256 * MAX_TENSOR_BYTES &&
            agent->communicator_bytes >= 0 && agent->communicator_bytes <= MAX_TENSOR_BYTES) ||
           fail(error, ERROR_INVALID, "the agent's memory size is not possible");
}

static struct rank *create_rank(struct cluster *cluster, uint32_t number)
{
    struct rank *rank = cluster->ranks[number] = heap_allocate(1, sizeof *rank);
    rank->number = number;
    cluster->rank_count = (int)max64(cluster->rank_count, (int64_t)number + 1);
    return rank;
}

/* An agent named rank-I gets rank I if that is free, so agents that start together can be ordered.
 */
static struct rank *add_rank(struct cluster *cluster, const char *name, struct error *error)
{
    char *end = NULL;
    unsigned long number = strncmp(name, "rank-", 5) == 0 ? strtoul(name + 5, &end, 10) : 0;
    if (!end || *end || number >= MAX_RANKS || cluster->ranks[number])
        for (number = 0; number < MAX_RANKS && cluster->ranks[number];)
            number++;
    if (number == MAX_RANKS) {
        error_set(error, ERROR_BUSY, "the cluster has %d ranks, which is the limit", MAX_RANKS);
        return NULL;
    }
    return create_rank(cluster, number);
}

/* A node goes by its lowest rank. */
static void number_nodes(struct cluster *cluster)
{
    struct node_entry {
        int lowest;
        UT_hash_handle hh;
    } *nodes = NULL, *node;
    for (int number = 0; number < cluster->rank_count; number++) {
        if (!cluster->ranks[number])
            continue;
        const char *name = cluster->ranks[number]->agent->node;
        HASH_FIND_STR(nodes, name, node);
        if (!node) {
            node = ARENA_NEW(cluster->arena, struct node_entry);
            node->lowest = number;
            HASH_ADD_KEYPTR(hh, nodes, name, strlen(name), node);
        }
        cluster->facts[number].node = node->lowest;
    }
    HASH_CLEAR(hh, nodes);
}

static void record_agent(struct cluster *cluster, struct rank *rank, const Wire__Register *agent)
{
    Wire__Register facts = *agent;
    facts.n_values = 0;
    facts.standing = NULL;
    arena_free(&rank->arena);
    rank->agent = wire_copy(&rank->arena, &facts.base);
    cluster->journal.members = SAVING_DUE;
    cluster->facts[rank->number].memory_limit = agent->memory_limit;
    cluster->facts[rank->number].is_gpu = rank_is_gpu(rank);
    number_nodes(cluster);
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
    Wire__ToAgent message = WIRE__TO_AGENT__INIT;
    message.body_case = WIRE__TO_AGENT__BODY_WELCOME;
    message.welcome = body;
    rank_drop_plans(rank);
    agent_send(cluster, rank->peer, rank->incarnation, &message);
}

/* The rank for an agent, which is down or new. NULL if it cannot have one. */
static struct rank *claim_rank(struct cluster *cluster, struct peer *peer, uint64_t incarnation,
                               const Wire__Register *agent, struct error *error)
{
    struct rank *rank = NULL;
    for (int number = 0; number < cluster->rank_count && !rank; number++)
        if (cluster->ranks[number] && strcmp(cluster->ranks[number]->agent->name, agent->name) == 0)
            rank = cluster->ranks[number];
    if (!lineage_admits(cluster, peer, rank, agent, error))
        return NULL;
    if (!rank)
        return add_rank(cluster, agent->name, error);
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

void rank_register(struct cluster *cluster, struct peer *peer, uint64_t incarnation,
                   const Wire__Register *agent)
{
    if (peer->rank)
        return;
    struct error error;
    struct rank *rank =
        check_agent(agent, &error) ? claim_rank(cluster, peer, incarnation, agent, &error) : NULL;
    if (!rank) {
        agent_reject(cluster, peer, incarnation, &error);
        return;
    }
    note_change(cluster, rank);
    /* Otherwise its role is the daemon's to say: a spare that has taken a place keeps it. */
    if (!rank->agent || rank->agent->spare != agent->spare)
        rank->role.spare = agent->spare;
    record_agent(cluster, rank, agent);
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

bool rank_restore(struct cluster *cluster, uint32_t number, const Wire__Register *agent,
                  struct error *error)
{
    if (!agent || number >= MAX_RANKS || cluster->ranks[number])
        return fail(error, ERROR_INVALID, "rank %u is not possible", number);
    if (!check_agent(agent, error))
        return false;
    struct rank *rank = create_rank(cluster, number);
    rank->reason = "was last seen before the daemon started";
    rank->last_heard = cluster->now;
    note_change(cluster, rank);
    record_agent(cluster, rank, agent);
    return true;
}

void rank_remove(struct cluster *cluster, struct rank *rank)
{
    shards_lose(cluster, rank, NULL, 0);
    note_change(cluster, rank);
    cluster->ranks[rank->number] = NULL;
    arena_free(&rank->arena);
    free(rank);
    number_nodes(cluster);
    for (struct group_entry *group = cluster->groups; group; group = group->next)
        group_set_full(cluster, group, group->full, group->full_mesh);
}

void ranks_destroy(struct cluster *cluster)
{
    for (int number = 0; number < cluster->rank_count; number++) {
        if (cluster->ranks[number])
            arena_free(&cluster->ranks[number]->arena);
        free(cluster->ranks[number]);
    }
}
