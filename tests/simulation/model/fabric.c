#include "tests/simulation/model/fabric.h"

#include <string.h>

#include "proto/tensor/primitive.h"
#include "tests/simulation/model/world.h"

/* A member's side of one transfer. */
struct posting {
    uint64_t run;
    uint32_t kind;
    ProtobufCBinaryData data;
};

struct postings {
    struct posting *items;
    size_t count, finished;
};

struct seat {
    const struct agent *agent; /* It is NULL unless the member has its end open. */
    bool joined, left;
    struct postings collectives, sends[MOST_AGENTS], receives[MOST_AGENTS];
};

struct channel_model {
    uint64_t id;
    uint32_t size;
    struct seat seats[MOST_AGENTS];
    struct channel_model *next;
};

/* An agent's place in a communicator. */
struct place {
    struct channel_model *channel;
    uint32_t member;
};

void fabric_open(const struct agent *agent, const Wire__Open *open)
{
    struct channel_model *channel;
    LL_SEARCH_SCALAR(model.channels, channel, id, open->communicator);
    if (!channel) {
        channel = ARENA_NEW(&model.arena, struct channel_model);
        channel->id = open->communicator;
        channel->size = open->size;
        LL_PREPEND(model.channels, channel);
    }
    struct seat *seat = &channel->seats[open->member];
    RULE(communicator_id_is_new, !seat->agent && !seat->left, "a communicator's id was used twice");
    seat->agent = agent;
}

static struct place place_in(const struct agent *agent, uint64_t id)
{
    struct channel_model *channel;
    LL_SEARCH_SCALAR(model.channels, channel, id, id);
    uint32_t member = 0;
    while (channel && member < channel->size && channel->seats[member].agent != agent)
        member++;
    RULE(communicator_is_open, channel && member < channel->size,
         "%s is to use a communicator that it does not have", agent->name);
    return (struct place){channel, member};
}

static struct place place_for(const struct agent *agent, const Wire__Transfer *transfer)
{
    return place_in(agent, agent->execution.run->communicators[transfer->communicator]);
}

static enum meeting await(enum meeting meeting, const struct seat *seat, bool has_come)
{
    if (has_come || meeting == MEETING_BROKEN)
        return meeting;
    return seat->left ? MEETING_BROKEN : MEETING_WAITS;
}

enum meeting fabric_connect(const struct agent *agent, uint64_t id)
{
    struct place place = place_in(agent, id);
    struct seat *seats = place.channel->seats;
    seats[place.member].joined = true;
    enum meeting meeting = MEETING_DONE;
    for (uint32_t i = 0; i < place.channel->size; i++)
        meeting = await(meeting, &seats[i], seats[i].joined);
    return meeting;
}

static bool is_collective(const Wire__Transfer *transfer)
{
    return transfer->kind != TRANSFER_SEND && transfer->kind != TRANSFER_RECEIVE;
}

static struct postings *own_side(struct place place, const Wire__Transfer *transfer)
{
    struct seat *seat = &place.channel->seats[place.member];
    if (is_collective(transfer))
        return &seat->collectives;
    return &(transfer->kind == TRANSFER_SEND ? seat->sends : seat->receives)[transfer->peer];
}

/* Returns a member's side of the transfer, or NULL if that member takes no part. */
static const struct postings *other_side(struct place place, const Wire__Transfer *transfer,
                                         uint32_t member)
{
    const struct seat *seat = &place.channel->seats[member];
    if (is_collective(transfer))
        return &seat->collectives;
    if (member != transfer->peer)
        return NULL;
    return &(transfer->kind == TRANSFER_SEND ? seat->receives : seat->sends)[place.member];
}

void fabric_post(const struct agent *agent, const Wire__Communicate *step)
{
    for (size_t i = 0; i < step->n_transfers; i++) {
        const Wire__Transfer *transfer = step->transfers[i];
        struct place place = place_for(agent, transfer);
        RULE(communicator_is_connected, place.channel->seats[place.member].joined,
             "%s is to use a communicator before Connect", agent->name);
        ProtobufCBinaryData data = execution_bytes(&agent->execution, transfer->source);
        data.data = arena_copy(&model.arena, data.data, data.len);
        struct postings *own = own_side(place, transfer);
        *ARENA_APPEND(&model.arena, own->items, own->count) =
            (struct posting){agent->last_run, transfer->kind, data};
    }
}

static void add_integers(ProtobufCBinaryData target, const uint8_t *source)
{
    for (size_t i = 0; i < target.len / sizeof(uint32_t); i++)
        ((uint32_t *)target.data)[i] += ((const uint32_t *)source)[i];
}

/* Puts one member's part of a transfer into this member's target. */
static void take_part(struct place place, const Wire__Transfer *transfer, uint32_t member,
                      ProtobufCBinaryData part, ProtobufCBinaryData target)
{
    if (target.len == 0 || part.len == 0)
        return;
    if (transfer->kind == TRANSFER_ALL_GATHER) {
        memcpy(target.data + member * part.len, part.data, part.len);
    } else if (transfer->kind == TRANSFER_RECEIVE || transfer->kind == TRANSFER_BROADCAST) {
        if (member == transfer->peer)
            memcpy(target.data, part.data, target.len);
    } else {
        if (member == 0)
            memset(target.data, 0, target.len);
        bool scatters = transfer->kind == TRANSFER_REDUCE_SCATTER;
        add_integers(target, part.data + (scatters ? place.member * target.len : 0));
    }
}

static void finish(const struct agent *agent, const Wire__Transfer *transfer)
{
    struct place place = place_for(agent, transfer);
    size_t turn = own_side(place, transfer)->finished++;
    for (uint32_t member = 0; member < place.channel->size; member++) {
        const struct postings *other = other_side(place, transfer, member);
        if (!other)
            continue;
        const struct posting *posting = &other->items[turn];
        RULE(peers_meet_at_one_transfer,
             posting->run == agent->last_run &&
                 (!is_collective(transfer) || posting->kind == transfer->kind),
             "%s is at another transfer than its peers", agent->name);
        take_part(place, transfer, member, posting->data,
                  execution_bytes(&agent->execution, transfer->target));
    }
}

enum meeting fabric_poll(const struct agent *agent, const Wire__Communicate *step)
{
    enum meeting meeting = MEETING_DONE;
    for (size_t i = 0; i < step->n_transfers && meeting == MEETING_DONE; i++) {
        const Wire__Transfer *transfer = step->transfers[i];
        struct place place = place_for(agent, transfer);
        size_t posted = own_side(place, transfer)->count;
        for (uint32_t member = 0; member < place.channel->size; member++) {
            const struct postings *other = other_side(place, transfer, member);
            meeting =
                await(meeting, &place.channel->seats[member], !other || other->count >= posted);
        }
    }
    for (size_t i = 0; i < step->n_transfers && meeting == MEETING_DONE; i++)
        finish(agent, step->transfers[i]);
    return meeting;
}

void fabric_leave(const struct agent *agent, uint64_t id)
{
    for (struct channel_model *channel = model.channels; channel; channel = channel->next) {
        for (uint32_t i = 0; (id == 0 || id == channel->id) && i < channel->size; i++) {
            if (channel->seats[i].agent == agent) {
                channel->seats[i].agent = NULL;
                channel->seats[i].left = true;
            }
        }
    }
}

int fabric_seats_of(const struct agent *agent)
{
    int count = 0;
    for (const struct channel_model *channel = model.channels; channel; channel = channel->next)
        for (uint32_t i = 0; i < channel->size; i++)
            count += channel->seats[i].agent == agent;
    return count;
}
