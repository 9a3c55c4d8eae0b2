#include "tests/cluster/support/cluster.h"

#include <arpa/inet.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/cluster/support/loan.h"

/* What the back ends set aside, out of --memory, for each communicator. */
#define CPU_COMMUNICATOR_BYTES (2 * MIB)
#define CUDA_COMMUNICATOR_BYTES (688 * MIB)

static const int sizes[] = {1, 2, 3, 4, 8};

/* A host ID of its own lets a rank share its GPU, and these keep NCCL to loopback sockets. */
static const char *const shared_gpu_variables[] = {
    "NCCL_SOCKET_IFNAME=lo", "NCCL_NET=Socket",    "NCCL_NET_PLUGIN=none",     "NCCL_P2P_DISABLE=1",
    "NCCL_SHM_DISABLE=1",    "NCCL_NVLS_ENABLE=0", "NCCL_CUMEM_HOST_ENABLE=0",
};

tshard_client *client;

static struct {
    struct cluster_options options;
    const char *endpoint;
    bool shared;  /* its processes are the keeper's children */
    pid_t daemon; /* 0 once it has ended, as for the agents */
    pid_t agents[MOST_RANKS];
} cluster;

int cluster_size(int index)
{
    return sizes[index];
}

void cluster_add_sized_test(TCase *test_case, const TTest *test)
{
    const char *chosen = getenv("TSHARD_TEST_SIZES");
    for (int i = 0; i < (int)COUNT_OF(sizes); i++)
        if (!chosen || strchr(chosen, '0' + sizes[i]))
            tcase_add_loop_test(test_case, test, i, i + 1);
}

bool backend_is_cuda(void)
{
    const char *backend = getenv("TSHARD_TEST_BACKEND");
    if (backend && strcmp(backend, "cuda") != 0)
        ck_assert_str_eq(backend, "cpu");
    return backend && strcmp(backend, "cuda") == 0;
}

int random_cases(int count)
{
    return backend_is_cuda() ? count / 3 : count;
}

const char *cluster_endpoint(void)
{
    return cluster.endpoint;
}

static const char *free_tcp_endpoint(void)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    int probe = socket(AF_INET, SOCK_STREAM, 0);
    ck_assert_int_eq(bind(probe, (struct sockaddr *)&address, size), 0);
    ck_assert_int_eq(getsockname(probe, (struct sockaddr *)&address, &size), 0);
    close(probe);
    return TEXT("tcp://127.0.0.1:%d", ntohs(address.sin_port));
}

static struct command server_command(const char *program)
{
    struct command command = {0};
    COMMAND_ADD(&command, program, "--log-level", "warning");
    if (cluster.options.tcp)
        COMMAND_ADD(&command, "--insecure");
    return command;
}

struct command agent_command(int rank, const char *device)
{
    const struct cluster_options *options = &cluster.options;
    int node = options->nodes ? options->nodes[rank] : 'a';
    const char *data = test_path(options->private_data ? TEXT("data-%c", node) : "data");
    make_folder(data);
    bool cuda = strcmp(device, "cpu") != 0;
    int64_t memory = options->memory;
    if (options->agents > 1)
        memory +=
            options->communicators * (cuda ? CUDA_COMMUNICATOR_BYTES : CPU_COMMUNICATOR_BYTES);
    struct command command = server_command("tshard-agent");
    if (cuda && options->own_gpus) {
        command_set(&command, TEXT("NCCL_HOSTID=node-%c", node));
        command_set(&command, TEXT("TSHARD_STANDIN_DEVICES=%d", options->agents));
    } else if (cuda) {
        command_set(&command, TEXT("NCCL_HOSTID=rank-%d", rank));
        for (size_t i = 0; i < COUNT_OF(shared_gpu_variables); i++)
            command_set(&command, shared_gpu_variables[i]);
    }
    COMMAND_ADD(&command, "--daemon", cluster.endpoint, "--device", device, "--name",
                TEXT("rank-%d", rank), "--node", TEXT("node-%c", node), "--memory",
                TEXT("%" PRId64, memory), "--data-dir", data, "--threads", "1");
    if (rank >= options->agents - options->spares && options->spares > 0)
        COMMAND_ADD(&command, "--spare");
    return command;
}

