/* An op's `place` finds its node's placed operands here, and adds to the placed graph. */
#ifndef DAEMON_PLANNER_PLACEMENT_PLACER_H
#define DAEMON_PLANNER_PLACEMENT_PLACER_H

#include "daemon/planner/placement/placement.h"

enum {
    REMEMBERED_SCALARS = 32
};

/* An input that rides with the job has no place of its own. It is on whichever ranks need it. */
struct rider {
    const struct access *access;
    struct placed *near; /* where it was last needed */
};

struct placer {
    struct planner *planner;
    struct placed_graph *placed;
    size_t position;           /* the position in the graph of the node that is being placed */
    const struct node *node;   /* that node */
    const struct group *group; /* where it runs */
    /* For each parameter, the tensors of its argument; NULL if it has none. */
    const struct placed **operands[MAX_PARAMETERS];
    bool is_moving;        /* the last placed node is a reshard, which the next one may join */
    struct rider **riders; /* by the number of the graph's tensor; NULL for most */
    size_t tensor_count;   /* how many placed tensors have been numbered */
    uint64_t draw_count;   /* how many calls have drawn without a seed */
    /* The latest placed nodes that compute a 0-d tensor, so that formula.c adds none twice. */
    size_t scalars[REMEMBERED_SCALARS], scalar_count;
};

typedef void emitter(struct builder *builder, const struct placed_node *placed);

/* Adds a placed node. `name` is NULL for the op's own, and inputs may be NULL. */
void placer_add(struct placer *placer, const char *name, emitter *emit, const void *detail,
                const struct placed *const *inputs, size_t count);
/* Adds a placed node that fills its one result. */
void placer_add_fill(struct placer *placer, struct fill_source source);
/* Adds one that draws random values. If the seed is `none`, no other call or run has the same. */
void placer_add_draw(struct placer *placer, enum fill_kind kind, const struct value *seed);
/* Gives the last placed node, which stays where it is until the next is added. */
struct placed_node *placer_last(const struct placer *placer);
/* These give that node one more input, or one more result. */
void placer_add_input(struct placer *placer, const struct placed *input);
struct placed *placer_add_result(struct placer *placer, struct placed *result);
/* Gives it a new tensor of this layout as a result. */
struct placed *placer_yield(struct placer *placer, const struct layout *layout);

/* Gives the one tensor of an argument, or NULL if the argument is no tensor. */
const struct placed *placer_operand(const struct placer *placer, int parameter);
/* Gives the type and shape of one of the node's results, in its group and with no placement. */
struct layout placer_layout(const struct placer *placer, size_t result);
/* Says which placed tensor one of the node's results is. Gives true. */
bool placer_set_result(struct placer *placer, size_t result, const struct placed *tensor);
/* Adds a node that views its input's terms with other boxes, and makes that the one result. */
bool placer_set_view(struct placer *placer, emitter *emit, const struct placed *input,
                     struct placement *boxes);

/* Gives a tensor of the graph as it has been placed, or a rider as replicated in `group`. */
struct placed *placer_near(struct placer *placer, const struct tensor *tensor,
                           const struct group *group);

#endif
