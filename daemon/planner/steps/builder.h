/* A plan under construction: buffers and steps for each rank, and the tensors made of them.
 *
 * Emitting cannot fail halfway: when a plan outgrows a rank or the limits, the builder remembers
 * that and ignores further steps, and builder_finish() reports it. Steps on empty views are
 * dropped, which is all that an empty shard ever needs. */
#ifndef DAEMON_PLANNER_STEPS_BUILDER_H
#define DAEMON_PLANNER_STEPS_BUILDER_H

#include "daemon/planner/steps/steps.h"

enum {
    REMEMBERED_PLACEMENTS = 61,
    REMEMBERED_SCALARS = 32,
    VISIT_EFFORT = 16 /* for builder_spend(): of looking at one cell, member or move */
};

/* The same value in other placements, which forms.c has fetched, and at which node. */
struct forms {
    const struct tensor *reduced, *moved;
    size_t reduced_at, moved_at;
};

struct tensor {
    const char *name; /* for messages; may be NULL */
    struct layout layout;
    struct part *parts;       /* for each member; meaningless where its shard is empty */
    struct reference value;   /* the resident value that it is exactly, if any */
    struct reference base;    /* the lookup that it is a view of, if any */
    struct reference source;  /* the lookup that it was moved from, if any; see tensor_source() */
    const Wire__Input *input; /* if it is still just as the client gave it */
    uint32_t input_index;
    struct tensor *near; /* that input on the ranks, once tensor_near() has put it there */
    const struct layout *replaces; /* the first tensor that the program replaces with that input */
    bool placed;                   /* the program chose its placement */
    bool is_read;                  /* by a node that is needed */
    bool is_wanted;                /* a statement computes it, and does nothing else */
    size_t birth;                  /* the number of the node that makes it */
    const struct tensor *model;    /* the tensor whose gradient it is, if any */
    struct adjoint *adjoint;       /* gradient.c's */
    struct forms *forms;           /* shared by all tensors with these parts */
};

/* A checkpoint has many tensors and few shapes, so they share their placements. */
struct remembered_placement {
    const struct rules *rules;
    const struct group *group;
    struct shape shape;
    const struct placement *placement;
    const struct placement *kept; /* its copy in the plan, if there is one yet */
};

/* Each update in an optimizer's step works out the same few numbers from `step` and `lr`. */
struct remembered_scalar {
    const struct tensor *result;
    const struct part *sources[3]; /* the parts of each operand that is a tensor */
    const struct instruction *instructions;
    int instruction_count;
};

struct builder {
    struct arena *arena;        /* for what the plan does not keep */
    struct arena scratch;       /* for what one function needs, and frees when it returns */
    struct allowance allowance; /* of these two, the plan's arena and each rank's */
    const struct world *world;
    struct plan *plan;
    struct rank_builder **ranks; /* by rank; NULL for those that take no part */
    Wire__File **files;
    size_t file_count;
    const char *op; /* what the next steps are for */
    int line;
    size_t first_stage;
    size_t node_number;    /* of the node that is being lowered */
    int64_t scratch_bytes; /* the most that a launch may use on a rank */
    struct remembered_placement placements[REMEMBERED_PLACEMENTS];
    struct remembered_scalar scalars[REMEMBERED_SCALARS];
    size_t scalar_count;     /* ever remembered; the oldest make way */
    uint64_t draw_count;     /* of the calls that draw without a seed */
    size_t effort;           /* see builder_spend() */
    struct reference *heirs; /* by lookup: the output that may overwrite it; NULL if none may */
    bool is_unfused;         /* steps are to run as they are emitted */
    bool failed;
    struct error *error;
};

struct builder *builder_create(const struct world *world, struct error *error);
/* Limits the builder's memory to what suits a program of this length, so that a short text cannot
 * stand for a huge plan. Each rank that takes part then raises the limit. */
void builder_limit_memory(struct builder *builder, size_t text_bytes);
/* Raises the limit for bytes that a rank sends, since a large move takes many rounds. */
void builder_allow_traffic(struct builder *builder, int64_t bytes);
/* Runs a pass. An allocation past the builder's limit ends it on the spot and fails the builder, so
 * a pass must own nothing but memory from the builder's arenas. */
