#include "agent/cpu/formula/evaluator.h"

#include <assert.h>
#include <string.h>

#include "agent/cpu/device/walk.h"

static const void *load(const struct evaluator *evaluator, const struct node *node,
                        const struct place *place, void *room)
{
    struct matrix tile = tiling_tile(evaluator->tiling, node->view, place);
    if (node->span != SPAN_ELEMENT)
        tile.columns = tile.column_stride = 1;
    const void *elements = tile_load(evaluator->device, &tile, node->dtype, room);
    if (!node->copies || elements == room)
        return elements;
    return memcpy(room, elements, tile_elements(&tile) * dtype_size(node->dtype));
}

static void number_positions(const struct evaluator *evaluator, const struct node *node,
                             const struct place *place, int64_t *room)
{
    struct matrix tile = tiling_tile(evaluator->tiling, node->view, place);
    int64_t columns = node->span == SPAN_ELEMENT ? tile.columns : 1;
    uint64_t first = (uint64_t)node->instruction->constant.integer + (uint64_t)tile.offset;
    for (int64_t row = 0; row < tile.rows; row++)
        evaluator->device->loops->operations->count_up(
            room + row * columns, (int64_t)(first + (uint64_t)(row * tile.row_stride)),
            tile.column_stride, columns);
}

static void convert(const struct evaluator *evaluator, const struct node *node,
                    const void *argument, int64_t count, void *room)
{
    const struct loops *loops = evaluator->device->loops;
    enum dtype from = evaluator->nodes[node->arguments[0]].dtype, to = node->dtype;
    enum dtype by = (enum dtype)node->instruction->index;
    struct block stored;
    assert(argument);
    if (by != from && by != to) {
        loops->convert[by][from](&stored, argument, count);
        argument = &stored;
        from = by;
    }
    if (from == to)
        memmove(room, argument, count * dtype_size(to));
    else
        loops->convert[to][from](room, argument, count);
}

static void repeat(const struct evaluator *evaluator, const struct node *node, const void *argument,
                   const struct place *place, void *room)
{
    struct matrix target = matrix_dense(node->dtype, room, place->rows, place->columns);
    struct matrix source = matrix_dense(node->dtype, argument, place->rows, place->columns);
    source.row_stride = evaluator->nodes[node->arguments[0]].span == SPAN_ROW;
    source.column_stride = 0;
    evaluator->device->loops->move(&target, &source);
}

static const void *evaluate(const struct evaluator *evaluator, const struct node *node,
                            const struct place *place, const void *const *values, void *room)
{
    const void *arguments[3] = {0};
    for (int a = 0; a < node->argument_count; a++) {
        const struct node *argument = &evaluator->nodes[node->arguments[a]];
        assert(values || argument->span == SPAN_FORMULA);
        arguments[a] =
            argument->span == SPAN_FORMULA ? &argument->only : values[node->arguments[a]];
    }
    int64_t count = node->span == SPAN_ELEMENT ? place->rows * place->columns : place->rows;
    if (!node->instruction)
        repeat(evaluator, node, arguments[0], place, room);
    else if (node->instruction->operation == OPERATION_LOAD)
        return load(evaluator, node, place, room);
    else if (node->instruction->operation == OPERATION_POSITION)
        number_positions(evaluator, node, place, room);
    else if (node->instruction->operation == OPERATION_CONVERT)
        convert(evaluator, node, arguments[0], count, room);
    else
        evaluator->device->loops->operations->operate[node->dtype][node->instruction->operation](
            room, arguments, node->repeated, count);
    return room;
}

static void evaluate_once(const struct evaluator *evaluator, struct node *node)
{
    const struct scalar *constant = &node->instruction->constant;
    if (node->instruction->operation != OPERATION_CONSTANT)
        evaluate(evaluator, node, &(struct place){.rows = 1, .columns = 1}, NULL, &node->only);
    else if (node->dtype == DTYPE_F32)
        node->only.f32 = (float)constant->real;
    else if (node->dtype == DTYPE_F64)
        node->only.f64 = constant->real;
    else
        node->only.i64 = constant->integer;
}

void evaluator_begin(const struct evaluator *evaluator)
{
    for (int n = 0; n < evaluator->node_count; n++)
        if (evaluator->nodes[n].span == SPAN_FORMULA)
            evaluate_once(evaluator, &evaluator->nodes[n]);
}

void evaluator_run(const struct evaluator *evaluator, const struct place *place,
                   struct registers *registers)
{
    for (int n = 0; n < evaluator->node_count; n++) {
        const struct node *node = &evaluator->nodes[n];
        if (node->span == SPAN_FORMULA)
            continue;
        void *room = registers->places[node->place];
        if (node->home >= 0) {
            struct matrix tile = tiling_tile(evaluator->tiling, node->home, place);
            room = tile_place(&tile, node->dtype, room);
        }
        registers->values[n] = evaluate(evaluator, node, place, registers->values, room);
    }
}

/* An instruction's node, and the one that has its value for each element, or -1. */
struct naming {
    int node, whole;
};

static int add_node(struct evaluator *evaluator, struct node node)
{
    int index = evaluator->node_count++;
    node.home = -1;
    node.last_use = index;
    for (int a = 0; a < node.argument_count; a++)
        evaluator->nodes[node.arguments[a]].last_use = index;
    evaluator->nodes[index] = node;
    return index;
}

