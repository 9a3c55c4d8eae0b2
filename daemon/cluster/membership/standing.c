#include "daemon/cluster/membership/standing.h"

#include <inttypes.h>
#include <stdlib.h>

Wire__Standing *rank_standing(struct cluster *cluster, const struct rank *rank)
{
    Wire__Standing *standing = WIRE_NEW(cluster->arena, wire__standing);
    standing->epoch = cluster->lineage.latest.epoch;
    standing->revision = cluster->lineage.latest.number;
    standing->seat = rank->seat;
    return standing;
}

static void send_standing(struct cluster *cluster, struct rank *rank)
{
    rank_send(cluster, rank, WIRE_TO_AGENT(STANDING, .standing = rank_standing(cluster, rank)));
}

void standing_announce(struct cluster *cluster)
{
    if (!lineage_advance(&cluster->lineage, cluster->options.epoch))
        return;
    for (int number = 0; number < cluster->rank_count; number++)
        if (cluster->ranks[number])
            send_standing(cluster, cluster->ranks[number]);
}

/* An agent that is two revisions behind has stalled, and holds up no more writes. */
bool standing_is_awaited(const struct cluster *cluster)
{
    for (int number = 0; number < cluster->rank_count; number++) {
        const struct rank *rank = cluster->ranks[number];
        if (rank && rank->peer && rank->confirmed_revision == cluster->lineage.previous_number)
            return true;
    }
    return false;
}

void rank_take_new_seat(struct cluster *cluster, struct rank *rank)
{
    rank->seat = cluster->next_id++;
    cluster->journal.members = JOURNALING_DUE;
    send_standing(cluster, rank);
}

bool rank_has_seat_of(const struct rank *rank, const Wire__Register *agent)
{
    return rank->seat == (agent->standing ? agent->standing->seat : 0);
}

static bool check_descent(const struct cluster *cluster, const Wire__Register *agent,
                          struct error *error)
{
    if (agent->cluster != cluster->options.cluster)
        return fail(error, ERROR_DENIED,
                    "this agent holds shards for a daemon with another state folder; start tshardd "
                    "with that --state-dir, or restart the agent to give the shards up");
    const Wire__Standing *seen = agent->standing;
    if (!seen ||
        lineage_includes(&cluster->lineage, (struct revision){seen->epoch, seen->revision}))
        return true;
    return fail(error, ERROR_DENIED,
                "the daemon's state folder is an older or a forked copy: it lacks revision %" PRIu64
                " of the catalog, which this agent has seen; start tshardd with the newest "
                "--state-dir, or restart the agent to give its shards up",
                seen->revision);
}

bool standing_admits(struct cluster *cluster, struct peer *peer, struct rank *rank,
                     const Wire__Register *agent, struct error *error)
{
    free(peer->refusal);
    peer->refusal = NULL;
    if (agent->n_values == 0 || check_descent(cluster, agent, error))
        return true;
    peer->refusal = heap_string(arena_format(cluster->arena, "\"%s\" on %s has not joined: %s",
                                             agent->name, agent->node, error->message));
    if (rank && !rank->peer) {
        rank->reason = "refused the daemon's state folder";
        /* The agent is alive and has its shards, so no spare is to take its place. */
        rank->has_left = false;
        rank->last_heard = cluster->now;
    }
    return false;
}

const char *standing_trouble(struct cluster *cluster)
{
    const char *first = NULL;
    size_t count = 0;
    for (const struct peer *peer = cluster->peers; peer; peer = peer->hh.next)
        if (peer->refusal && count++ == 0)
            first = peer->refusal;
    return count > 1 ? arena_format(cluster->arena, "%s (%zu agents are waiting)", first, count)
                     : first;
}
