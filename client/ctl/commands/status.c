/* tshardctl status: the whole cluster on one screen. */
#include "client/ctl/commands/commands.h"
#include "client/ctl/common/session.h"
#include "client/ctl/render/info.h"
#include "client/ctl/render/overview.h"
#include "proto/base/limits.h"

enum {
    WAIT_TIMEOUT_MS = 60000,
    WAIT_POLL_MS = 20,
    WATCH_INTERVAL_MS = 1000,
};

static json_t *json_of_cluster(const tshard_cluster_info *cluster)
{
    json_t *object =
        json_pack("{s:o, s:o, s:o}", "ranks", json_of_ranks(cluster), "groups",
                  json_of_groups(cluster), "jobs", json_of_jobs(cluster->jobs, cluster->job_count));
    json_set_integer(object, "tensor_count", cluster->tensor_count);
    json_set_integer(object, "tensor_bytes", cluster->tensor_bytes);
    json_set_texts(object, "troubles", cluster->troubles, cluster->trouble_count);
    json_set_text(object, "version", cluster->version);
    return object;
}

static const tshard_cluster_info *fetch(struct context *context, int64_t timeout_ms)
{
    return session_open_at(context, NULL, timeout_ms) ? session_cluster(context) : NULL;
}

static void show(const struct context *context, const tshard_cluster_info *cluster)
{
    if (context->json)
        json_print(json_of_cluster(cluster));
    else
        overview_print(cluster, option_text(context, "all") != NULL);
}

static bool daemon_is_away(const struct context *context)
{
    return context->error.code == ERROR_UNREACHABLE || context->error.code == ERROR_TIMEOUT;
}

/* The daemon may itself still be starting, so its absence is waited out too. */
static const tshard_cluster_info *await_ranks(struct context *context, size_t wanted,
                                              int64_t timeout_ms)
{
    int64_t deadline = clock_milliseconds() + timeout_ms;
    do {
        const tshard_cluster_info *cluster = fetch(context, timeout_ms);
        if (!cluster && !daemon_is_away(context))
            return NULL;
        if (!cluster)
            continue;
        size_t ready = ready_rank_count(cluster);
        if (ready >= wanted)
            return cluster;
        error_set(&context->error, ERROR_TIMEOUT, "only %zu of %zu ranks were ready after %s",
                  ready, wanted, milliseconds_text(timeout_ms).text);
    } while (clock_milliseconds() < deadline && session_pause(WAIT_POLL_MS));
    if (session_interrupted())
        error_set(&context->error, ERROR_CANCELLED, "interrupted");
    return NULL;
}

/* Watching goes on while the daemon restarts. */
static bool watch(struct context *context, const tshard_cluster_info *cluster, int64_t timeout_ms)
{
    bool redraw = !context->json && terminal_is_live(stdout);
    for (;;) {
        fputs(redraw ? "\033[H\033[J" : "", stdout);
        if (cluster)
            show(context, cluster);
        fputs(redraw || context->json ? "" : "\n", stdout);
        if (fflush(stdout) != 0)
            return true; /* main.c reports the failure at exit */
        if (!cluster)
            print_error("%s", context->error.message);
        if (!session_pause(WATCH_INTERVAL_MS))
            return true;
        cluster = fetch(context, timeout_ms);
        if (!cluster && !daemon_is_away(context))
            return session_interrupted();
    }
}

static bool run_status(struct context *context)
{
    int64_t wanted = option_integer(context, "wait-ranks", 0, MAX_RANKS, -1);
    int64_t timeout_ms = option_milliseconds(context, "timeout", wanted < 0 ? 0 : WAIT_TIMEOUT_MS);
    const tshard_cluster_info *cluster =
        wanted < 0 ? fetch(context, timeout_ms) : await_ranks(context, (size_t)wanted, timeout_ms);
    if (!cluster)
        return false;
    if (option_text(context, "watch"))
        return watch(context, cluster, timeout_ms);
    show(context, cluster);
    return true;
}

const struct command status_command = {
    "status",
    "Show nodes, ranks, groups, memory, jobs and trouble on one screen",
    "Alike ranks share a row, whose memory is their total; FULLEST is the one with least room. "
    "What needs attention comes first, and a line says what did not fit.\n\n"
    "Example:\n"
    "  tshardctl status --wait-ranks 8 --timeout 2m",
    .options =
        (const struct argp_option[]){
            {"all", 'a', NULL, 0,
             "Leave nothing out, and give each rank a row, with its name and process"},
            {"watch", 'w', NULL, 0, "Again every second, until Ctrl-C"},
            {"wait-ranks", LONG_OPTION, "N", 0, "First wait for the daemon and for N ready ranks"},
            {"timeout", 't', "DURATION", 0, "How long to wait (default: 1m for --wait-ranks)"},
            {0}},
    .run = run_status,
};