static pid_t server_start(struct command command)
{
    return cluster.shared ? loan_start(command) : command_start(command);
}

static bool server_has_ended(pid_t pid)
{
    return cluster.shared ? loan_is_broken() : process_has_ended(pid);
}

static void server_signal(pid_t pid, int number)
{
    ck_assert_msg(!cluster.shared || number == SIGCONT,
                  "a test that ends a process cannot share its cluster");
    ck_assert_int_gt(pid, 0);
    ck_assert_int_eq(kill(pid, number), 0);
}

static void agent_start(int rank, const char *variable)
{
    const char *gpu = TEXT("cuda:%d", cluster.options.own_gpus ? rank : 0);
    struct command command = agent_command(rank, backend_is_cuda() ? gpu : "cpu");
    if (variable)
        command_set(&command, variable);
    if (cluster.options.agent_logs)
        command.log = test_path(TEXT("rank-%d.log", rank));
    cluster.agents[rank] = server_start(command);
    process_note(cluster.agents[rank], TEXT("rank-%d", rank));
}

static tshard_status try_connect(tshard_client **connection)
{
    tshard_connect_options options = {sizeof options, cluster.endpoint,
                                      .insecure = cluster.options.tcp};
    return tshard_connect(&options, connection);
}

tshard_client *cluster_connect(void)
{
    tshard_client *connection;
    MUST(try_connect(&connection));
    return connection;
}

struct command daemon_command(const char *endpoint, const char *state)
{
    const char *timeout = cluster.options.heartbeat_timeout;
    struct command command = server_command("tshardd");
    COMMAND_ADD(&command, "--listen", endpoint, "--state-dir", test_path(state),
                "--heartbeat-timeout", timeout ? timeout : "10m");
    return command;
}

void daemon_launch(const char *state)
{
    ck_assert_int_eq(cluster.daemon, 0);
    cluster.daemon = server_start(daemon_command(cluster.endpoint, state));
}

void daemon_start(const char *state)
{
    daemon_launch(state);
    tshard_client *probe;
    while (try_connect(&probe) != TSHARD_OK) {
        ck_assert_msg(!server_has_ended(cluster.daemon), "the daemon exited as it started");
        keep_waiting("the daemon");
    }
    tshard_close(probe);
}

static void skip_if_too_large(int agents)
{
    const char *most = getenv("TSHARD_TEST_MAX_RANKS");
    if (most && agents > strtol(most, NULL, 10))
        test_skip(TEXT("%d ranks are more than TSHARD_TEST_MAX_RANKS", agents));
}

/* Starts those of the processes that are not running yet. */
static const struct group *bring_up(struct cluster_options options)
{
    options.memory = options.memory ? options.memory : 256 * MIB;
    options.communicators = options.communicators ? options.communicators : 1;
    cluster.options = options;
    const char *path = test_path(cluster.shared ? "servers/d.sock" : "d.sock");
    cluster.endpoint = options.tcp ? free_tcp_endpoint() : TEXT("ipc://%s", path);
    if (!cluster.daemon)
        daemon_start(cluster.shared ? "servers/state" : "state");
    client = cluster_connect();

    struct group *group = ARENA_NEW(&scratch, struct group);
    *group = (struct group){"default", options.agents - options.spares};
    for (int rank = 0; rank < options.agents; rank++) {
        if (!cluster.agents[rank])
            agent_start(rank, rank == options.agents - 1 ? options.last_variable : NULL);
        group->ranks[rank] = rank;
    }
    for (int rank = 0; rank < options.agents; rank++)
        await_rank(rank, "ready");
    return group;
}

const struct group *cluster_start(struct cluster_options options)
{
    skip_if_too_large(options.agents);
    return bring_up(options);
}

const struct group *cluster_share(int agents)
{
    skip_if_too_large(agents);
    struct kept_cluster kept = loan_borrow(agents);
    cluster.shared = true;
    if (kept.process_count > 0) {
        cluster.daemon = kept.processes[0];
        memcpy(cluster.agents, kept.processes + 1, (size_t)agents * sizeof(pid_t));
    }
    return bring_up((struct cluster_options){agents, .communicators = 4});
}

