/* On one node, the CPU back end reads long messages out of their senders' memory, if it may. */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "tests/backend/cases.h"
#include "tests/backend/launch.h"
#include "tests/backend/tensor.h"

enum {
    MIB = 1 << 20
};

static void forbid_reading_on_rank_0(void)
{
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    const struct sock_fprog filter = {COUNT(rules), rules};
    require(rank != 0 || (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
                          prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0),
            "cannot filter system calls");
}

static void long_transfers(void)
{
    struct group group = group_of_first(rank_count);
    random_seed(125);
    group_form(&group, true);
    launch_check_every_kind(&group, 70000);
    group_close(&group);
}

START_TEST(a_member_that_may_not_read_its_peers_is_sent_copies)
{
    ranks_run(3, forbid_reading_on_rank_0, long_transfers);
}
END_TEST

static void reductions_past_the_cache(void)
{
    struct group group = group_of_first(rank_count);
    random_seed(124);
    group_form(&group, true);
    for (enum transfer_kind kind = TRANSFER_ALL_REDUCE; kind <= TRANSFER_REDUCE; kind++) {
        struct exchange exchange = exchange_random(kind, &group, MIB + 3);
        exchange.dtype = DTYPE_I64;
        launch_check(&exchange, 1);
    }
    group_close(&group);
}

START_TEST(results_that_bypass_the_cache_are_right)
{
    ranks_run(2, forbid_reading_on_rank_0, reductions_past_the_cache);
}
END_TEST

/* The sender's buffer is still mapped when the receiver comes, but may hold anything by then. */
static void sender_gives_up_first(void)
{
    struct group group = group_of_first(rank_count);
    group_form(&group, true);
    struct tensor tensor = tensor_poisoned(view_flat(DTYPE_U8, 0, MIB));
    struct transfer transfer = {.kind = rank == 0 ? TRANSFER_SEND : TRANSFER_RECEIVE,
                                .communicator = group.communicator,
                                .peer = 1 - rank,
                                .source = tensor.operand,
                                .target = tensor.operand};
    group_meet(&group);
    for (int turn = 0; turn < rank_count; turn++) {
        if (turn == rank) {
            abort_raise_soon();
            require(!PERFORM(COMMUNICATE, .transfers = &transfer, .transfer_count = 1),
                    "half a transfer ended");
        }
        group_meet(&group);
    }
    backend->communicators_close(device, &group.communicator, 1);
    require_success(backend->recover(device, &failure));
    abort_lower();
    tensor_destroy(&tensor);
}

START_TEST(a_message_that_was_given_up_is_not_received)
{
    ranks_run(2, NULL, sender_gives_up_first);
}
END_TEST

void pull_tests(TCase *tests)
{
    if (!ranks_allowed(3, "the CPU's pulls"))
        return;
    tcase_add_test(tests, a_member_that_may_not_read_its_peers_is_sent_copies);
    tcase_add_test(tests, results_that_bypass_the_cache_are_right);
    tcase_add_test(tests, a_message_that_was_given_up_is_not_received);
}
