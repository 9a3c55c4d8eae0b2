/* What only the CPU back end promises: its threads, its memory, and its transports. */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/shm.h>
#include <sys/socket.h>
#include <unistd.h>

#include "tests/backend/cases.h"
#include "tests/backend/launch.h"
#include "tests/backend/tensor.h"

enum {
    MIB = 1 << 20
};

static struct buffer *allocate_touched(int64_t bytes)
{
    struct operand target = {backend->allocate(device, bytes, &failure),
                             view_flat(DTYPE_I32, 0, bytes / 4)};
    require_success(target.buffer);
    require_success(PERFORM(FILL, .fill = &(struct fill){FILL_CONSTANT, target}));
    return target.buffer;
}

/* The batch repeats one pair of matrices, for a product of some 300 billion operations. */
START_TEST(long_arithmetic_is_aborted)
{
    const int64_t batch = 2048, side = 32, depth = 1 << 16;
    enum dtype dtype = _i;
    harness_open(1 + _i % 2, NULL);
    struct buffer *input = allocate_touched(side * depth * dtype_size(dtype));
    struct buffer *output = allocate_touched(batch * side * side * dtype_size(dtype));
    struct gemm gemm = {
        .target = {output, view_dense(dtype, &(struct shape){3, {batch, side, side}})},
        .left = {input, {dtype, 0, {3, {batch, side, depth}}, {0, depth, 1}}},
        .right = {input, {dtype, 0, {3, {batch, depth, side}}, {0, 1, depth}}},
    };
    abort_raise_soon();
    ck_assert(!PERFORM(GEMM, .gemm = &gemm));
    ck_assert_int_eq(failure.code, ERROR_CANCELLED);
    struct fill fill = {FILL_RANGE, gemm.target};
    ck_assert(!PERFORM(FILL, .fill = &fill));
    abort_lower();
    require_success(PERFORM(FILL, .fill = &fill));
    backend->release(device, input);
    backend->release(device, output);
    harness_close();
}
END_TEST

START_TEST(a_long_reduction_and_a_long_search_are_aborted)
{
    harness_open(1 + _i, NULL);
    struct buffer *input = allocate_touched(8), *output = allocate_touched(16);
    const struct view endless = {DTYPE_I64, 0, {2, {1, 1LL << 44}}};
    struct formula formula = {
        .shape = endless.shape,
        .reduced = 2,
        .source_count = 1,
        .instruction_count = 1,
        .target_count = 1,
        .sources = (struct operand[]){{input, endless}},
        .instructions = (struct instruction[]){{OPERATION_LOAD, DTYPE_I64}},
        .targets = (struct formula_target[]){{{output, endless}, 0, REDUCTION_SUM}},
    };
    struct selection selection = {
        {input, endless},
        {output, {DTYPE_I64, 0, {2, {1, 1}}, {1, 1}}},
        {output, {DTYPE_I64, 1, {2, {1, 1}}, {1, 1}}},
    };
    abort_raise_soon();
    ck_assert(!PERFORM(FORMULA, .formula = &formula));
    ck_assert_int_eq(failure.code, ERROR_CANCELLED);
    abort_lower();
    abort_raise_soon();
    ck_assert(!PERFORM(SELECT, .selection = &selection));
    abort_lower();
    backend->release(device, input);
    backend->release(device, output);
    harness_close();
}
END_TEST

#ifdef __SANITIZE_THREAD__
#define THREADS_ARE_SANITIZED true
#else
#define THREADS_ARE_SANITIZED false
#endif

static int64_t resident_bytes(void)
{
    char line[256] = "";
    FILE *file = fopen("/proc/self/statm", "r");
    require(file && fgets(line, sizeof line, file), "cannot read /proc/self/statm");
    fclose(file);
    return strtoll(line + strcspn(line, " "), NULL, 10) * getpagesize();
}

START_TEST(the_footprint_follows_the_peak_and_a_trim)
{
    harness_open(1, NULL);
    int64_t before = resident_bytes();
    /* No buffer fits in the memory of an earlier one, so a pool that only kept would hoard. */
    for (int64_t bytes = 20 * MIB; bytes <= 40 * MIB; bytes += 5 * MIB)
        backend->release(device, allocate_touched(bytes));
    ck_assert_int_gt(resident_bytes() - before, 35 * MIB);
    ck_assert_int_lt(resident_bytes() - before, 50 * MIB);
    backend->trim(device);
    ck_assert_int_lt(resident_bytes() - before, 6 * MIB);
    harness_close();
}
END_TEST

static int64_t page_faults(void)
{
    struct rusage usage;
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_minflt;
}

