#include "tests/cluster/support/keeper.h"

#include <err.h>
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/cluster/support/folders.h"

enum {
    MOST_ARGUMENTS = 64
};

static struct kept_cluster clusters[KEEPER_MOST_AGENTS + 1]; /* by their number of agents */
static sigset_t stopping;

__attribute__((noreturn)) static void become(char *command)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    sigprocmask(SIG_UNBLOCK, &stopping, NULL);
    for (; *command; command += strlen(command) + 1)
        putenv(command);
    char *path = ++command, *arguments[MOST_ARGUMENTS + 1] = {0};
    for (int i = 0; *command && i < MOST_ARGUMENTS; command += strlen(command) + 1)
        arguments[i++] = command;
    execv(path, arguments);
    _exit(127);
}

static void start(struct kept_cluster *cluster, char *command)
{
    pid_t process = fork();
    if (process < 0)
        err(1, "fork");
    if (process == 0)
        become(command);
    cluster->processes[cluster->process_count++] = process;
}

/* The daemon goes first, or it would report each agent's end as trouble. True if all exit with 0.
 */
static bool stop(struct kept_cluster *cluster, int signal)
{
    bool clean = true;
    for (int i = 0; i < cluster->process_count; i++) {
        /* The agents are signalled together, since each may wait for the others to leave NCCL. */
        for (int j = i; i < 2 && j < (i == 0 ? 1 : cluster->process_count); j++)
            kill(cluster->processes[j], signal);
        int status = 0;
        waitpid(cluster->processes[i], &status, 0);
        if (status != 0 && signal == SIGTERM)
            warnx("process %d of %s ended with wait status 0x%x", i, cluster->folder, status);
        clean &= status == 0;
    }
    cluster->process_count = 0;
    folder_remove(cluster->folder);
    return clean;
}

static bool is_broken(const struct kept_cluster *cluster)
{
    siginfo_t ended = {0};
    for (int i = 0; i < cluster->process_count && !ended.si_pid; i++)
        waitid(P_PID, (id_t)cluster->processes[i], &ended, WEXITED | WNOHANG | WNOWAIT);
    return ended.si_pid != 0;
}

static void serve(int test)
{
    struct kept_cluster *lent = NULL;
    static struct keeper_request request;
    while (TEMP_FAILURE_RETRY(recv(test, &request, sizeof request, 0)) == sizeof request) {
        if (request.kind == KEEPER_BORROW) {
            lent = &clusters[request.agents];
            mkdir(lent->folder, 0700);
        }
        if (!lent)
            errx(1, "a test has borrowed no cluster");
        if (request.kind == KEEPER_START)
            start(lent, request.command);
        if (request.kind == KEEPER_FREEZE && kill(request.process, SIGSTOP) == 0)
            waitid(P_PID, (id_t)request.process, &(siginfo_t){0}, WSTOPPED | WEXITED | WNOWAIT);
        for (int i = 0; request.kind == KEEPER_GIVE_BACK && i < lent->process_count; i++)
            kill(lent->processes[i], SIGCONT);
        lent->broken = is_broken(lent);
        send(test, lent, sizeof *lent, MSG_NOSIGNAL);
        if (request.kind == KEEPER_GIVE_BACK)
            lent = NULL;
    }
    if (lent)
        stop(lent, SIGKILL);
    close(test);
}

int main(int argc, char **argv)
{
    if (argc != 2)
        errx(2, "usage: cluster_keeper FOLDER");
    sigemptyset(&stopping);
    sigaddset(&stopping, SIGTERM);
    sigprocmask(SIG_BLOCK, &stopping, NULL);
    for (int i = 0; i <= KEEPER_MOST_AGENTS; i++)
        snprintf(clusters[i].folder, sizeof clusters[i].folder, "%s/%d", argv[1], i);
    struct sockaddr_un address = {AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s/socket", argv[1]);
    int listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (bind(listener, (struct sockaddr *)&address, sizeof address) != 0 ||
        listen(listener, 1) != 0)
        err(1, "%s", address.sun_path);

    struct pollfd sources[] = {{signalfd(-1, &stopping, SFD_CLOEXEC), POLLIN}, {listener, POLLIN}};
    while (TEMP_FAILURE_RETRY(poll(sources, 2, -1)) > 0 && !sources[0].revents)
        serve(accept4(listener, NULL, NULL, SOCK_CLOEXEC));
    bool clean = true;
    for (int i = 0; i <= KEEPER_MOST_AGENTS; i++)
        clean &= stop(&clusters[i], SIGTERM);
    folder_remove(argv[1]);
    return !clean;
}
