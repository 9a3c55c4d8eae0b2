#include "client/ctl/dev/janitor.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/ctl/render/terminal.h"

enum {
    GRACE_MS = 3000, /* between SIGTERM and SIGKILL */
    SWEEP_MS = 50,
    EXIT_CANNOT_RUN = 126, /* as in a shell */
    EXIT_NOT_FOUND = 127,
};

struct household {
    const struct roster *roster;
    struct arena arena;
    int channel, signals;
    pid_t *pids;  /* the servers, then the command; 0 unless running */
    pid_t *asked; /* those that have been asked to stop */
    size_t asked_count;
};

/* Forks a child that cannot outlive the janitor, even if that is killed too. */
static pid_t fork_dependant(const struct child *child)
{
    pid_t parent = getpid();
    pid_t pid = fork();
    if (pid < 0)
        print_error("cannot start %s: %s", child->label, strerror(errno));
    if (pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (getppid() != parent)
            _exit(EXIT_FAILURE);
        sigset_t none;
        sigemptyset(&none);
        sigprocmask(SIG_SETMASK, &none, NULL);
    }
    return pid;
}

static _Noreturn void become(const struct child *child)
{
    execvpe(child->arguments[0], (char **)child->arguments, (char **)child->environment);
    int cause = errno;
    print_error("cannot run %s: %s", child->arguments[0], strerror(cause));
    _exit(cause == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN);
}

static bool start_server(struct household *house, size_t index)
{
    const struct child *server = &house->roster->servers[index];
    pid_t pid = fork_dependant(server);
    if (pid == 0)
        become(server);
    house->pids[index] = pid > 0 ? pid : 0;
    return pid > 0;
}

/* Only a process that was forked before setsid() stays in the terminal's session. */
static bool start_command(struct household *house, int gate)
{
    pid_t pid = fork_dependant(house->roster->command);
    if (pid == 0) {
        char released;
        if (read(gate, &released, 1) != 1)
            _exit(EXIT_FAILURE);
        become(house->roster->command);
    }
    house->pids[house->roster->server_count] = pid > 0 ? pid : 0;
    return pid > 0;
}

/* Reports the programs that have ended, and returns whether any child is left. */
static bool reap(struct household *house)
{
    int status;
    pid_t pid;
    while ((pid = waitpid(-1, &status, WNOHANG)) > 0) {
        for (size_t i = 0; i <= house->roster->server_count; i++) {
            if (house->pids[i] != pid)
                continue;
            house->pids[i] = 0;
            struct ending ending = {i, status};
            send(house->channel, &ending, sizeof ending, MSG_NOSIGNAL | MSG_DONTWAIT);
        }
    }
    return pid == 0;
}

/* Handles what happens within the time limit, and returns false when it is time to clean up. */
static bool attend(struct household *house, int timeout_ms)
{
    struct pollfd sources[] = {{house->channel, POLLIN}, {house->signals, POLLIN}};
    poll(sources, COUNT_OF(sources), timeout_ms);
    if (sources[0].revents) {
        int signal_number;
        if (recv(house->channel, &signal_number, sizeof signal_number, 0) <= 0)
            return false;
        pid_t command = house->pids[house->roster->server_count];
        if (command)
            kill(command, signal_number);
    }
    struct signalfd_siginfo caught;
    if (read(house->signals, &caught, sizeof caught) > 0 && caught.ssi_signo == SIGTERM)
        return false;
    reap(house);
    return true;
}

static void run_servers(struct household *house)
{
    if (!start_server(house, 0))
        return;
    /* An agent that found no socket would sit out ZeroMQ's pause before it tried again. */
    while (access(house->roster->socket_path, F_OK) != 0)
        if (!attend(house, 1))
            return;
    for (size_t i = 1; i < house->roster->server_count; i++)
        if (!start_server(house, i))
            return;
    while (attend(house, -1))
        ;
}

