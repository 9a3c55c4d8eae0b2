#include "tests/backend/cases.h"
#include "tests/backend/launch.h"
#include "tests/backend/number.h"

static const int sizes[] = {2, 3, 4, 8};

/* Draws a count of elements, which is often less than the number of members. */
static int64_t random_count(void)
{
    return random_between(1, 1 << random_between(0, 12));
}

static void check_every_reduction(const struct group *group, enum transfer_kind kind)
{
    for (enum dtype dtype = 0; dtype < (int)ARITHMETIC_TYPES; dtype++) {
        for (enum reduction reduction = REDUCTION_SUM; reduction < REDUCTION_COUNT; reduction++) {
            bool orders = reduction == REDUCTION_MAX || reduction == REDUCTION_MIN;
            if (reduction == REDUCTION_AVG || (orders && dtype_is_float(dtype)) ||
                dtype_size(dtype) == 2)
                continue;
            struct exchange exchange = exchange_random(kind, group, random_count());
            exchange.dtype = dtype;
            exchange.reduction = reduction;
            launch_check(&exchange, 1);
        }
    }
}

static void one_transfer_at_a_time(void)
{
    struct group group = group_of_first(rank_count);
    random_seed(60 + rank_count);
    group_form(&group, true);
    check_every_reduction(&group, TRANSFER_ALL_REDUCE);
    check_every_reduction(&group, TRANSFER_REDUCE_SCATTER);
    check_every_reduction(&group, TRANSFER_REDUCE);
    for (int round = 0; round < 6 * TRANSFER_KIND_COUNT; round++) {
        struct exchange exchange =
            exchange_random(round % TRANSFER_KIND_COUNT, &group, random_count());
        launch_check(&exchange, 1);
    }
    group_close(&group);
}

START_TEST(every_transfer_and_reduction_is_right)
{
    ranks_run(sizes[_i], NULL, one_transfer_at_a_time);
}
END_TEST

static void long_transfers(void)
{
    struct group group = group_of_first(rank_count);
    random_seed(70 + rank_count);
    group_form(&group, true);
    for (enum transfer_kind kind = TRANSFER_RECEIVE; kind < TRANSFER_KIND_COUNT; kind++) {
        struct exchange exchange = exchange_random(kind, &group, 0);
        if (exchange.dtype != DTYPE_U8)
            exchange.dtype = DTYPE_I64;
        int64_t bytes = (exchange.dtype == DTYPE_U8 ? 2500000 : 9000000) / rank_count;
        if (kind == TRANSFER_ALL_GATHER || kind == TRANSFER_REDUCE_SCATTER)
            bytes /= rank_count;
        exchange.count = bytes / dtype_size(exchange.dtype) + 1;
        launch_check(&exchange, 1);
    }
    group_close(&group);
}

START_TEST(long_transfers_are_right)
{
    ranks_run(sizes[_i], NULL, long_transfers);
}
END_TEST

static void many_transfers_at_once(void)
{
    struct group groups[] = {
        group_of_first(rank_count),
        {.size = rank_count},
        {2, {rank_count - 1, 0}},
        {.size = (int)max64(2, rank_count - 1)},
    };
    for (int member = 0; member < rank_count; member++) {
        groups[1].ranks[member] = rank_count - 1 - member;
        groups[3].ranks[member] = (member + 1) % rank_count;
    }
    random_seed(80 + rank_count);
    for (int g = 0; g < COUNT(groups); g++)
        group_form(&groups[g], true);

    struct exchange exchanges[200];
    for (int count = 8; count <= COUNT(exchanges); count *= 5) {
        for (int i = 0; i < count; i++) {
            const struct group *group = &groups[random_between(0, COUNT(groups) - 1)];
            enum transfer_kind kind = random_between(0, TRANSFER_KIND_COUNT - 1);
            exchanges[i] = exchange_random(kind, group, i % 50 == 7 ? 40000 : random_count());
        }
        launch_check(exchanges, count);
    }
    for (int g = 0; g < COUNT(groups); g++)
        group_close(&groups[g]);
}

START_TEST(one_launch_spans_overlapping_communicators)
{
    ranks_run(sizes[_i], NULL, many_transfers_at_once);
}
END_TEST

/* Every rank lists all its sends before its receives, which hangs a back end that takes them one
 * at a time. The group is formed as one that spans nodes. */
static void everyone_sends_first(void)
{
    struct group group = group_of_first(rank_count);
    random_seed(90);
    group_form(&group, false);
    struct exchange exchanges[MOST_RANKS * MOST_RANKS];
    int count = 0;
    for (int turn = 0; turn < rank_count; turn++) {
        int sender = (rank + turn) % rank_count;
        for (int receiver = 0; receiver < rank_count; receiver++)
            if (receiver != sender)
                exchanges[count++] = (struct exchange){TRANSFER_SEND,
                                                       DTYPE_U8,
                                                       &group,
                                                       600000 / rank_count + sender,
                                                       .root = sender,
                                                       .receiver = receiver,
                                                       .salt = (uint64_t)receiver << 40};
    }
    launch_check(exchanges, count);
    group_close(&group);
}

START_TEST(sends_need_not_meet_their_receives_in_turn)
{
    ranks_run(sizes[_i], NULL, everyone_sends_first);
}
END_TEST

void transfer_tests(TCase *tests)
{
    const TTest *const list[] = {
        every_transfer_and_reduction_is_right,
        long_transfers_are_right,
        one_launch_spans_overlapping_communicators,
        sends_need_not_meet_their_receives_in_turn,
    };
    for (int test = 0; test < COUNT(list); test++)
        for (int i = 0; i < COUNT(sizes); i++)
            if (ranks_allowed(sizes[i], list[test]->name))
                tcase_add_loop_test(tests, list[test], i, i + 1);
}
