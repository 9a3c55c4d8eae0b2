/* Shows the descriptions of ranks, groups and jobs as JSON and as tables. */
#ifndef CLIENT_CTL_RENDER_INFO_H
#define CLIENT_CTL_RENDER_INFO_H

#include <tshard.h>

#include "client/ctl/render/json.h"
#include "client/ctl/render/table.h"
#include "proto/base/error.h"

bool rank_is_ready(const tshard_rank_info *rank);
size_t ready_rank_count(const tshard_cluster_info *cluster);
/* These two return NULL if there is none. */
const tshard_rank_info *rank_find(const tshard_cluster_info *cluster, uint32_t rank);
const tshard_group_info *group_find(const tshard_cluster_info *cluster, const char *name,
                                    struct error *error);

json_t *json_of_ranks(const tshard_cluster_info *cluster);
json_t *json_of_group(const tshard_group_info *group);
json_t *json_of_groups(const tshard_cluster_info *cluster);
json_t *json_of_job(const tshard_job_info *job);
json_t *json_of_jobs(const tshard_job_info *const *jobs, size_t count);

/* Unless they are to be `whole`, long cells are cut short for a screen that shows much else. */
struct table table_of_groups(struct arena *arena, const tshard_group_info *const *groups,
                             size_t count, bool whole);
struct table table_of_jobs(struct arena *arena, const tshard_job_info *const *jobs, size_t count,
                           bool whole);
void print_groups(struct arena *arena, const tshard_group_info *const *groups, size_t count);
/* Prints one line of a "show" command, or nothing if the value is empty. */
void print_field(const char *name, const char *value);
/* Prints the line for a state, with its reason if there is one. */
void print_state(const char *state, const char *reason);

#endif
