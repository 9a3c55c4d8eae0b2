#include "agent/execute/communicators.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <utlist.h>

struct membership *communicators_find(const struct communicators *communicators, uint64_t id)
{
    struct membership *membership;
    LL_SEARCH_SCALAR(communicators->list, membership, id, id);
    return membership;
}

bool communicators_open(struct communicators *communicators, const Wire__Open *open,
                        struct card *card, struct error *error)
{
    const struct agent *agent = communicators->agent;
    if (open->size < 2 || open->size > MAX_RANKS || open->member >= open->size ||
        communicators_find(communicators, open->communicator))
        return fail(error, ERROR_PROTOCOL, "communicator %" PRIu64 " cannot have member %u of %u",
                    open->communicator, open->member, open->size);
    struct membership made = {open->communicator, .member = (int)open->member,
                              .size = (int)open->size};
    made.communicator = agent->backend->communicator_open(agent->device, made.member, made.size,
                                                          open->one_node, card, error);
    if (!made.communicator)
        return false;
    struct membership *membership = heap_allocate(1, sizeof *membership);
    *membership = made;
    LL_PREPEND(communicators->list, membership);
    return true;
}

bool communicators_connect(struct communicators *communicators, const Wire__Connect *connect,
                           struct error *error)
{
    const struct agent *agent = communicators->agent;
    struct membership *membership = communicators_find(communicators, connect->communicator);
    if (!membership || membership->connected || connect->n_cards != (size_t)membership->size)
        return fail(error, ERROR_PROTOCOL, "communicator %" PRIu64 " is not open for %zu members",
                    connect->communicator, connect->n_cards);
    for (size_t i = 0; i < connect->n_cards; i++)
        if (connect->cards[i].len > MAX_CARD_BYTES)
            return fail(error, ERROR_PROTOCOL, "the card of member %zu is too long", i);
    struct card *cards = heap_allocate(connect->n_cards, sizeof *cards);
    for (size_t i = 0; i < connect->n_cards; i++) {
        cards[i].size = connect->cards[i].len;
        if (cards[i].size)
            memcpy(cards[i].data, connect->cards[i].data, cards[i].size);
    }
    membership->connected =
        agent->backend->communicator_connect(agent->device, membership->communicator, cards, error);
    free(cards);
    return membership->connected;
}

static bool is_among(const Wire__Ids *ids, uint64_t id)
{
    for (size_t i = 0; i < ids->n_ids; i++)
        if (ids->ids[i] == id)
            return true;
    return false;
}

void communicators_close(struct communicators *communicators, const Wire__Ids *ids)
{
    struct arena arena = {0};
    struct communicator **closing = NULL;
    size_t count = 0;
    struct membership *membership, *next, *kept = NULL;
    LL_FOREACH_SAFE (communicators->list, membership, next) {
        if (ids && !is_among(ids, membership->id)) {
            LL_PREPEND(kept, membership);
            continue;
        }
        *ARENA_APPEND(&arena, closing, count) = membership->communicator;
        free(membership);
    }
    communicators->list = kept;
    if (count)
        communicators->agent->backend->communicators_close(communicators->agent->device, closing,
                                                           count);
    arena_free(&arena);
}
