#include "tests/backend/ranks.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

int rank, rank_count;

/* links[a][b] is rank a's end of its socket to rank b. */
static int links[MOST_RANKS][MOST_RANKS];
/* This array, which all ranks share, says which of them died on purpose. */
static bool *meant_to_die;

bool ranks_allowed(int count, const char *test)
{
    const char *most = getenv("TSHARD_TEST_MAX_RANKS");
    if (!most || !*most || count <= strtol(most, NULL, 10))
        return true;
    printf("skipped: %s on %d ranks, as TSHARD_TEST_MAX_RANKS is %s\n", test, count, most);
    fflush(stdout);
    return false;
}

/* NCCL refuses two ranks on one GPU unless it takes them for different hosts. */
static void share_one_gpu(void)
{
    static const char *const settings[][2] = {
        {"NCCL_SOCKET_IFNAME", "lo"},    {"NCCL_NET", "Socket"},    {"NCCL_NET_PLUGIN", "none"},
        {"NCCL_P2P_DISABLE", "1"},       {"NCCL_SHM_DISABLE", "1"}, {"NCCL_NVLS_ENABLE", "0"},
        {"NCCL_CUMEM_HOST_ENABLE", "0"},
    };
    char host[32];
    snprintf(host, sizeof host, "tshard-test-%d", rank);
    setenv("NCCL_HOSTID", host, 1);
    for (int i = 0; i < COUNT(settings); i++)
        setenv(settings[i][0], settings[i][1], 1);
}

static void rank_main(void (*prepare)(void), void (*body)(void))
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (harness_backend_is("cuda"))
        share_one_gpu();
    if (prepare)
        prepare();
    harness_open(1, "lo");
    body();
    harness_close();
    exit(0);
}

void ranks_run(int count, void (*prepare)(void), void (*body)(void))
{
    rank_count = count;
    meant_to_die =
        mmap(NULL, MOST_RANKS, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    ck_assert_ptr_ne(meant_to_die, MAP_FAILED);
    for (int a = 0; a < count; a++) {
        for (int b = 0; b < a; b++) {
            int pair[2];
            ck_assert_int_eq(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair), 0);
            links[a][b] = pair[0];
            links[b][a] = pair[1];
        }
    }
    pid_t processes[MOST_RANKS];
    for (rank = 0; rank < count; rank++) {
        processes[rank] = fork();
        require(processes[rank] >= 0, "cannot fork");
        if (processes[rank] == 0)
            rank_main(prepare, body);
    }
    /* check reports the first failure, which is a rank's own if it got to say one. */
    for (int ended = 0; ended < count; ended++) {
        int status = 0;
        pid_t process = wait(&status);
        for (int r = 0; r < count; r++)
            if (process == processes[r] && status != 0 && !meant_to_die[r])
                ck_abort_msg("rank %d of %d ended with wait status 0x%x", r, count, status);
    }
}

void rank_die(void)
{
    meant_to_die[rank] = true;
    raise(SIGKILL);
    abort();
}

struct group group_of_first(int size)
{
    struct group group = {.size = size};
    for (int member = 0; member < size; member++)
        group.ranks[member] = member;
    return group;
}

int group_place(const struct group *group)
{
    for (int member = 0; member < group->size; member++)
        if (group->ranks[member] == rank)
            return member;
    return -1;
}

void group_share(const struct group *group, const void *mine, void *all, size_t size)
{
    for (int member = 0; member < group->size; member++) {
        int other = group->ranks[member];
        require(other == rank || write(links[rank][other], mine, size) == (ssize_t)size,
                "cannot write to rank %d", other);
    }
    for (int member = 0; member < group->size; member++) {
        int other = group->ranks[member];
        char *slot = (char *)all + member * size;
        if (other == rank)
            memcpy(slot, mine, size);
        else
            require(read(links[rank][other], slot, size) == (ssize_t)size,
                    "cannot read from rank %d", other);
    }
}

void group_meet(const struct group *group)
{
    char all[MOST_RANKS];
    group_share(group, "", all, 1);
}

struct card *group_open(struct group *group, bool one_node)
{
    harness_describe("rank %d, forming a group of %d", rank, group->size);
    struct card mine = {0};
    require_success(group->communicator = backend->communicator_open(
                        device, group_place(group), group->size, one_node, &mine, &failure));
    struct card *cards = host_allocate(group->size * (int64_t)sizeof *cards);
    group_share(group, &mine, cards, sizeof mine);
    return cards;
}

void group_form(struct group *group, bool one_node)
{
    if (group_place(group) < 0)
        return;
    struct card *cards = group_open(group, one_node);
    require_success(backend->communicator_connect(device, group->communicator, cards, &failure));
    free(cards);
}

void group_close(struct group *group)
{
    if (!group->communicator)
        return;
    group_meet(group);
    backend->communicators_close(device, &group->communicator, 1);
    group->communicator = NULL;
}
