#include <errno.h>
#include <libgen.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>

#include "daemon/server/http.h"
#include "daemon/server/server.h"
#include "proto/base/entropy.h"
#include "proto/base/log.h"
#include "proto/base/units.h"
#include "proto/process/flags.h"
#include "proto/process/stacks.h"
#include "proto/process/startup.h"

const char *argp_program_version = "tshardd " TSHARD_VERSION;

enum {
    FLAG_LISTEN = 256,
    FLAG_STATE_DIR,
    FLAG_METRICS,
    FLAG_KEYS,
    FLAG_INSECURE,
    FLAG_HEARTBEAT_TIMEOUT,
    FLAG_LOG_LEVEL,
};

static const struct argp_option flags[] = {
    {"listen", FLAG_LISTEN, "ENDPOINT...", 0,
     "ipc://PATH or tcp://HOST:PORT, for clients and agents alike (default " WIRE_SYSTEM_ENDPOINT
     ")"},
    {"state-dir", FLAG_STATE_DIR, "DIR", 0, "Where the daemon keeps its state"},
    {"metrics", FLAG_METRICS, "HOST:PORT", 0,
     "Serve /metrics, for Prometheus, and /health over HTTP, to anyone who can reach it"},
    {"keys", FLAG_KEYS, "DIR", 0, "The folder that `tshardctl keygen daemon` made, for TCP"},
    {"insecure", FLAG_INSECURE, NULL, 0, "Allow TCP without keys: open to all, and not encrypted"},
    {"heartbeat-timeout", FLAG_HEARTBEAT_TIMEOUT, "TIME", 0,
     "How long an agent may be silent before its rank is down (default 4s)"},
    {"log-level", FLAG_LOG_LEVEL, "LEVEL", 0, "error, warning, info (the default) or debug"},
    {0},
};

struct settings {
    struct arena arena;
    const char **endpoints;
    size_t endpoint_count;
    const char *state_dir, *metrics;
    struct wire_access access;
    struct cluster_options cluster;
};

static void check_settings(struct settings *settings, struct argp_state *state)
{
    struct error error;
    if (!settings->state_dir || !*settings->state_dir)
        argp_error(state, "--state-dir is needed");
    if (settings->endpoint_count == 0)
        *ARENA_APPEND(&settings->arena, settings->endpoints, settings->endpoint_count) =
            WIRE_SYSTEM_ENDPOINT;
    for (size_t i = 0; i < settings->endpoint_count; i++)
        if (!wire_check_endpoint(settings->endpoints[i], &settings->access, &error))
            argp_error(state, "%s", error.message);
}

static error_t parse_flag(int key, char *argument, struct argp_state *state)
{
    struct settings *settings = state->input;
    struct error error;
    switch (key) {
    case ARGP_KEY_ARG:
        /* --listen takes several endpoints in a row, too. */
        if (settings->endpoint_count == 0)
            return ARGP_ERR_UNKNOWN;
        /* fall through */
    case FLAG_LISTEN:
        *ARENA_APPEND(&settings->arena, settings->endpoints, settings->endpoint_count) = argument;
        return 0;
    case FLAG_STATE_DIR:
        settings->state_dir = argument;
        return 0;
    case FLAG_METRICS:
        if (!http_check_address(argument, &error))
            argp_error(state, "--metrics: %s", error.message);
        settings->metrics = argument;
        return 0;
    case FLAG_KEYS:
        settings->access.keys = argument;
        return 0;
    case FLAG_INSECURE:
        settings->access.insecure = true;
        return 0;
    case FLAG_HEARTBEAT_TIMEOUT:
        if (!duration_parse(argument, &settings->cluster.heartbeat_timeout_ms, &error))
            argp_error(state, "%s", error.message);
        if (settings->cluster.heartbeat_timeout_ms < 1000)
            argp_error(state, "agents beat twice a second, so --heartbeat-timeout is at least 1s");
        return 0;
    case FLAG_LOG_LEVEL:
        if (!log_open("tshardd", argument))
            argp_error(state, "--log-level is error, warning, info or debug");
        return 0;
    case ARGP_KEY_END:
        check_settings(settings, state);
        return 0;
    default:
        return ARGP_ERR_UNKNOWN;
    }
}

/* Each client and agent takes a descriptor. */
static void raise_descriptor_limit(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}

/* The daemon makes the state folder itself, but nothing above it, and nothing behind a link. */
static bool check_folders(const struct settings *settings, struct error *error)
{
    const char *state = settings->state_dir;
    struct arena arena = {0};
    bool is_missing = lstat(state, &(struct stat){0}) != 0 && errno == ENOENT;
    bool ready = is_missing ? startup_check_folder("the folder that holds --state-dir,",
                                                   dirname(arena_string(&arena, state)), error)
                            : startup_check_folder("--state-dir", state, error);
    arena_free(&arena);
    return ready && startup_check_mounts("--keys", settings->access.keys, error);
}

/* Runs the daemon until it is stopped. False if it could not start. */
static bool serve(const struct settings *settings, const sigset_t *stopping, struct error *error)
{
    struct server_options options = {settings->endpoints,   settings->endpoint_count,
                                     settings->access.keys, settings->state_dir,
                                     settings->cluster,     settings->metrics};
    if (!check_folders(settings, error) ||
        !entropy_fill(&options.cluster.seed, sizeof options.cluster.seed, error) ||
        !entropy_fill(&options.cluster.epoch, sizeof options.cluster.epoch, error))
        return false;
    struct server *server = server_create(&options, error);
    if (!server)
        return false;
    log_event(LOG_INFO, "version " TSHARD_VERSION " is ready, with its state in %s",
              settings->state_dir);
    startup_finish();
    pthread_sigmask(SIG_UNBLOCK, stopping, NULL);
    server_run(server);
    sd_notify(0, "STOPPING=1");
    server_destroy(server);
    return true;
}

int main(int argc, char **argv)
{
    static const struct argp argp = {
        flags, parse_flag, NULL,
        "Coordinates a tshard cluster: tracks its ranks, groups and tensors, and plans its jobs."
        "\vEach flag can also be set by a variable: --state-dir by TSHARD_STATE_DIR, and so on.\n\n"
        "Example:\n  tshardd --listen ipc:///tmp/tshard.sock --state-dir /tmp/tshard"};
    struct settings settings = {.cluster.heartbeat_timeout_ms = 4000};
    log_open("tshardd", "info");
    flags_parse(&argp, argc, argv, &settings);
    stacks_print_on_signal();
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    raise_descriptor_limit();
    struct error error;
    sigset_t stopping = startup_hold_signals();
    int status = EXIT_SUCCESS;
    while (!serve(&settings, &stopping, &error) && startup_wait(&error, &status))
        ;
    arena_free(&settings.arena);
    return status;
}
