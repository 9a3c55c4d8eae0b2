/* Each table has what needs attention first. While they are too tall together, the one that can
 * best spare it loses its last row, and a line says what is missing. Wrapped lines count. */
#include "client/ctl/render/overview.h"

#include <string.h>

#include "client/ctl/render/info.h"
#include "client/ctl/render/rank_rows.h"
#include "proto/base/integers.h"

enum section_kind {
    SECTION_READY,
    SECTION_DOWN,
    SECTION_GROUPS,
    SECTION_JOBS,
    SECTION_TROUBLES,
    SECTION_COUNT,
};

struct section {
    struct table table;
    size_t shown;
    struct folds folds; /* empty unless its rows are ranks */
};

static const struct {
    const char *command; /* the command that shows what was left out */
    int worth;           /* the weight of a line in this section, when one must go */
} kinds[SECTION_COUNT] = {
    [SECTION_READY] = {"status --all", 2},   [SECTION_DOWN] = {"status --all", 3},
    [SECTION_GROUPS] = {"group list", 2},    [SECTION_JOBS] = {"job list", 2},
    [SECTION_TROUBLES] = {"tensor list", 3},
};

static const char *headline(struct arena *arena, const tshard_cluster_info *cluster)
{
    struct words nodes = {0};
    for (size_t i = 0; i < cluster->rank_count; i++)
        words_add(arena, &nodes, cluster->ranks[i]->node);
    words_sort_unique(&nodes);
    return arena_format(arena, "%zu of %s ready on %s, %s (%s), %s", ready_rank_count(cluster),
                        count_text(arena, (int64_t)cluster->rank_count, "rank"),
                        count_text(arena, (int64_t)nodes.count, "node"),
                        count_text(arena, cluster->tensor_count, "tensor"),
                        size_text(cluster->tensor_bytes).text,
                        count_text(arena, (int64_t)cluster->job_count, "active job"));
}

static struct table groups_by_urgency(struct arena *arena, const tshard_cluster_info *cluster,
                                      bool whole)
{
    const tshard_group_info **groups = NULL;
    size_t count = 0;
    for (int urgency = 2; urgency >= 0; urgency--) {
        for (size_t i = 0; i < cluster->group_count; i++) {
            const tshard_group_info *group = cluster->groups[i];
            if ((*group->reason ? 2 : group->left_out_count > 0) == urgency)
                *ARENA_APPEND(arena, groups, count) = group;
        }
    }
    return table_of_groups(arena, groups, count, whole);
}

/* Other jobs wait for these kinds, so they are listed first. */
static bool is_upkeep(const tshard_job_info *job)
{
    return strcmp(job->kind, "rebuild") == 0 || strcmp(job->kind, "drain") == 0 ||
           strcmp(job->kind, "undrain") == 0;
}

static struct table jobs_by_urgency(struct arena *arena, const tshard_cluster_info *cluster,
                                    bool whole)
{
    const tshard_job_info **jobs = NULL;
    size_t count = 0;
    for (int urgency = 1; urgency >= 0; urgency--)
        for (size_t i = 0; i < cluster->job_count; i++)
            if (is_upkeep(cluster->jobs[i]) == urgency)
                *ARENA_APPEND(arena, jobs, count) = cluster->jobs[i];
    return table_of_jobs(arena, jobs, count, whole);
}

static struct table table_of_troubles(struct arena *arena, const tshard_cluster_info *cluster)
{
    struct table table = table_create(arena, "TROUBLE");
    for (size_t i = 0; i < cluster->trouble_count; i++)
        table_add_in(&table, COLOUR_WARNING, cluster->troubles[i]);
    return table;
}

/* Returns the line that says what is left out, or "" if every row is shown. */
static const char *rest_text(struct arena *arena, const struct section *section,
                             enum section_kind kind)
{
    size_t left = table_row_count(&section->table) - section->shown;
    if (left == 0)
        return "";
    const char *what = section->folds.count ? folds_rest_text(arena, section->folds, section->shown)
                                            : arena_format(arena, "%zu more", left);
    return arena_format(arena, "and %s: see `tshardctl %s`", what, kinds[kind].command);
}

static int section_height(struct arena *arena, const struct section *section,
                          enum section_kind kind, int columns)
{
    const struct table head = table_head(&section->table, section->shown);
    return table_height(&head, columns) +
           (int)divide_up(text_width(rest_text(arena, section, kind)), columns);
}

/* Cuts the sections to fit, and returns whether a blank line before each table fits too. */
static bool fit(struct arena *arena, struct section *sections, int room, int columns)
{
    for (enum section_kind kind = 0; kind < SECTION_COUNT; kind++)
        if (room > 0 && sections[kind].shown > (size_t)room)
            sections[kind].shown = room;
    for (;;) {
        int total = 0, gaps = 0;
        double greatest = 0;
        struct section *loser = NULL;
        for (enum section_kind kind = 0; kind < SECTION_COUNT; kind++) {
            int height = section_height(arena, &sections[kind], kind, columns);
            total += height;
            gaps += height > 0;
            if (sections[kind].shown > 1 && (double)height / kinds[kind].worth > greatest) {
                greatest = (double)height / kinds[kind].worth;
                loser = &sections[kind];
            }
        }
        if (total <= room || !loser)
            return total + gaps <= room;
        loser->shown--;
    }
}

void overview_print(const tshard_cluster_info *cluster, bool whole)
{
    struct arena arena = {0};
    const struct folds ready = folds_make(&arena, cluster, true, whole);
    const struct folds down = folds_make(&arena, cluster, false, whole);
    struct section sections[SECTION_COUNT] = {
        [SECTION_READY] = {table_of_ready(&arena, ready, whole), .folds = ready},
        [SECTION_DOWN] = {table_of_down(&arena, down, whole), .folds = down},
        [SECTION_GROUPS] = {groups_by_urgency(&arena, cluster, whole)},
        [SECTION_JOBS] = {jobs_by_urgency(&arena, cluster, whole)},
        [SECTION_TROUBLES] = {table_of_troubles(&arena, cluster)},
    };
    for (enum section_kind kind = 0; kind < SECTION_COUNT; kind++)
        sections[kind].shown = table_row_count(&sections[kind].table);
    const char *title = headline(&arena, cluster);
    int columns = terminal_columns();
    /* The last line is the cursor's. */
    int room = terminal_rows() - 1 - (int)divide_up(text_width(title), columns);
    bool has_gaps = whole || fit(&arena, sections, room, columns);

    print_line("%s", title);
    for (enum section_kind kind = 0; kind < SECTION_COUNT; kind++) {
        const struct table head = table_head(&sections[kind].table, sections[kind].shown);
        const char *rest = rest_text(&arena, &sections[kind], kind);
        if (has_gaps && sections[kind].shown > 0)
            putchar('\n');
        table_print(&head);
        if (*rest)
            print_line("%s", rest);
    }
    arena_free(&arena);
}