START_TEST(a_repeated_job_reuses_its_pages)
{
    harness_open(1, NULL);
    /* With huge pages, even fresh memory would take few faults. */
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
    int64_t before = 0;
    for (int job = 0; job < 6; job++) {
        if (job == 2)
            before = page_faults();
        struct buffer *first = allocate_touched(7 * MIB), *second = allocate_touched(MIB);
        backend->release(device, first);
        backend->release(device, second);
        backend->release(device, allocate_touched(12 * MIB));
    }
    ck_assert_int_lt(page_faults() - before, 100);
    harness_close();
}
END_TEST

static void use_tcp(void)
{
    setenv("UCX_TLS", "tcp,self", 1);
}

static void use_tcp_on_the_last_two(void)
{
    if (rank >= rank_count - 2)
        use_tcp();
}

static void (*const transports[])(void) = {NULL, use_tcp, use_tcp_on_the_last_two};

static void transfers_across_nodes(void)
{
    struct group group = group_of_first(rank_count);
    random_seed(120);
    group_form(&group, false);
    for (int64_t count = 1; count < 200000; count *= 50)
        launch_check_every_kind(&group, count);
    group_close(&group);
}

START_TEST(groups_work_over_tcp_and_over_mixed_transports)
{
    ranks_run(4, transports[_i], transfers_across_nodes);
}
END_TEST

/* The sender has returned and closed by the time the receiver asks for the first byte. */
static void sender_leaves_early(void)
{
    enum {
        MESSAGES = 8,
        BYTES = 3000
    };
    struct group group = group_of_first(rank_count);
    group_form(&group, false);
    random_seed(121);
    struct tensor sent = tensor_random(view_flat(DTYPE_U8, 0, MESSAGES * BYTES), number_random);
    struct tensor received = tensor_poisoned(sent.operand.view);
    struct transfer transfers[MESSAGES];
    for (int i = 0; i < MESSAGES; i++) {
        struct operand part = rank == 0 ? sent.operand : received.operand;
        part.view = view_flat(DTYPE_U8, part.view.offset + i * BYTES, BYTES);
        transfers[i] = (struct transfer){rank == 0 ? TRANSFER_SEND : TRANSFER_RECEIVE,
                                         group.communicator,
                                         1 - rank,
                                         0,
                                         part,
                                         part};
    }
    if (rank == 1)
        group_meet(&group);
    require_success(PERFORM(COMMUNICATE, .transfers = transfers, .transfer_count = MESSAGES));
    backend->communicators_close(device, &group.communicator, 1);
    if (rank == 0)
        group_meet(&group);
    else
        memcpy(tensor_element(&received, 0), tensor_element(&sent, 0), MESSAGES * BYTES);
    tensor_destroy(&received);
    tensor_destroy(&sent);
}

START_TEST(messages_outlive_their_senders_communicator)
{
    ranks_run(2, transports[_i], sender_leaves_early);
}
END_TEST

static void *die_shortly(void *unused)
{
    (void)unused;
    usleep((useconds_t)random_between(0, 20000));
    rank_die();
}

static bool one_node;

static void killed_in_the_thick_of_it(void)
{
    struct group group = group_of_first(rank_count);
    group_form(&group, one_node);
    struct view view = view_flat(DTYPE_F32, 0, MIB);
    struct transfer transfer = {TRANSFER_ALL_REDUCE,
                                group.communicator,
                                0,
                                REDUCTION_SUM,
                                {allocate_touched(4 * MIB), view},
                                {allocate_touched(4 * MIB), view}};
    random_seed(122);
    group_meet(&group);
    pthread_t killer;
    if (rank == rank_count - 1)
        require(pthread_create(&killer, NULL, die_shortly, NULL) == 0, "cannot start a thread");
    else
        abort_raise_soon();
    while (PERFORM(COMMUNICATE, .transfers = &transfer, .transfer_count = 1))
        continue;
    if (rank == rank_count - 1)
        pause();
    require(failure.code == ERROR_CANCELLED || failure.code == ERROR_PEER, "%s", failure.message);
    backend->communicators_close(device, &group.communicator, 1);
    require_success(backend->recover(device, &failure));
    abort_lower();
    backend->release(device, transfer.source.buffer);
    backend->release(device, transfer.target.buffer);

    struct group survivors = group_of_first(rank_count - 1);
    group_form(&survivors, false);
    launch_check_every_kind(&survivors, 1000);
    group_close(&survivors);
}

START_TEST(a_peer_killed_while_transferring_harms_no_survivor)
{
    one_node = _i == COUNT(transports);
    ranks_run(4, one_node ? NULL : transports[_i], killed_in_the_thick_of_it);
}
END_TEST

