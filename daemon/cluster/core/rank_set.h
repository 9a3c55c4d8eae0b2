/* A set of ranks. Zeroed, it is empty. */
#ifndef DAEMON_CLUSTER_CORE_RANK_SET_H
#define DAEMON_CLUSTER_CORE_RANK_SET_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "proto/base/limits.h"

struct rank_set {
    int used; /* the words from here on are 0, and the queue's loops need not look at them */
    uint64_t words[MAX_RANKS / 64];
};

static inline void rank_set_add(struct rank_set *set, uint32_t rank)
{
    set->words[rank / 64] |= 1ULL << rank % 64;
    if (set->used <= (int)rank / 64)
        set->used = (int)rank / 64 + 1;
}

static inline bool rank_set_has(const struct rank_set *set, uint32_t rank)
{
    return set->words[rank / 64] >> rank % 64 & 1;
}

static inline void rank_set_join(struct rank_set *set, const struct rank_set *other)
{
    for (int i = 0; i < other->used; i++)
        set->words[i] |= other->words[i];
    if (set->used < other->used)
        set->used = other->used;
}

static inline bool rank_sets_meet(const struct rank_set *a, const struct rank_set *b)
{
    uint64_t common = 0;
    for (int i = 0; i < a->used; i++)
        common |= a->words[i] & b->words[i];
    return common != 0;
}

static inline bool rank_set_is_empty(const struct rank_set *set)
{
    return !rank_sets_meet(set, set);
}

static inline bool rank_sets_equal(const struct rank_set *a, const struct rank_set *b)
{
    return memcmp(a->words, b->words, sizeof a->words) == 0;
}

#endif
