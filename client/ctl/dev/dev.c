#include "client/ctl/dev/dev.h"

#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/ctl/common/session.h"
#include "client/ctl/dev/setup.h"
#include "client/ctl/render/info.h"
#include "client/ctl/render/terminal.h"

enum {
    START_TIMEOUT_MS = 120000,
    START_POLL_MS = 2,
    ANSWER_TIMEOUT_MS = 1000,
    /* How long the cluster outlasts SIGTERM or SIGHUP, for the command to finish. */
    COMMAND_GRACE_MS = 5000,
    SIGNAL_STATUS = 128,
};

struct dev {
    struct context *context;
    struct setup setup;
    struct janitor janitor;
    int signals;
    bool ready, finished;
    int64_t deadline; /* by which the command must end, or 0 */
};

static const char *ending_text(struct arena *arena, int status)
{
    return WIFSIGNALED(status) ? arena_format(arena, "was ended by signal %d (%s)",
                                              WTERMSIG(status), strsignal(WTERMSIG(status)))
                               : arena_format(arena, "exited with status %d", WEXITSTATUS(status));
}

static bool on_ending(struct dev *dev)
{
    struct context *context = dev->context;
    const struct roster *roster = &dev->setup.roster;
    struct ending ending;
    if (!janitor_next_ending(&dev->janitor, &ending))
        return fail(&context->error, ERROR_SYSTEM, "the cluster %s",
                    dev->ready ? "was stopped" : "could not start");
    if (ending.child == roster->server_count) {
        context->exit_status = WIFSIGNALED(ending.status) ? SIGNAL_STATUS + WTERMSIG(ending.status)
                                                          : WEXITSTATUS(ending.status);
        dev->finished = true;
        return true;
    }
    const char *event = arena_format(&context->arena, "%s %s", roster->servers[ending.child].label,
                                     ending_text(&context->arena, ending.status));
    if (!dev->ready)
        return fail(&context->error, ERROR_SYSTEM, "the cluster could not start: %s", event);
    if (ending.child == 0 && !roster->command)
        return fail(&context->error, ERROR_SYSTEM, "%s", event);
    print_note("tshardctl dev: %s%s", event, ending.child ? "; the others go on" : "");
    return true;
}

static void on_signal(struct dev *dev)
{
    struct signalfd_siginfo caught;
    if (read(dev->signals, &caught, sizeof caught) != sizeof caught)
        return;
    int number = (int)caught.ssi_signo;
    bool has_command = dev->setup.roster.command != NULL;
    dev->context->exit_status = has_command ? SIGNAL_STATUS + number : 0;
    if (!has_command || !dev->ready) {
        dev->finished = true;
        return;
    }
    /* Ctrl-C reaches the command from the terminal, and what it means is the command's affair. */
    bool from_keyboard = caught.ssi_code == SI_KERNEL && number != SIGHUP;
    if (!from_keyboard)
        janitor_signal_command(&dev->janitor, number);
    if (!dev->deadline && (number == SIGTERM || number == SIGHUP))
        dev->deadline = clock_milliseconds() + COMMAND_GRACE_MS;
}

static bool attend(struct dev *dev, int timeout_ms)
{
    struct pollfd sources[] = {{dev->signals, POLLIN}, {dev->janitor.channel, POLLIN}};
    poll(sources, COUNT_OF(sources), timeout_ms);
    if (sources[0].revents)
        on_signal(dev);
    return dev->finished || !sources[1].revents || on_ending(dev);
}

/* Returns NULL until every agent is ready. */
static const tshard_cluster_info *formed_cluster(const struct dev *dev)
{
    if (access(dev->setup.roster.socket_path, F_OK) != 0 ||
        !session_open_at(dev->context, dev->setup.endpoint, ANSWER_TIMEOUT_MS))
        return NULL;
    const tshard_cluster_info *cluster = session_cluster(dev->context);
    return cluster && ready_rank_count(cluster) >= dev->setup.agent_count ? cluster : NULL;
}

static void announce_devices(struct arena *arena, const struct setup *setup)
{
    const char *agents = count_text(arena, (int64_t)setup->agent_count, "agent");
    size_t gpus = setup->gpu_count < setup->agent_count ? setup->gpu_count : setup->agent_count;
    if (gpus)
        print_note("tshardctl dev: %s on %s%s", agents, count_text(arena, (int64_t)gpus, "GPU"),
                   gpus < setup->agent_count
                       ? "; ranks that share a GPU talk through sockets, so timings mean little"
                       : "");
    else if (setup->why_not_gpus)
        print_note("tshardctl dev: %s on the CPU, because %.*s", agents,
                   (int)strcspn(setup->why_not_gpus, ";\n"), setup->why_not_gpus);
    else if (!setup->roster.command)
        print_note("tshardctl dev: %s on the CPU", agents);
}

