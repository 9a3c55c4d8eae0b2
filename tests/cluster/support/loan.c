#include "tests/cluster/support/loan.h"

#include <dirent.h>
#include <err.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/cluster/support/folders.h"

static pid_t keeper, keepers_parent;
static int connection;

static void stop_keeper(void)
{
    if (getpid() != keepers_parent)
        return;
    int status = 0;
    kill(keeper, SIGTERM);
    waitpid(keeper, &status, 0);
    /* A keeper that is stopped before it has begun to listen has no cluster. */
    if (status != 0 && status != SIGTERM) {
        warnx("a shared cluster did not stop cleanly");
        fflush(NULL);
        _exit(EXIT_FAILURE);
    }
    folder_remove(getenv("TSHARD_TEST_KEEPER"));
}

void loan_find_keeper(void)
{
    char folder[] = "/tmp/tshard-test-XXXXXX";
    if (getenv("TSHARD_TEST_KEEPER"))
        return;
    if (!mkdtemp(folder) || setenv("TSHARD_TEST_KEEPER", folder, 1) != 0 || (keeper = fork()) < 0)
        err(EXIT_FAILURE, "cannot start the keeper");
    if (keeper == 0) {
        prctl(PR_SET_PDEATHSIG, SIGTERM);
        const char *path = TEXT("%s/cluster_keeper", own_folder());
        execl(path, path, folder, NULL);
        err(EXIT_FAILURE, "%s", path);
    }
    keepers_parent = getpid();
    atexit(stop_keeper);
}

static struct kept_cluster ask(const struct keeper_request *request)
{
    struct kept_cluster answer;
    ck_assert_int_eq(send(connection, request, sizeof *request, MSG_NOSIGNAL), sizeof *request);
    ck_assert_int_eq(recv(connection, &answer, sizeof answer, 0), sizeof answer);
    return answer;
}

struct kept_cluster loan_borrow(int agents)
{
    ck_assert_int_le(agents, KEEPER_MOST_AGENTS);
    struct sockaddr_un address = {AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s/socket", getenv("TSHARD_TEST_KEEPER"));
    connection = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    while (connect(connection, (struct sockaddr *)&address, sizeof address) != 0)
        keep_waiting("the keeper");
    struct kept_cluster cluster = ask(&(struct keeper_request){KEEPER_BORROW, agents});
    fixture_move_to(cluster.folder);
    make_folder(test_path("servers"));
    for (int i = 0; i < cluster.process_count; i++)
        process_note(cluster.processes[i], i == 0 ? "tshardd" : TEXT("rank-%d", i - 1));
    return cluster;
}

static void append(struct keeper_request *request, size_t *size, const char *text)
{
    ck_assert_uint_lt(*size + strlen(text) + 1, sizeof request->command);
    *size = (size_t)(stpcpy(request->command + *size, text) + 1 - request->command);
}

pid_t loan_start(struct command command)
{
    struct keeper_request request = {KEEPER_START};
    size_t size = 0;
    for (size_t i = 0; i < command.variable_count; i++)
        append(&request, &size, command.variables[i]);
    append(&request, &size, "");
    append(&request, &size, program_path(command.arguments[0]));
    for (size_t i = 1; i < command.argument_count; i++)
        append(&request, &size, command.arguments[i]);
    struct kept_cluster cluster = ask(&request);
    pid_t process = cluster.processes[cluster.process_count - 1];
    process_note(process, command.arguments[0]);
    return process;
}

void loan_freeze(pid_t process)
{
    ck_assert(!ask(&(struct keeper_request){KEEPER_FREEZE, .process = process}).broken);
}

bool loan_is_broken(void)
{
    return ask(&(struct keeper_request){KEEPER_LOOK}).broken;
}

static int is_written_by_test(const struct dirent *entry)
{
    static const char *const others[] = {".", "..", "data", "servers"};
    for (size_t i = 0; i < COUNT_OF(others); i++)
        if (strcmp(entry->d_name, others[i]) == 0)
            return false;
    return true;
}

void loan_give_back(void)
{
    folder_empty(test_path("data"));
    struct dirent **entries;
    int count = scandir(test_path("."), &entries, is_written_by_test, NULL);
    ck_assert_int_ge(count, 0);
    for (int i = 0; i < count; i++) {
        folder_remove(test_path(entries[i]->d_name));
        free(entries[i]);
    }
    free(entries);
    ask(&(struct keeper_request){KEEPER_GIVE_BACK});
    close(connection);
}
