#include <stdlib.h>

#include "tests/backend/cases.h"
#include "tests/backend/launch.h"
#include "tests/backend/tensor.h"

enum {
    STUCK_COUNT = 300000
};

/* The tensors of a launch that gets stuck, because it needs the last rank and that never joins
 * in. */
struct stuck {
    struct tensor source, targets[2];
};

static void stuck_create(struct stuck *stuck)
{
    stuck->source = tensor_random(view_flat(DTYPE_F32, 0, STUCK_COUNT), number_random);
    for (int i = 0; i < COUNT(stuck->targets); i++)
        stuck->targets[i] = tensor_poisoned(stuck->source.operand.view);
    require_success(backend->finish(device, &failure));
}

/* Launches an all-reduce on the first group, and a receive on the second if there is one. */
static bool stuck_run(const struct stuck *stuck, const struct group *groups, int count)
{
    const struct operand *bytes = &stuck->targets[1].operand;
    struct transfer transfers[] = {
        {TRANSFER_ALL_REDUCE, groups[0].communicator, 0, REDUCTION_SUM, stuck->source.operand,
         stuck->targets[0].operand},
        {TRANSFER_RECEIVE, groups[count - 1].communicator, rank_count - 1,
         .target = {bytes->buffer, view_flat(DTYPE_U8, bytes->view.offset * 4, STUCK_COUNT)}},
    };
    harness_describe("rank %d, waiting for rank %d", rank, rank_count - 1);
    return PERFORM(COMMUNICATE, .transfers = transfers, .transfer_count = (size_t)count) &&
           backend->finish(device, &failure);
}

/* Failed work may leave anything in its targets, but nothing around them. */
static void stuck_destroy(struct stuck *stuck)
{
    for (int i = 0; i < COUNT(stuck->targets); i++) {
        tensor_download(&stuck->targets[i]);
        tensor_destroy(&stuck->targets[i]);
    }
    tensor_destroy(&stuck->source);
}

/* Closes the communicators and recovers as the executor does, with the signal still raised. */
static void discard_and_recover(struct group *groups, int count)
{
    struct communicator *communicators[2];
    for (int i = 0; i < count; i++)
        communicators[i] = groups[i].communicator;
    backend->communicators_close(device, communicators, (size_t)count);
    require_success(backend->recover(device, &failure));
    abort_lower();
}

static void expect_cancelled(bool succeeded, bool peer_may_be_gone)
{
    require(!succeeded, "work that lacks a rank succeeded");
    require(failure.code == ERROR_CANCELLED || (peer_may_be_gone && failure.code == ERROR_PEER),
            "the error has code %d: %s", failure.code, failure.message);
}

static void check_a_new_group(int size)
{
    struct group group = group_of_first(size);
    random_seed(100);
    group_form(&group, true);
    launch_check_every_kind(&group, 5000);
    group_close(&group);
}

static void last_rank_stays_away(void)
{
    for (int round = 0; round < 2; round++) {
        struct group groups[] = {group_of_first(rank_count), group_of_first(rank_count)};
        random_seed(101);
        for (int g = 0; g < COUNT(groups); g++) {
            group_form(&groups[g], true);
            /* A library may connect on first use, so one round has none before the wait. */
            if (round == 1)
                launch_check_every_kind(&groups[g], 100);
        }
        struct stuck stuck;
        stuck_create(&stuck);
        group_meet(&groups[0]);
        if (rank < rank_count - 1) {
            abort_raise_soon();
            expect_cancelled(stuck_run(&stuck, groups, COUNT(groups)), rank_count > 2);
            discard_and_recover(groups, COUNT(groups));
            group_meet(&groups[0]);
        } else {
            group_meet(&groups[0]);
            abort_raise();
            discard_and_recover(groups, COUNT(groups));
        }
        stuck_destroy(&stuck);
        check_a_new_group(rank_count);
    }
}

START_TEST(a_wait_for_an_absent_peer_is_aborted)
{
    ranks_run(_i, NULL, last_rank_stays_away);
}
END_TEST

static void last_rank_never_connects(void)
{
    struct group group = group_of_first(rank_count);
    struct stuck stuck;
    stuck_create(&stuck);
    struct card *cards = group_open(&group, true);
    if (rank < rank_count - 1) {
        abort_raise_soon();
        bool connected = backend->communicator_connect(device, group.communicator, cards, &failure);
        expect_cancelled(connected && stuck_run(&stuck, &group, 1), rank_count > 2);
    } else {
        abort_raise();
    }
    group_meet(&group);
    discard_and_recover(&group, 1);
    free(cards);
    stuck_destroy(&stuck);
    check_a_new_group(rank_count);
}

START_TEST(forming_a_group_is_aborted)
{
    ranks_run(_i, NULL, last_rank_never_connects);
}
END_TEST

static void last_rank_is_killed(void)
{
    struct group group = group_of_first(rank_count);
    random_seed(102);
    group_form(&group, true);
    launch_check_every_kind(&group, 5000);
    struct stuck stuck;
    stuck_create(&stuck);
    group_meet(&group);
    if (rank == rank_count - 1)
        rank_die();
    abort_raise_soon();
    expect_cancelled(stuck_run(&stuck, &group, 1), true);
    discard_and_recover(&group, 1);
    stuck_destroy(&stuck);
    if (rank_count > 2)
        check_a_new_group(rank_count - 1);
}

START_TEST(survivors_of_a_killed_peer_regroup)
{
    ranks_run(_i, NULL, last_rank_is_killed);
}
END_TEST

void failure_tests(TCase *tests)
{
    const TTest *const list[] = {
        a_wait_for_an_absent_peer_is_aborted,
        forming_a_group_is_aborted,
        survivors_of_a_killed_peer_regroup,
    };
    for (int test = 0; test < COUNT(list); test++)
        for (int count = 2; count <= 4; count += 2)
            if (ranks_allowed(count, list[test]->name))
                tcase_add_loop_test(tests, list[test], count, count + 1);
}