bool builder_run(struct builder *builder, bool (*pass)(void *context), void *context);
/* Destroys the builder. NULL if it failed or `succeeded` is false. */
struct plan *builder_finish(struct builder *builder, bool succeeded);
/* Its members take part in the job, whether or not they get steps. */
void builder_use_group(struct builder *builder, const struct group *group);
struct rank_builder *builder_rank(struct builder *builder, uint32_t rank);
/* The daemon does nothing else while it plans, so a plan has a budget. Its memory counts by itself;
 * `effort` adds work that takes only time, in about nanoseconds. False if the builder has failed.
 */
bool builder_spend(struct builder *builder, size_t effort);
/* Fails the builder if the rank could not hold this even with nothing else. */
void builder_require_room(struct builder *builder, uint32_t rank, enum dtype dtype,
                          const struct shape *shape);
void builder_begin(struct builder *builder, const char *op, int line);
struct stage *builder_stage(struct builder *builder, const char *primitive);
const struct layout *builder_look_up(struct builder *builder, const char *name, enum scope scope,
                                     struct reference *reference);

struct part part_of_buffer(struct builder *builder, uint32_t rank, Wire__Buffer__Kind kind,
                           uint32_t index, enum dtype dtype, const struct shape *shape);
struct part part_allocate(struct builder *builder, uint32_t rank, enum dtype dtype,
                          const struct shape *shape);
Wire__Buffer *part_buffer(struct builder *builder, const struct part *part);
/* `wanted` within a part that holds `held`, both in the tensor's coordinates. */
struct part part_slice(const struct part *part, const struct box *held, const struct box *wanted);
/* Of a dense part. */
struct part part_flat(const struct part *part, enum dtype dtype);
/* The part itself, or a dense copy if it is not dense or not of that type. */
struct part part_dense(struct builder *builder, const struct part *part, enum dtype dtype);

/* A struct formula of agent/backend.h, on parts. */
struct formula_source {
    unsigned reduced;
    int source_count, instruction_count, target_count;
    struct part sources[MAX_FORMULA_SOURCES];
    const struct instruction *instructions;
    struct {
        struct part part;
        int instruction;
        enum reduction reduction;
    } targets[MAX_FORMULA_TARGETS];
};

/* A struct indexing, on parts. */
struct indexing_source {
    struct part table, picked, index;
    int dim;
    int64_t first;
};

struct fill_source {
    enum fill_kind kind;
    struct scalar first, step;
    uint64_t seed;
    bool is_fresh; /* the seed only numbers the draw, and each run gives it other values */
};

struct value;

/* The fill for all members of one call that draws. With `none` for a seed, no other call and no
 * other run of the plan has its values. */
struct fill_source fill_of_draw(struct builder *builder, enum fill_kind kind,
                                const struct value *seed);

void emit_copy(struct builder *builder, const struct part *target, const struct part *source);
void emit_formula(struct builder *builder, const struct formula_source *source);
/* These two do nothing if the table or what is picked is empty. */
void emit_take(struct builder *builder, const struct indexing_source *source);
void emit_spread(struct builder *builder, const struct indexing_source *source);
void emit_select(struct builder *builder, enum preference preference, const struct part *values,
                 const struct part *indices, const struct part *source);
void emit_bounds(struct builder *builder, const struct part *indices, int64_t least, int64_t most,
                 const char *what);
void emit_reduce(struct builder *builder, enum reduction reduction, const struct part *target,
                 const struct part *source);
void emit_gemm(struct builder *builder, const struct part *target, const struct part *left,
               const struct part *right, const struct part *bias);
/* `target` holds `box` of a tensor of `shape`. */
void emit_fill(struct builder *builder, const struct fill_source *source, const struct part *target,
               const struct box *box, const struct shape *shape);
void emit_constant(struct builder *builder, const struct part *target, struct scalar value);
void emit_file_access(struct builder *builder, bool write, size_t file, int64_t offset,
                      const struct part *part);
/* Sends the part back with the rank's report, and says where it will be in it. */
size_t emit_result(struct builder *builder, const struct part *part);
/* Adds to the rank's next launch. Either part may be NULL. */
void queue_transfer(struct builder *builder, enum transfer_kind kind, uint32_t communicator,
                    int peer, enum reduction reduction, const struct part *source,
                    const struct part *target);
/* Of what has been queued for the rank with that number, if anything. */
void emit_launch(struct builder *builder, uint32_t number, const char *primitive);

#endif