static void give_up_on(struct group *group, enum transfer_kind kind, int peer,
                       struct buffer *buffer, int64_t bytes)
{
    struct operand operand = {buffer, view_flat(DTYPE_U8, 0, bytes)};
    struct transfer transfer = {kind, group->communicator, peer, REDUCTION_SUM, operand, operand};
    abort_raise_soon();
    while (PERFORM(COMMUNICATE, .transfers = &transfer, .transfer_count = 1))
        continue;
    require(failure.code == ERROR_CANCELLED, "%s", failure.message);
}

/* Rank 1 finds rank 0's first long message when rank 2 has filled rank 0's queue. If UCX had left
 * its handshake until then, the answer would be stuck, and UCX 1.13 would abort as rank 1 closes.
 */
static void answer_meets_a_full_queue(void)
{
    struct group group = group_of_first(rank_count), others = {2, {0, 2}};
    group_form(&group, false);
    pid_t process = getpid(), processes[3];
    group_share(&group, &process, processes, sizeof process);
    struct buffer *buffer = allocate_touched(MIB);
    /* Rank 1 must not be stopped before rank 2 has its process id. */
    if (rank != 1)
        group_meet(&others);
    if (rank == 0) {
        kill(processes[1], SIGSTOP);
        give_up_on(&group, TRANSFER_SEND, 1, buffer, MIB);
    }
    if (rank != 1)
        group_meet(&others);
    if (rank == 2) {
        give_up_on(&group, TRANSFER_SEND, 0, buffer, 1);
        kill(processes[1], SIGCONT);
    }
    group_meet(&group);
    if (rank == 1)
        give_up_on(&group, TRANSFER_RECEIVE, 0, buffer, MIB);
    for (int turn = 1; turn <= rank_count; turn++) {
        if (turn % rank_count == rank)
            backend->communicators_close(device, &group.communicator, 1);
        group_meet(&group);
    }
    require_success(backend->recover(device, &failure));
    abort_lower();
    backend->release(device, buffer);
}

START_TEST(closing_survives_a_peer_whose_queue_is_full)
{
    ranks_run(3, NULL, answer_meets_a_full_queue);
}
END_TEST

static int count_network_sockets(void)
{
    int count = 0;
    for (int descriptor = 0; descriptor < 1024; descriptor++) {
        int family = AF_UNSPEC;
        getsockopt(descriptor, SOL_SOCKET, SO_DOMAIN, &family, &(socklen_t){sizeof family});
        count += family == AF_INET || family == AF_INET6;
    }
    return count;
}

/* Counts this process's System V segments, or if `lasting` only those that would stay if it were
 * killed. */
static int count_segments(bool lasting)
{
    struct shm_info usage;
    int count = 0, last = shmctl(0, SHM_INFO, (struct shmid_ds *)&usage);
    for (int index = 0; index <= last; index++) {
        struct shmid_ds segment;
        if (shmctl(index, SHM_STAT, &segment) >= 0 && segment.shm_cpid == getpid())
            count += !lasting || !(segment.shm_perm.mode & SHM_DEST);
    }
    return count;
}

static void inspect_a_local_group(void)
{
    int sockets = count_network_sockets();
    struct group group = group_of_first(rank_count);
    random_seed(123);
    group_form(&group, true);
    launch_check_every_kind(&group, 100000);
    require(count_network_sockets() == sockets, "a group on one node opened a network socket");
    require(count_segments(false) > 0, "a group on one node does not use shared memory");
    require(count_segments(true) == 0, "a shared memory segment would outlive its process");
    group_close(&group);
}

START_TEST(one_node_needs_no_network_and_leaves_nothing)
{
    ranks_run(2, NULL, inspect_a_local_group);
}
END_TEST

void cpu_tests(TCase *tests)
{
    tcase_add_loop_test(tests, long_arithmetic_is_aborted, 0, ARITHMETIC_TYPES);
    tcase_add_loop_test(tests, a_long_reduction_and_a_long_search_are_aborted, 0, 2);
    if (THREADS_ARE_SANITIZED) {
        puts("SKIPPED the footprint and page faults: ThreadSanitizer's shadow memory counts too");
        fflush(stdout);
    } else {
        tcase_add_test(tests, the_footprint_follows_the_peak_and_a_trim);
        tcase_add_test(tests, a_repeated_job_reuses_its_pages);
    }
    if (!ranks_allowed(4, "the CPU's transports"))
        return;
    tcase_add_loop_test(tests, groups_work_over_tcp_and_over_mixed_transports, 0, 3);
    tcase_add_loop_test(tests, messages_outlive_their_senders_communicator, 0, 2);
    tcase_add_loop_test(tests, a_peer_killed_while_transferring_harms_no_survivor, 0, 4);
    tcase_add_test(tests, closing_survives_a_peer_whose_queue_is_full);
    tcase_add_test(tests, one_node_needs_no_network_and_leaves_nothing);
}