static bool rank_is(int rank, const char *state)
{
    const tshard_cluster_info *info;
    MUST(tshard_cluster_show(client, &info));
    bool found = false;
    for (size_t i = 0; i < info->rank_count; i++) {
        const tshard_rank_info *listed = info->ranks[i];
        found |= (int)listed->rank == rank && strcmp(listed->state, state) == 0 &&
                 (!cluster.agents[rank] || listed->pid == cluster.agents[rank]);
    }
    tshard_free(info);
    return found;
}

void await_rank(int rank, const char *state)
{
    const char *what = TEXT("rank %d to be %s", rank, state);
    while (!rank_is(rank, state)) {
        if (cluster.agents[rank] && server_has_ended(cluster.agents[rank]))
            ck_abort_msg("the agent of rank %d ended with %d", rank,
                         cluster.shared ? -1 : agent_wait(rank));
        keep_waiting(what);
    }
}

static int64_t memory_used(void)
{
    const tshard_cluster_info *info;
    MUST(tshard_cluster_show(client, &info));
    int64_t bytes = 0;
    for (size_t i = 0; i < info->rank_count; i++)
        if (strcmp(info->ranks[i]->state, "ready") == 0)
            bytes += info->ranks[i]->memory_used;
    tshard_free(info);
    return bytes;
}

void await_memory_used(int64_t bytes)
{
    const char *what = TEXT("the ranks to use %" PRId64 " bytes", bytes);
    while (memory_used() != bytes)
        keep_waiting(what);
}

const char *await_tensor(const char *name, const char *state)
{
    for (const char *what = TEXT("%s to be %s", name, state);; keep_waiting(what)) {
        const tshard_tensor_info *tensor;
        MUST(tshard_tensor_show(client, name, &tensor));
        const char *reason = strcmp(tensor->state, state) == 0 ? TEXT("%s", tensor->reason) : NULL;
        tshard_free(tensor);
        if (reason)
            return reason;
    }
}

const struct group *await_group(const char *name, const char *ranks)
{
    struct group *group = ARENA_NEW(&scratch, struct group);
    group->name = name;
    for (const char *what = TEXT("%s to have %s", name, ranks);; keep_waiting(what)) {
        const tshard_cluster_info *info;
        MUST(tshard_cluster_show(client, &info));
        for (size_t i = 0; i < info->group_count; i++)
            if (strcmp(info->groups[i]->name, name) == 0)
                for (group->size = 0; group->size < (int)info->groups[i]->rank_count; group->size++)
                    group->ranks[group->size] = info->groups[i]->ranks[group->size];
        tshard_free(info);
        if (strcmp(list_text(group->size, group->ranks), ranks) == 0)
            return group;
    }
}

tshard_rank_info rank_info(int rank)
{
    const tshard_cluster_info *info;
    MUST(tshard_cluster_show(client, &info));
    size_t i = 0;
    while (i < info->rank_count && (int)info->ranks[i]->rank != rank)
        i++;
    ck_assert_msg(i < info->rank_count, "there is no rank %d", rank);
    tshard_rank_info found = *info->ranks[i];
    tshard_free(info);
    return found;
}

int agent_wait(int rank)
{
    int status = process_wait(cluster.agents[rank]);
    cluster.agents[rank] = 0;
    return status;
}

static void agent_signal(int rank, int number)
{
    server_signal(cluster.agents[rank], number);
}

void agent_kill(int rank)
{
    agent_signal(rank, SIGKILL);
    ck_assert_int_eq(agent_wait(rank), 128 + SIGKILL);
}

static void freeze(pid_t pid)
{
    if (cluster.shared) {
        loan_freeze(pid);
        return;
    }
    int status = 0;
    server_signal(pid, SIGSTOP);
    ck_assert(waitpid(pid, &status, WUNTRACED) > 0 && WIFSTOPPED(status));
}

void agent_freeze(int rank)
{
    freeze(cluster.agents[rank]);
}

void agent_thaw(int rank)
{
    agent_signal(rank, SIGCONT);
}

void agent_launch(int rank)
{
    ck_assert_int_eq(cluster.agents[rank], 0);
    agent_start(rank, NULL);
}

