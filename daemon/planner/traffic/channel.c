#include "daemon/planner/traffic/channel.h"

#include <string.h>

struct channel *channel_of(struct builder *builder, struct rank_list members)
{
    struct channel *channel = ARENA_NEW(builder->arena, struct channel);
    channel->members = members;
    return channel;
}

struct channel *channel_between(struct builder *builder, const struct group *a,
                                const struct group *b)
{
    if (a == b)
        return channel_of(builder, a->members);
    bool *included = ARENA_ARRAY(builder->arena, bool, builder->planner->world->rank_count);
    for (int member = 0; member < a->members.count; member++)
        included[a->members.ranks[member]] = true;
    for (int member = 0; member < b->members.count; member++)
        included[b->members.ranks[member]] = true;
    uint32_t *ranks = ARENA_ARRAY(builder->arena, uint32_t, a->members.count + b->members.count);
    struct rank_list both = {.ranks = ranks};
    for (int rank = 0; rank < builder->planner->world->rank_count; rank++)
        if (included[rank])
            ranks[both.count++] = rank;
    /* A group that covers the other probably has its communicator already. */
    const struct rank_list *larger =
        a->members.count >= b->members.count ? &a->members : &b->members;
    struct channel *channel = channel_of(builder, both.count == larger->count ? *larger : both);
    channel->mixes_back_ends = a->on_gpus != b->on_gpus;
    return channel;
}

void channel_open(struct builder *builder, struct channel *channel)
{
    if (channel->member_of)
        return;
    if (channel->mixes_back_ends)
        (void)planner_fail(
            builder->planner, ERROR_INVALID,
            "this would move data between CPU and GPU ranks, which share no communicator; "
            "get the tensor and put it in the other group");
    const struct rank_list *members = &channel->members;
    size_t bytes = members->count * sizeof *members->ranks;
    channel->member_of = ARENA_ARRAY(builder->arena, int, builder->planner->world->rank_count);
    for (int member = 0; member < members->count; member++) {
        channel->member_of[members->ranks[member]] = member;
        planner_use_rank(builder->planner, members->ranks[member]);
    }
    struct plan *plan = builder->planner->plan;
    for (; (size_t)channel->index < plan->communicator_count; channel->index++) {
        const struct rank_list *known = &plan->communicators[channel->index];
        if (known->count == members->count && memcmp(known->ranks, members->ranks, bytes) == 0)
            return;
    }
    *ARENA_APPEND(&plan->arena, plan->communicators, plan->communicator_count) =
        (struct rank_list){members->count, arena_copy(&plan->arena, members->ranks, bytes)};
}