static void announce_endpoint(const struct dev *dev, const tshard_cluster_info *cluster)
{
    static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
                                "0123456789:/._-";
    const char *endpoint = dev->setup.endpoint;
    if (dev->context->json) {
        json_print(json_pack("{s:o, s:s, s:i, s:o}", "daemon", json_of_text(endpoint), "device",
                             dev->setup.gpu_count ? "cuda" : "cpu", "pid", getpid(), "ranks",
                             json_of_ranks(cluster)));
    } else {
        fputs("export TSHARD_DAEMON=", stdout);
        for (const char *c = endpoint; *c; c++)
            printf("%s%c", strchr(plain, *c) ? "" : "\\", *c);
        putchar('\n');
        fflush(stdout);
        print_note("Paste that into another shell. Ctrl-C stops the cluster.");
    }
}

static bool await_cluster(struct dev *dev)
{
    int64_t deadline = clock_milliseconds() + START_TIMEOUT_MS;
    const tshard_cluster_info *cluster;
    while (!(cluster = formed_cluster(dev))) {
        if (!attend(dev, START_POLL_MS))
            return false;
        if (dev->finished)
            return true;
        if (clock_milliseconds() > deadline)
            return fail(&dev->context->error, ERROR_TIMEOUT, "the agents were not ready after %s",
                        milliseconds_text(START_TIMEOUT_MS).text);
    }
    dev->ready = true;
    announce_devices(&dev->context->arena, &dev->setup);
    if (dev->setup.roster.command)
        janitor_release_command(&dev->janitor);
    else
        announce_endpoint(dev, cluster);
    /* A cluster whose address nobody learned is of no use. */
    dev->finished = fflush(stdout) != 0 || ferror(stdout);
    return true;
}

static bool await_end(struct dev *dev)
{
    while (!dev->finished) {
        int64_t left = dev->deadline - clock_milliseconds();
        if (dev->deadline && left <= 0)
            break;
        if (!attend(dev, dev->deadline ? (int)left : -1))
            return false;
    }
    return true;
}

static int watch_signals(void)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGQUIT);
    sigaddset(&signals, SIGTERM);
    struct sigaction hangup;
    sigaction(SIGHUP, NULL, &hangup);
    if (hangup.sa_handler != SIG_IGN)
        sigaddset(&signals, SIGHUP);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    return signalfd(-1, &signals, SFD_CLOEXEC);
}

static bool run_dev(struct context *context)
{
    struct dev dev = {context};
    if (!setup_make(context, &dev.setup))
        return false;
    dev.signals = watch_signals();
    if (!janitor_start(&dev.janitor, &dev.setup.roster, &context->error))
        return false;
    bool ok = await_cluster(&dev);
    session_close(context);
    ok = ok && await_end(&dev);
    janitor_stop(&dev.janitor);
    return ok;
}

const struct command dev_command = {
    "dev",
    "Run a private local cluster, around a command or until Ctrl-C",
    "COMMAND gets TSHARD_DAEMON, and dev returns its exit status. Without one, dev prints the line "
    "to paste into another shell. When dev ends, in any way, so do the cluster, its tensors, and "
    "COMMAND with all that it started.\n\n"
    "Examples:\n"
    "  tshardctl dev --agents 4 -- bash\n"
    "  tshardctl dev --device cpu --memory 100MiB -- python3 service.py",
    "[-- COMMAND...]",
    .wraps_command = true,
    .options =
        (const struct argp_option[]){
            {"agents", 'n', "N", 0, "How many ranks (default: one for each GPU, or 2 on the CPU)"},
            {"spares", LONG_OPTION + 3, "N", 0, "How many more, to take the place of any that die"},
            {"device", LONG_OPTION, "KIND", 0,
             "cpu, cuda, or auto (the default): GPUs if there are any"},
            {"memory", LONG_OPTION + 1, "SIZE", 0,
             "For each agent's tensors (default: its share of the device)"},
            {"threads", LONG_OPTION + 2, "N", 0,
             "For each agent's arithmetic (default: its share of the cores)"},
            {0}},
    .run = run_dev,
};