static pid_t parent_of(pid_t process)
{
    char text[512];
    snprintf(text, sizeof text, "/proc/%d/stat", process);
    int file = open(text, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return 0;
    ssize_t length = read(file, text, sizeof text - 1);
    close(file);
    text[length > 0 ? length : 0] = '\0';
    /* The line is "PID (NAME) STATE PARENT ...", where the name may hold anything. */
    const char *name_end = strrchr(text, ')');
    return name_end ? (pid_t)strtol(name_end + strlen(") S"), NULL, 10) : 0;
}

static void ask_to_stop(struct household *house, pid_t pid)
{
    for (size_t i = 0; i < house->asked_count; i++)
        if (house->asked[i] == pid)
            return;
    *ARENA_APPEND(&house->arena, house->asked, house->asked_count) = pid;
    kill(pid, SIGTERM);
    kill(pid, SIGCONT);
}

/* A child's id cannot pass to another process until it is reaped, so these signals never stray. */
static void signal_children(struct household *house, bool by_force)
{
    DIR *processes = opendir("/proc");
    if (!processes)
        return;
    for (struct dirent *entry; (entry = readdir(processes));) {
        pid_t process = (pid_t)strtol(entry->d_name, NULL, 10);
        if (process <= 0 || parent_of(process) != getpid())
            continue;
        if (by_force)
            kill(process, SIGKILL);
        else
            ask_to_stop(house, process);
    }
    closedir(processes);
}

/* Each process that ends leaves its own children to the janitor, so this sweeps until none is
 * left. */
static void end_children(struct household *house)
{
    int64_t deadline = clock_milliseconds() + GRACE_MS;
    while (reap(house)) {
        bool late = clock_milliseconds() > deadline;
        /* The daemon goes first, or it would report each agent's end as trouble. */
        if (house->pids[0] && !late)
            ask_to_stop(house, house->pids[0]);
        else
            signal_children(house, late);
        struct signalfd_siginfo caught;
        poll(&(struct pollfd){house->signals, POLLIN}, 1, SWEEP_MS);
        while (read(house->signals, &caught, sizeof caught) > 0)
            ;
    }
}

static int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *walk)
{
    (void)facts, (void)kind, (void)walk;
    remove(path);
    return 0;
}

static void remove_folder(const char *folder)
{
    nftw(folder, remove_entry, 16, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}

static _Noreturn void keep_house(const struct roster *roster, int channel, int gate)
{
    sigset_t signals;
    sigfillset(&signals);
    sigprocmask(SIG_SETMASK, &signals, NULL);
    struct household house = {roster, .channel = channel,
                              .signals = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK)};
    house.pids = ARENA_ARRAY(&house.arena, pid_t, roster->server_count + 1);
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    /* Whoever kills every tshardctl by name should still get the clean-up. */
    prctl(PR_SET_NAME, "tshard-janitor");
    if (roster->command && !start_command(&house, gate))
        _exit(EXIT_FAILURE);
    setsid();
    /* Standard input and output are the command's alone. NCCL, for one, logs to the latter. */
    dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
    dup2(STDERR_FILENO, STDOUT_FILENO);

    if (mkdir(roster->folder, S_IRWXU) != 0) {
        print_error("cannot create %s: %s; set TMPDIR to a folder that you can write in",
                    roster->folder, strerror(errno));
        _exit(EXIT_FAILURE);
    }
    run_servers(&house);
    end_children(&house);
    remove_folder(roster->folder);
    _exit(EXIT_SUCCESS);
}

bool janitor_start(struct janitor *janitor, const struct roster *roster, struct error *error)
{
    int channel[2], gate[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, channel) != 0 ||
        socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, gate) != 0)
        return fail(error, ERROR_SYSTEM, "cannot start the cluster: %s", strerror(errno));
    /* If the caller's parent ignored it, children would vanish without a status. */
    signal(SIGCHLD, SIG_DFL);
    *janitor = (struct janitor){fork(), channel[0], gate[0], roster->folder};
    if (janitor->pid < 0)
        return fail(error, ERROR_SYSTEM, "cannot start the cluster: %s", strerror(errno));
    int other_side = janitor->pid == 0 ? 0 : 1;
    close(channel[other_side]);
    close(gate[other_side]);
    if (janitor->pid == 0)
        keep_house(roster, channel[1], gate[1]);
    return true;
}

void janitor_release_command(const struct janitor *janitor)
{
    send(janitor->gate, "", 1, MSG_NOSIGNAL);
}

void janitor_signal_command(const struct janitor *janitor, int signal_number)
{
    send(janitor->channel, &signal_number, sizeof signal_number, MSG_NOSIGNAL);
}

bool janitor_next_ending(const struct janitor *janitor, struct ending *ending)
{
    return recv(janitor->channel, ending, sizeof *ending, 0) == sizeof *ending;
}

void janitor_stop(const struct janitor *janitor)
{
    close(janitor->channel);
    close(janitor->gate);
    int status = 0;
    waitpid(janitor->pid, &status, 0);
    if (WIFSIGNALED(status))
        remove_folder(janitor->folder);
}