static int whole_node(struct evaluator *evaluator, struct naming *naming)
{
    if (naming->whole < 0)
        naming->whole = add_node(
            evaluator,
            (struct node){
                NULL, evaluator->nodes[naming->node].dtype, SPAN_ELEMENT, 1, {naming->node}});
    return naming->whole;
}

static enum span span_of_view(const struct tiling *tiling, int view)
{
    const int64_t *stride = tiling->views[view].stride;
    for (int d = tiling->column_dim; d >= 0; d--)
        if (stride[d] != 0)
            return d == tiling->column_dim ? SPAN_ELEMENT : SPAN_ROW;
    return SPAN_FORMULA;
}

static void connect_arguments(struct evaluator *evaluator, struct node *node,
                              struct naming *namings)
{
    const struct instruction *instruction = node->instruction;
    bool one_row = evaluator->tiling->step[evaluator->tiling->row_dim] == 1;
    for (int a = 0; a < node->argument_count; a++) {
        enum span span = evaluator->nodes[namings[instruction->arguments[a]].node].span;
        if (span > node->span)
            node->span = span;
    }
    /* A condition cannot be repeated by the loop, nor by a node over less than the whole tile. */
    bool is_where = instruction->operation == OPERATION_WHERE;
    if (is_where && evaluator->nodes[namings[instruction->arguments[0]].node].span != node->span)
        node->span = SPAN_ELEMENT;
    for (int a = 0; a < node->argument_count; a++) {
        struct naming *naming = &namings[instruction->arguments[a]];
        enum span span = evaluator->nodes[naming->node].span;
        node->arguments[a] = naming->node;
        if (span == node->span)
            continue;
        if ((span == SPAN_FORMULA || one_row) && !(is_where && a == 0))
            node->repeated |= 1U << a;
        else
            node->arguments[a] = whole_node(evaluator, naming);
    }
}

static struct naming add_instruction(struct evaluator *evaluator,
                                     const struct instruction *instruction, struct naming *namings)
{
    enum operation operation = instruction->operation;
    struct node node = {instruction, instruction->dtype, SPAN_FORMULA,
                        operation_arguments(operation)};
    if (operation == OPERATION_LOAD || operation == OPERATION_POSITION) {
        node.view = operation == OPERATION_LOAD
                        ? instruction->index
                        : evaluator->tiling->position_view[instruction->index];
        node.span = span_of_view(evaluator->tiling, node.view);
    }
    connect_arguments(evaluator, &node, namings);
    node.copies = node.span == SPAN_FORMULA;
    int index = add_node(evaluator, node);
    return (struct naming){index, node.span == SPAN_ELEMENT ? index : -1};
}

static bool loads_from(const struct tiling *tiling, const struct node *node, int target)
{
    return node->instruction && node->instruction->operation == OPERATION_LOAD &&
           tiling->buffers[node->view] == tiling->buffers[target] &&
           tiling->views[node->view].offset == tiling->views[target].offset;
}

/* A result goes straight to its target, unless that is a source which is still needed. */
static void find_home(struct evaluator *evaluator, int result, int target)
{
    bool vacant = true;
    for (struct node *node = evaluator->nodes; node < evaluator->nodes + evaluator->node_count;
         node++) {
        if (!loads_from(evaluator->tiling, node, target))
            continue;
        vacant &= node->last_use <= result;
        node->copies |= node->last_use == MAX_NODES;
    }
    if (vacant)
        evaluator->nodes[result].home = target;
}

static void assign_places(struct evaluator *evaluator)
{
    int vacant[MAX_NODES], vacant_count = 0, used = 0;
    for (int n = 0; n < evaluator->node_count; n++) {
        struct node *node = &evaluator->nodes[n];
        if (node->span == SPAN_FORMULA)
            continue;
        node->place = vacant_count > 0 ? vacant[--vacant_count] : used++;
        for (int a = 0; a < node->argument_count; a++) {
            struct node *argument = &evaluator->nodes[node->arguments[a]];
            if (argument->span == SPAN_FORMULA || argument->last_use != n)
                continue;
            vacant[vacant_count++] = argument->place;
            argument->last_use = -1; /* it may be the next argument too */
        }
    }
}

void evaluator_compile(struct evaluator *evaluator, const struct device *device,
                       const struct formula *formula, const struct tiling *tiling,
                       struct arena *arena)
{
    struct node nodes[MAX_NODES];
    evaluator->device = device;
    evaluator->tiling = tiling;
    evaluator->nodes = nodes;
    struct naming namings[MAX_INSTRUCTIONS] = {0};
    for (int i = 0; i < formula->instruction_count; i++)
        namings[i] = add_instruction(evaluator, &formula->instructions[i], namings);
    for (int t = 0; t < formula->target_count; t++)
        evaluator->results[t] = whole_node(evaluator, &namings[formula->targets[t].instruction]);
    for (int t = 0; t < formula->target_count; t++)
        evaluator->nodes[evaluator->results[t]].last_use = MAX_NODES;
    for (int t = 0; t < formula->target_count; t++)
        if (formula->targets[t].reduction == REDUCTION_NONE)
            find_home(evaluator, evaluator->results[t], tiling->first_target + t);
    assign_places(evaluator);
    evaluator->nodes = arena_copy(arena, nodes, evaluator->node_count * sizeof *nodes);
}
