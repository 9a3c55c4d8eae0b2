/* Tensors in a plan: where they come from, how they are placed, and how they leave the job. */
#ifndef DAEMON_PLANNER_TRAFFIC_PLACED_H
#define DAEMON_PLANNER_TRAFFIC_PLACED_H

#include "daemon/planner/traffic/exchange.h"

int64_t tensor_bytes(const struct tensor *tensor);
/* Its name, or `otherwise`. */
const char *tensor_label(const struct tensor *tensor, const char *otherwise);
const struct box *tensor_box(const struct tensor *tensor, int member);

/* With parts that are yet to be set. */
struct tensor *tensor_create(struct builder *builder, const struct layout *layout);
/* With a new buffer for each shard. */
struct tensor *tensor_allocate(struct builder *builder, const struct layout *layout);
/* The value that a lookup found. */
struct tensor *tensor_of_value(struct builder *builder, const struct layout *layout,
                               struct reference lookup);
/* An input that rides with the job is on whichever ranks need it: this gives it as replicated in
 * `group`. Any other tensor is returned as it is. */
struct tensor *tensor_near(struct builder *builder, struct tensor *tensor,
                           const struct group *group);

/* Small tensors are replicated. Others are split evenly or, if that would not fit, by free memory.
 */
const struct placement *placement_auto(struct builder *builder, const struct layout *layout);
const struct placement *placement_replicated(struct builder *builder, const struct layout *layout);
/* For many tensors of one group. If they are a tight fit together, even small ones are split. */
void layouts_place_auto(struct builder *builder, struct layout **layouts, size_t count);
/* Has later `auto` placements reckon with this tensor. */
void layout_promise(struct builder *builder, const struct layout *layout);
/* The first dim that splits about evenly, since its chunks are the longest runs in a file. */
int dim_to_split(const struct shape *shape, int members);
/* Sets layout->placement. False if the rules do not suit it. They must last as long as the builder,
 * unchanged; NULL is `auto`. */
bool layout_place(struct builder *builder, struct layout *layout, const struct rules *rules);

/* The layout's placement with its text, in the plan's arena. */
const struct placement *placement_keep(struct builder *builder, const struct layout *layout);

/* The lookup whose elements the tensor will have, bit for bit, once it is moved to `layout`. There
 * is none if the tensor was computed, or has or had a pending reduction. */
struct reference tensor_source(const struct tensor *tensor, const struct layout *layout);

/* Makes the tensor outlive the run, copying only shards that are views or belong to another. */
struct reference tensor_keep(struct builder *builder, struct tensor *tensor);
void plan_add_write(struct builder *builder, const char *name, enum scope scope,
                    struct reference value);
/* Hands whole values, or what `member` holds of them if that is not -1, to the client. */
void plan_add_results(struct builder *builder, struct tensor **tensors, size_t count, int member);

#endif
