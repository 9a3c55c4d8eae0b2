#include "daemon/cluster/membership/ranks.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proto/base/log.h"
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
    Wire__Rejected rejected = WIRE__REJECTED__INIT;
    rejected.failure = wire_failure(cluster->arena, error);
    rejected.retry = error->code == ERROR_BUSY;
    rejected.wait = error->code == ERROR_DENIED;
    /* The agent may ask again twice a second, so only the first refusal is logged. */
    if (!peer->was_rejected)
        log_event(LOG_WARNING, "refused an agent: %s", error->message);
    peer->was_rejected = true;
    agent_send(cluster, peer, incarnation, WIRE_TO_AGENT(REJECTED, .rejected = &rejected));
}

void rank_flush_frees(struct cluster *cluster, struct rank *rank)
{
    Wire__Ids ids = WIRE__IDS__INIT;
    ids.ids = rank->to_free;
    ids.n_ids = rank->free_count;
    rank->to_free = NULL;
    rank->free_count = 0;
    if (ids.n_ids > 0 && rank->peer)
        agent_send(cluster, rank->peer, rank->incarnation, WIRE_TO_AGENT(FREE, .free = &ids));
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

/* The length of the longest start of the text that has at most `most` bytes of whole characters. */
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

void rank_note_change(struct cluster *cluster, struct rank *rank)
{
    rank->state_since = cluster->now;
    cluster->generation++;
    cluster->default_is_stale = true;
    cluster->queue_changed = true;
}

bool agent_check(const Wire__Register *agent, struct error *error)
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

/* An agent named rank-I gets rank I if that is free, which orders agents that start together. */
struct rank *rank_add(struct cluster *cluster, const char *name, struct error *error)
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

/* A node's number is that of its lowest rank. */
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
        cluster->rank_facts[number].node = node->lowest;
    }
    HASH_CLEAR(hh, nodes);
}

void rank_record_agent(struct cluster *cluster, struct rank *rank, const Wire__Register *agent)
{
    Wire__Register lasting = *agent;
    lasting.n_values = 0;
    lasting.standing = NULL;
    arena_free(&rank->arena);
    rank->agent = wire_copy(&rank->arena, &lasting.base);
    cluster->journal.members = JOURNALING_DUE;
    cluster->rank_facts[rank->number].memory_limit = agent->memory_limit;
    cluster->rank_facts[rank->number].is_gpu = rank_is_gpu(rank);
    number_nodes(cluster);
}

bool rank_restore(struct cluster *cluster, uint32_t number, const Wire__Register *agent,
                  struct error *error)
{
    if (!agent || number >= MAX_RANKS || cluster->ranks[number])
        return fail(error, ERROR_INVALID, "rank %u is not possible", number);
    if (!agent_check(agent, error))
        return false;
    struct rank *rank = create_rank(cluster, number);
    rank->reason = "was last seen before the daemon started";
    rank->last_heard = cluster->now;
    rank_note_change(cluster, rank);
    rank_record_agent(cluster, rank, agent);
    return true;
}

void rank_forget(struct cluster *cluster, struct rank *rank)
{
    rank_note_change(cluster, rank);
    cluster->ranks[rank->number] = NULL;
    arena_free(&rank->arena);
    free(rank);
    number_nodes(cluster);
}

void ranks_destroy(struct cluster *cluster)
{
    for (int number = 0; number < cluster->rank_count; number++) {
        if (cluster->ranks[number])
            arena_free(&cluster->ranks[number]->arena);
        free(cluster->ranks[number]);
    }
}
