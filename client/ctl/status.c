/* tshardctl status: the whole cluster on one screen. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "client/ctl/describe.h"
#include "client/ctl/session.h"
#include "client/ctl/table.h"
#include "proto/limits.h"
#include "proto/units.h"

enum {
    WAIT_TIMEOUT_MS = 60000,
    WAIT_POLL_MS = 20,
    WATCH_INTERVAL_MS = 1000,
    MOST_JOBS_SHOWN = 10,
};

/* Ranks that differ in nothing that calls for attention, and so share a row. */
struct fold {
    const tshard_rank_info *first;
    uint32_t *ranks, *device_indices;
    size_t count, device_count;
    int64_t used, limit;
    double fullest;
};

static size_t device_kind_length(const tshard_rank_info *rank)
{
    return strcspn(rank->device, ":");
}

static bool are_alike(const tshard_rank_info *a, const tshard_rank_info *b)
{
    return rank_is_ready(a) && rank_is_ready(b) && strcmp(a->node, b->node) == 0 &&
           strcmp(a->reason, b->reason) == 0 &&
           strncmp(a->device, b->device, device_kind_length(a) + 1) == 0 &&
           strcmp(size_text(a->memory_limit).text, size_text(b->memory_limit).text) == 0;
}

static void fold_add(struct arena *arena, struct fold *fold, const tshard_rank_info *rank)
{
    *ARENA_APPEND(arena, fold->ranks, fold->count) = rank->rank;
    fold->used += rank->memory_used;
    fold->limit += rank->memory_limit;
    double full = rank->memory_limit ? (double)rank->memory_used / (double)rank->memory_limit : 0;
    fold->fullest = full > fold->fullest ? full : fold->fullest;
    const char *colon = strchr(rank->device, ':');
    if (!colon)
        return;
    uint32_t index = (uint32_t)strtoul(colon + 1, NULL, 10);
    for (size_t i = 0; i < fold->device_count; i++)
        if (fold->device_indices[i] == index)
            return;
    *ARENA_APPEND(arena, fold->device_indices, fold->device_count) = index;
}

static void add_fold_row(struct table *table, const struct fold *fold, bool one_by_one)
{
    struct arena *arena = table->arena;
    const tshard_rank_info *rank = fold->first;
    table_add(table, ranges_text(arena, fold->ranks, fold->count));
    table_add(table, one_by_one || !rank_is_ready(rank) ? rank->name : "");
    table_add(table, rank->node);
    table_add(table, arena_format(arena, "%.*s%s%s", (int)device_kind_length(rank), rank->device,
                                  fold->device_count ? ":" : "",
                                  ranges_text(arena, fold->device_indices, fold->device_count)));
    table_add(table, one_by_one ? arena_format(arena, "%" PRId64, rank->pid) : "");
    table_add_in(table, state_colour(rank->state), rank->state);
    table_add_size(table, fold->used);
    table_add_size(table, fold->limit);
    table_add_in(table, fold->fullest > 0.9 ? COLOUR_WARNING : COLOUR_NONE,
                 arena_format(arena, "%.0f%%", 100 * fold->fullest));
    table_add(table, rank_is_ready(rank)
                         ? rank->reason
                         : arena_format(arena, "%s (%s ago)", rank->reason,
                                        duration_text((double)rank->state_age_ms / 1e3).text));
}

static void print_ranks(struct arena *arena, const tshard_cluster_info *cluster, bool one_by_one)
{
    struct fold *folds = ARENA_ARRAY(arena, struct fold, cluster->rank_count);
    size_t count = 0;
    for (size_t i = 0; i < cluster->rank_count; i++) {
        size_t slot = one_by_one ? count : 0;
        while (slot < count && !are_alike(folds[slot].first, cluster->ranks[i]))
            slot++;
        if (slot == count)
            folds[count++].first = cluster->ranks[i];
        fold_add(arena, &folds[slot], cluster->ranks[i]);
    }
    struct table table =
        table_create(arena, "RANKS|NAME|NODE|DEVICE|>PID|STATE|>USED|>MEMORY|>FULLEST|REASON");
    for (size_t i = 0; i < count; i++)
        add_fold_row(&table, &folds[i], one_by_one);
    table_print(&table);
}

static int64_t node_count(const tshard_cluster_info *cluster)
{
    int64_t count = 0;
    for (size_t i = 0; i < cluster->rank_count; i++) {
        size_t first = 0;
        while (strcmp(cluster->ranks[first]->node, cluster->ranks[i]->node) != 0)
            first++;
        count += first == i;
    }
    return count;
}

