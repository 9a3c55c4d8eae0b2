#include "daemon/cluster/membership/communicators.h"

#include <stdlib.h>
#include <string.h>
#include <utlist.h>

enum {
    MAX_IDLE_COMMUNICATORS = 8 /* a rank with this many closes the oldest before it opens another */
};

static bool same_ranks(const struct rank_list *a, const struct rank_list *b)
{
    return a->count == b->count && memcmp(a->ranks, b->ranks, a->count * sizeof *a->ranks) == 0;
}

struct communicator *communicator_find(struct cluster *cluster, const struct rank_list *members)
{
    struct communicator *communicator = cluster->communicators;
    while (communicator && !same_ranks(&communicator->members, members))
        communicator = communicator->next;
    return communicator;
}

bool communicator_is_needed_by(const struct communicator *communicator, const struct plan *plan)
{
    for (size_t i = 0; i < plan->communicator_count; i++)
        if (same_ranks(&plan->communicators[i], &communicator->members))
            return true;
    return false;
}

static void close_except(struct cluster *cluster, struct communicator *communicator,
                         const struct rank_set *closed)
{
    Wire__Ids ids = WIRE__IDS__INIT;
    ids.ids = &communicator->id;
    ids.n_ids = 1;
    for (int member = 0; member < communicator->members.count; member++) {
        struct rank *rank = cluster->ranks[communicator->members.ranks[member]];
        rank->communicator_count--;
        if (!closed || !rank_set_has(closed, rank->number))
            rank_send(cluster, rank, WIRE_TO_AGENT(CLOSE, .close = &ids));
    }
    DL_DELETE(cluster->communicators, communicator);
    arena_free(&communicator->arena);
    free(communicator);
}

void communicators_drop(struct cluster *cluster, const struct rank_set *ranks)
{
    for (struct communicator *communicator = cluster->communicators, *next; communicator;
         communicator = next) {
        next = communicator->next;
        if (rank_sets_meet(&communicator->ranks, ranks))
            close_except(cluster, communicator, ranks);
    }
}

bool communicator_close_idle(struct cluster *cluster, uint32_t rank, const struct plan *plan)
{
    struct communicator *communicator;
    DL_FOREACH (cluster->communicators, communicator) {
        if (communicator->users == 0 && rank_set_has(&communicator->ranks, rank) &&
            !communicator_is_needed_by(communicator, plan)) {
            close_except(cluster, communicator, NULL);
            return true;
        }
    }
    return false;
}

static struct communicator *open_communicator(struct cluster *cluster, const struct plan *plan,
                                              const struct rank_list *members)
{
    struct communicator *communicator = heap_allocate(1, sizeof *communicator);
    struct arena *arena = &communicator->arena;
    communicator->id = cluster->next_id++;
    communicator->members = (struct rank_list){
        members->count, arena_copy(arena, members->ranks, members->count * sizeof *members->ranks)};
    communicator->cards = ARENA_ARRAY(arena, ProtobufCBinaryData, members->count);
    communicator->cards_missing = members->count;

    Wire__Open open = WIRE__OPEN__INIT;
    open.communicator = communicator->id;
    open.size = members->count;
    open.one_node = true;
    for (int member = 0; member < members->count; member++) {
        uint32_t rank = members->ranks[member];
        open.one_node &=
            cluster->rank_facts[rank].node == cluster->rank_facts[members->ranks[0]].node;
        if (cluster->ranks[rank]->communicator_count >= MAX_IDLE_COMMUNICATORS)
            communicator_close_idle(cluster, rank, plan);
    }
    for (; open.member < open.size; open.member++) {
        struct rank *rank = cluster->ranks[members->ranks[open.member]];
        rank_set_add(&communicator->ranks, rank->number);
        rank->communicator_count++;
        rank_send(cluster, rank, WIRE_TO_AGENT(OPEN, .open = &open));
    }
    DL_APPEND(cluster->communicators, communicator);
    return communicator;
}

bool communicators_open(struct cluster *cluster, const struct plan *plan)
{
    bool ready = true;
    for (size_t i = 0; i < plan->communicator_count; i++) {
        const struct communicator *communicator =
            communicator_find(cluster, &plan->communicators[i]);
        if (!communicator)
            communicator = open_communicator(cluster, plan, &plan->communicators[i]);
        ready &= communicator->cards_missing == 0;
    }
    return ready;
}

const struct rank *communicators_laggard(struct cluster *cluster, const struct plan *plan)
{
    for (size_t i = 0; i < plan->communicator_count; i++) {
        const struct communicator *communicator =
            communicator_find(cluster, &plan->communicators[i]);
        for (int member = 0; communicator && member < communicator->members.count; member++) {
            const struct rank *rank = cluster->ranks[communicator->members.ranks[member]];
            if (!communicator->cards[member].data && rank->run_count == 0)
                return rank;
        }
    }
    return NULL;
}

struct communicator *communicator_use(struct cluster *cluster, const struct rank_list *members)
{
    struct communicator *communicator = communicator_find(cluster, members);
    Wire__Connect connect = WIRE__CONNECT__INIT;
    connect.communicator = communicator->id;
    connect.cards = communicator->cards;
    connect.n_cards = members->count;
    for (int member = 0; !communicator->connected && member < members->count; member++)
        rank_send(cluster, cluster->ranks[members->ranks[member]],
                  WIRE_TO_AGENT(CONNECT, .connect = &connect));
    communicator->connected = true;
    communicator->users++;
    DL_DELETE(cluster->communicators, communicator);
    DL_APPEND(cluster->communicators, communicator);
    return communicator;
}

void communicator_take_card(struct cluster *cluster, struct rank *rank, const Wire__Card *card)
{
    struct communicator *communicator;
    DL_SEARCH_SCALAR(cluster->communicators, communicator, id, card->communicator);
    for (int member = 0; communicator && member < communicator->members.count; member++) {
        ProtobufCBinaryData *slot = &communicator->cards[member];
        if (communicator->members.ranks[member] != rank->number || slot->data)
            continue;
        slot->len = card->card.len;
        slot->data = arena_copy(&communicator->arena, card->card.data, card->card.len);
        cluster->queue_changed |= --communicator->cards_missing == 0;
    }
}