void agent_restart(int rank)
{
    agent_launch(rank);
    await_rank(rank, "ready");
}

void daemon_stop(int signal)
{
    server_signal(cluster.daemon, signal);
    int status = process_wait(cluster.daemon);
    ck_assert_msg(status == (signal == SIGKILL ? 128 + SIGKILL : 0), "the daemon ended with %d",
                  status);
    cluster.daemon = 0;
}

void daemon_freeze(void)
{
    freeze(cluster.daemon);
}

void daemon_thaw(void)
{
    server_signal(cluster.daemon, SIGCONT);
}

const struct group *group_create(struct group group)
{
    uint32_t ranks[MOST_RANKS], mesh[MAX_DIMS];
    for (int member = 0; member < group.size; member++)
        ranks[member] = (uint32_t)group.ranks[member];
    for (int axis = 0; axis < group.mesh.dims; axis++)
        mesh[axis] = (uint32_t)group.mesh.extent[axis];
    tshard_group_options options = {sizeof options, ranks, (size_t)group.size, mesh,
                                    (size_t)group.mesh.dims};
    MUST(tshard_group_create(client, group.name, &options, NULL));
    return arena_copy(&scratch, &group, sizeof group);
}

static const struct group *shuffled_mesh(int agents)
{
    int rows = agents % 2 ? 1 : 2;
    struct group mesh = {"mesh", agents, .mesh = SHAPE(rows, agents / rows)};
    random_permutation(agents, mesh.ranks);
    return group_create(mesh);
}

void cluster_start_with_mesh(int agents, const struct group *groups[2])
{
    groups[0] = CLUSTER_START(agents, .communicators = 4);
    groups[1] = shuffled_mesh(agents);
}

void cluster_share_with_mesh(int agents, const struct group *groups[2])
{
    groups[0] = cluster_share(agents);
    groups[1] = shuffled_mesh(agents);
}

/* The test's own client goes first, and takes its kept tensors and results with it. */
static void delete_everything(void)
{
    tshard_close(client);
    client = cluster_connect();
    const tshard_tensor_list *list;
    MUST(tshard_tensors(client, NULL, &list));
    const char **names = ARENA_ARRAY(&scratch, const char *, list->count);
    for (size_t i = 0; i < list->count; i++)
        names[i] = list->tensors[i]->name;
    tshard_selection all = {sizeof all, names, list->count, .literal = true};
    if (list->count)
        MUST(tshard_delete(client, &all, NULL, NULL));
    tshard_free(list);
    await_memory_used(0);
}

static void delete_groups(void)
{
    const tshard_cluster_info *info;
    MUST(tshard_cluster_show(client, &info));
    for (size_t i = 0; i < info->group_count; i++)
        if (strcmp(info->groups[i]->name, "default") != 0)
            MUST(tshard_group_delete(client, info->groups[i]->name));
    tshard_free(info);
}

static void stop_servers(void)
{
    /* The daemon first, or it would report each agent's end as trouble. */
    if (cluster.daemon)
        daemon_stop(SIGTERM);
    for (int rank = 0; rank < MOST_RANKS; rank++)
        if (cluster.agents[rank])
            agent_signal(rank, SIGTERM);
    for (int rank = 0; rank < MOST_RANKS; rank++) {
        int status = cluster.agents[rank] ? agent_wait(rank) : 0;
        ck_assert_msg(status == 0, "the agent of rank %d ended with %d", rank, status);
    }
}

static void cluster_stop(void)
{
    if (cluster.daemon)
        delete_everything();
    if (cluster.shared) {
        delete_groups();
        for (int rank = 0; rank < cluster.options.agents; rank++)
            ck_assert_msg(rank_is(rank, "ready"), "the test left rank %d not ready", rank);
    }
    tshard_close(client);
    client = NULL;
    if (cluster.shared)
        loan_give_back();
    else
        stop_servers();
    memset(&cluster, 0, sizeof cluster);
    arena_free(&scratch);
}

TCase *cluster_add_case(Suite *suite, const char *name)
{
    loan_find_keeper();
    return fixture_add_case(suite, name, cluster_stop);
}