static void print_cluster(const tshard_cluster_info *cluster, bool one_by_one)
{
    struct arena arena = {0};
    print_line("tshard %s: %zu of %s ready on %s, %s (%s), %s", cluster->version,
               ready_rank_count(cluster), count_text(&arena, (int64_t)cluster->rank_count, "rank"),
               count_text(&arena, node_count(cluster), "node"),
               count_text(&arena, cluster->tensor_count, "tensor"),
               size_text(cluster->tensor_bytes).text,
               count_text(&arena, (int64_t)cluster->job_count, "active job"));
    if (cluster->rank_count) {
        putchar('\n');
        print_ranks(&arena, cluster, one_by_one);
    }
    if (cluster->group_count) {
        putchar('\n');
        print_groups(&arena, cluster->groups, cluster->group_count);
    }
    if (cluster->job_count) {
        size_t shown = cluster->job_count < MOST_JOBS_SHOWN ? cluster->job_count : MOST_JOBS_SHOWN;
        putchar('\n');
        print_jobs(&arena, cluster->jobs, shown);
        if (shown < cluster->job_count)
            print_line("and %zu more: see `tshardctl job list`", cluster->job_count - shown);
    }
    for (size_t i = 0; i < cluster->trouble_count; i++) {
        fputs(i ? "" : "\n", stdout);
        print_in(stdout, COLOUR_WARNING, "trouble: ");
        print_line("%s", cluster->troubles[i]);
    }
    arena_free(&arena);
}

static json_t *json_of_cluster(const tshard_cluster_info *cluster)
{
    json_t *object =
        json_pack("{s:o, s:o, s:o}", "ranks", json_of_ranks(cluster), "groups",
                  json_of_groups(cluster), "jobs", json_of_jobs(cluster->jobs, cluster->job_count));
    json_set_integer(object, "tensor_count", cluster->tensor_count);
    json_set_integer(object, "tensor_bytes", cluster->tensor_bytes);
    json_t *troubles = json_set_list(object, "troubles");
    for (size_t i = 0; i < cluster->trouble_count; i++)
        json_array_append_new(troubles, json_of_text(cluster->troubles[i]));
    json_set_text(object, "version", cluster->version);
    return object;
}

static const tshard_cluster_info *fetch(struct context *context, int64_t timeout_ms)
{
    return session_open_at(context, NULL, timeout_ms) ? session_cluster(context) : NULL;
}

/* Prints the cluster, and frees it. */
static void show(const struct context *context, const tshard_cluster_info *cluster)
{
    if (context->json)
        json_print(json_of_cluster(cluster));
    else
        print_cluster(cluster, option_text(context, "all") != NULL);
    tshard_free(cluster);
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
        tshard_free(cluster);
        error_set(&context->error, ERROR_TIMEOUT, "only %zu of %zu ranks were ready after %s",
                  ready, wanted, duration_text((double)timeout_ms / 1e3).text);
    } while (clock_milliseconds() < deadline && session_pause(WAIT_POLL_MS));
    if (session_interrupted())
        error_set(&context->error, ERROR_CANCELLED, "interrupted");
    return NULL;
}

/* Goes on while the daemon restarts. */
static bool watch(struct context *context, const tshard_cluster_info *cluster, int64_t timeout_ms)
{
    bool redraw = !context->json && terminal_is_live(stdout);
    for (;;) {
        fputs(redraw ? "\033[H\033[J" : "", stdout);
        if (cluster)
            show(context, cluster);
        fputs(redraw || context->json ? "" : "\n", stdout);
        if (fflush(stdout) != 0)
            return true; /* reported at exit */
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
    "Alike ranks share a row, whose memory is their total; FULLEST is the one with least room.\n\n"
    "Example:\n"
    "  tshardctl status --wait-ranks 8 --timeout 2m",
    .options =
        (const struct argp_option[]){
            {"all", 'a', NULL, 0, "A row for each rank, with its name and process"},
            {"watch", 'w', NULL, 0, "Again every second, until Ctrl-C"},
            {"wait-ranks", LONG_OPTION, "N", 0, "First wait for the daemon and for N ready ranks"},
            {"timeout", 't', "DURATION", 0, "How long to wait (default: 1m for --wait-ranks)"},
            {0}},
    .run = run_status,
};
