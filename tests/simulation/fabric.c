/* Communicators. No data moves: a transfer ends when all who take part have come to it. */
#include "proto/primitive.h"
#include "tests/simulation/model.h"

struct collective {
    uint64_t run;
    uint32_t kind;
};

struct seat {
    const struct agent *agent; /* while it has its end open */
    bool joined, left;
    size_t collectives, sends[AGENTS], receives[AGENTS]; /* that it has come to */
};

struct channel_model {
    uint64_t id;
    uint32_t size;
    struct seat seats[AGENTS];
    struct collective *collectives;
    size_t collective_count;
    struct channel_model *next;
};

void fabric_open(const struct agent *agent, const Wire__Open *open)
{
    struct channel_model *channel;
    LL_SEARCH_SCALAR(model.channels, channel, id, open->communicator);
    if (!channel) {
        channel = ARENA_NEW(&model.arena, struct channel_model);
        *channel = (struct channel_model){open->communicator, open->size};
        LL_PREPEND(model.channels, channel);
    }
    struct seat *seat = &channel->seats[open->member];
    REQUIRE(!seat->agent && !seat->left, "a communicator's id was used twice");
    seat->agent = agent;
}

static struct channel_model *channel_of(const struct agent *agent, uint64_t id, uint32_t *member)
{
    struct channel_model *channel;
    LL_SEARCH_SCALAR(model.channels, channel, id, id);
    for (*member = 0; channel && *member < channel->size; ++*member)
        if (channel->seats[*member].agent == agent)
            return channel;
    world_abort("agent %d is to use a communicator that it does not have", agent->number);
}

static enum meeting await(enum meeting meeting, const struct seat *seat, bool has_come)
{
    if (has_come || meeting == MEETING_BROKEN)
        return meeting;
    return seat->left ? MEETING_BROKEN : MEETING_WAITS;
}

enum meeting fabric_connect(const struct agent *agent, uint64_t id)
{
    uint32_t member;
    struct channel_model *channel = channel_of(agent, id, &member);
    channel->seats[member].joined = true;
    enum meeting meeting = MEETING_DONE;
    for (uint32_t i = 0; i < channel->size; i++)
        meeting = await(meeting, &channel->seats[i], channel->seats[i].joined);
    return meeting;
}

void fabric_post(const struct agent *agent, const Wire__Run *run, const Wire__Transfer *transfer)
{
    uint32_t member;
    struct channel_model *channel =
        channel_of(agent, run->communicators[transfer->communicator], &member);
    struct seat *seat = &channel->seats[member];
    REQUIRE(seat->joined, "agent %d is to use a communicator before Connect", agent->number);
    if (transfer->kind == TRANSFER_SEND || transfer->kind == TRANSFER_RECEIVE) {
        (transfer->kind == TRANSFER_SEND ? seat->sends : seat->receives)[transfer->peer]++;
        return;
    }
    if (seat->collectives == channel->collective_count)
        *ARENA_APPEND(&model.arena, channel->collectives, channel->collective_count) =
            (struct collective){run->id, transfer->kind};
    const struct collective *first = &channel->collectives[seat->collectives++];
    REQUIRE(first->run == run->id && first->kind == transfer->kind,
            "agent %d is at another collective than its peers", agent->number);
}

enum meeting fabric_poll(const struct agent *agent, const Wire__Run *run,
                         const Wire__Transfer *transfer)
{
    uint32_t member;
    const struct channel_model *channel =
        channel_of(agent, run->communicators[transfer->communicator], &member);
    const struct seat *own = &channel->seats[member];
    const struct seat *peer = &channel->seats[transfer->peer];
    if (transfer->kind == TRANSFER_SEND)
        return await(MEETING_DONE, peer, peer->receives[member] >= own->sends[transfer->peer]);
    if (transfer->kind == TRANSFER_RECEIVE)
        return await(MEETING_DONE, peer, peer->sends[member] >= own->receives[transfer->peer]);
    enum meeting meeting = MEETING_DONE;
    for (uint32_t i = 0; i < channel->size; i++)
        meeting =
            await(meeting, &channel->seats[i], channel->seats[i].collectives >= own->collectives);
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
