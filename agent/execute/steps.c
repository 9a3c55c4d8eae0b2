#include "agent/execute/steps.h"

#include "agent/checkpoint/files.h"
#include "agent/element.h"
#include "agent/execute/steps_given.h"
#include "agent/execute/steps_layer.h"

static bool step_copy(struct run *run, const Wire__Step *step, struct error *error)
{
    struct operand target, source;
    if (!run_operand(run, step->copy->source, USE_READ, &source, error) ||
        !run_operand(run, step->copy->target, USE_WRITE, &target, error))
        return false;
    enum dtype to = target.view.dtype, from = source.view.dtype;
    return share_shape(&target.view, &source.view, error) &&
           require(to == from || (dtype_is_arithmetic(to) && dtype_is_arithmetic(from)),
                   "only arithmetic types convert", error) &&
           run->agent->backend->copy(run->agent->device, &target, &source, error);
}

static bool step_reduce(struct run *run, const Wire__Step *step, struct error *error)
{
    const Wire__Reduce *message = step->reduce;
    struct operand target, source;
    if (!dense_operand(run, message->source, USE_READ, &source, error) ||
        !dense_operand(run, message->target, USE_WRITE, &target, error))
        return false;
    const struct shape *from = &source.view.shape;
    struct shape reduced = {2, {from->extent[0], from->extent[2]}};
    return require(message->reduction != REDUCTION_NONE && message->reduction < REDUCTION_COUNT,
                   "the reduction is unknown", error) &&
           require(from->dims == 3 && shape_equal(&target.view.shape, &reduced),
                   "the shapes are not [outer, inner] and [outer, count, inner]", error) &&
           share_arithmetic(&target.view, &source.view, error) &&
           run->agent->backend->reduce(run->agent->device, message->reduction, &target, &source,
                                       error);
}

static bool is_by_rows(const struct view *matrix)
{
    return matrix->stride[2] == 1 && matrix->stride[1] >= matrix->shape.extent[2];
}

static bool is_by_rows_or_columns(const struct view *matrix)
{
    return is_by_rows(matrix) ||
           (matrix->stride[1] == 1 && matrix->stride[2] >= matrix->shape.extent[1]);
}

static bool step_gemm(struct run *run, const Wire__Step *step, struct error *error)
{
    const Wire__Gemm *message = step->gemm;
    struct gemm gemm = {0};
    if (!run_operand(run, message->left, USE_READ, &gemm.left, error) ||
        !run_operand(run, message->right, USE_READ, &gemm.right, error) ||
        !run_operand(run, message->target, USE_WRITE, &gemm.target, error))
        return false;
    const struct view *left = &gemm.left.view, *right = &gemm.right.view;
    const struct view *target = &gemm.target.view, *bias = &gemm.bias.view;
    int64_t batch = target->shape.extent[0], m = target->shape.extent[1];
    int64_t n = target->shape.extent[2], k = left->shape.extent[2];
    if (message->bias &&
        !(dense_operand(run, message->bias, USE_READ, &gemm.bias, error) &&
          share_arithmetic(target, bias, error) &&
          require(shape_volume(&bias->shape) == n, "the bias has a wrong length", error)))
        return false;
    return require(target->shape.dims == 3 &&
                       shape_equal(&left->shape, &(struct shape){3, {batch, m, k}}) &&
                       shape_equal(&right->shape, &(struct shape){3, {batch, k, n}}),
                   "the shapes do not multiply", error) &&
           require(is_by_rows(target) && is_by_rows_or_columns(left) &&
                       is_by_rows_or_columns(right),
                   "the strides are not those of matrices", error) &&
           share_arithmetic(left, right, error) &&
           require(target->dtype == left->dtype ||
                       (target->dtype == DTYPE_F32 && dtype_size(left->dtype) == 2),
                   "the target's type is not that of the sides or of their sums", error) &&
           run->agent->backend->gemm(run->agent->device, &gemm, error);
}

static bool step_fill(struct run *run, const Wire__Step *step, struct error *error)
{
    const Wire__Fill *message = step->fill;
    struct fill fill = {.kind = message->kind, .position = message->position};
    struct scalar seed = {.integer = (int64_t)message->seed};
    if (!read_scalar(run, message->first, &fill.first, error) ||
        !read_scalar(run, message->step, &fill.step, error) ||
        !read_parameter(run, message->seed_parameter, &seed, error) ||
        !dense_operand(run, message->target, USE_WRITE, &fill.target, error))
        return false;
    fill.seed = (uint64_t)seed.integer;
    if (message->fresh)
        fill.seed = element_random(run->request->entropy, fill.seed);
    const struct view *target = &fill.target.view;
    bool random = fill.kind == FILL_UNIFORM || fill.kind == FILL_NORMAL;
    /* A constant does not depend on position. */
    bool placed = message->n_position_stride == (size_t)target->shape.dims ||
                  (fill.kind == FILL_CONSTANT && message->n_position_stride == 0);
    if (!require(message->kind < FILL_KIND_COUNT && placed,
                 "the kind is unknown, or the position lacks strides", error) ||
        !require(random ? dtype_is_float(target->dtype) : dtype_is_arithmetic(target->dtype),
                 "the type cannot be filled that way", error))
        return false;
    for (size_t d = 0; d < message->n_position_stride; d++)
        fill.position_stride[d] = message->position_stride[d];
    return run->agent->backend->fill(run->agent->device, &fill, error);
}

/* What one side of a transfer holds: the table at struct transfer. */
enum side {
    SIDE_NONE,
    SIDE_ONE,
    SIDE_ONE_ON_ROOT,
    SIDE_ALL_MEMBERS
};

static const struct transfer_rule {
    enum side source, target;
    bool reduces;
} transfer_rules[TRANSFER_KIND_COUNT] = {
    [TRANSFER_SEND] = {SIDE_ONE, SIDE_NONE},
    [TRANSFER_RECEIVE] = {SIDE_NONE, SIDE_ONE},
    [TRANSFER_ALL_REDUCE] = {SIDE_ONE, SIDE_ONE, true},
    [TRANSFER_REDUCE_SCATTER] = {SIDE_ALL_MEMBERS, SIDE_ONE, true},
    [TRANSFER_REDUCE] = {SIDE_ONE, SIDE_ONE_ON_ROOT, true},
    [TRANSFER_ALL_GATHER] = {SIDE_ONE, SIDE_ALL_MEMBERS},
    [TRANSFER_BROADCAST] = {SIDE_ONE_ON_ROOT, SIDE_ONE},
};

static bool read_side(struct run *run, const Wire__View *view, enum side side, bool is_root,
                      enum use use, struct operand *operand, struct error *error)
{
    if (side == SIDE_NONE || (side == SIDE_ONE_ON_ROOT && !is_root))
        return true;
    return dense_operand(run, view, use, operand, error) &&
           require(operand->view.shape.dims == 1, "a view is not one-dimensional", error);
}

static bool sides_agree(const struct transfer *transfer, const struct transfer_rule *rule, int size)
{
    const struct view *source = &transfer->source.view, *target = &transfer->target.view;
    if (!transfer->source.buffer || !transfer->target.buffer)
        return true;
    return source->dtype == target->dtype &&
           source->shape.extent[0] * (rule->target == SIDE_ALL_MEMBERS ? size : 1) ==
               target->shape.extent[0] * (rule->source == SIDE_ALL_MEMBERS ? size : 1);
}

static bool can_reduce(enum reduction reduction, enum dtype dtype)
{
    bool ordering = reduction == REDUCTION_MAX || reduction == REDUCTION_MIN;
    return dtype_is_arithmetic(dtype) && dtype_size(dtype) > 2 &&
           (reduction == REDUCTION_SUM || reduction == REDUCTION_PROD ||
            (ordering && !dtype_is_float(dtype)));
}

/* A root that broadcasts in place writes nothing, so it may do that from a resident value. */
static enum use target_use(const Wire__Transfer *message, bool is_root)
{
    const Wire__View *source = message->source, *target = message->target;
    bool in_place = message->kind == TRANSFER_BROADCAST && is_root && source && target &&
                    source->buffer == target->buffer && source->offset == target->offset;
    return in_place ? USE_READ : USE_WRITE;
}

static bool read_transfer(struct run *run, const Wire__Transfer *message, struct transfer *transfer,
                          struct error *error)
{
    if (message->kind >= TRANSFER_KIND_COUNT ||
        message->communicator >= run->request->n_communicators)
        return fail(error, ERROR_PROTOCOL, "a transfer's kind or communicator is unknown");
    const struct membership *membership =
        communicators_find(run->communicators, run->request->communicators[message->communicator]);
    if (!membership || !membership->connected)
        return fail(error, ERROR_PROTOCOL, "a transfer's communicator is not connected");
    const struct transfer_rule *rule = &transfer_rules[message->kind];
    bool is_root = message->peer == (uint32_t)membership->member;
    bool one_sided = rule->source == SIDE_NONE || rule->target == SIDE_NONE;
    *transfer = (struct transfer){message->kind, membership->communicator, (int)message->peer,
                                  message->reduction};
    if (!require(message->peer < (uint32_t)membership->size && !(one_sided && is_root),
                 "a transfer's peer is not another member", error) ||
        !read_side(run, message->source, rule->source, is_root, USE_READ, &transfer->source,
                   error) ||
        !read_side(run, message->target, rule->target, is_root, target_use(message, is_root),
                   &transfer->target, error))
        return false;
    enum dtype dtype = (transfer->source.buffer ? transfer->source : transfer->target).view.dtype;
    return require(sides_agree(transfer, rule, membership->size),
                   "a transfer's source and target do not match", error) &&
           require(rule->reduces ? can_reduce(transfer->reduction, dtype) : dtype == DTYPE_U8,
                   "a transfer cannot have that type or reduction", error);
}

static bool step_communicate(struct run *run, const Wire__Step *step, struct error *error)
{
    size_t count = step->communicate->n_transfers;
    if (count > run->transfer_room) {
        run->transfer_room += count;
        run->transfers = ARENA_ARRAY(&run->arena, struct transfer, run->transfer_room);
    }
    for (size_t i = 0; i < count; i++)
        if (!read_transfer(run, step->communicate->transfers[i], &run->transfers[i], error))
            return false;
    return count == 0 ||
           run->agent->backend->communicate(run->agent->device, run->transfers, count, error);
}

static bool step_read(struct run *run, const Wire__Step *step, struct error *error)
{
    struct operand target;
    return dense_operand(run, step->read->view, USE_WRITE, &target, error) &&
           files_read(run->files, step->read, &target, error);
}

static bool step_write(struct run *run, const Wire__Step *step, struct error *error)
{
    struct operand source;
    return dense_operand(run, step->write->view, USE_READ, &source, error) &&
           files_write(run->files, step->write, &source, error);
}

static bool step_emit(struct run *run, const Wire__Step *step, struct error *error)
{
    struct operand source;
    if (!dense_operand(run, step->emit, USE_READ, &source, error))
        return false;
    int64_t bytes = view_bytes(&source.view);
    run->emitted_bytes += bytes;
    if (!require(run->emitted_bytes < MAX_MESSAGE_BYTES, "it is too much for one message", error))
        return false;
    uint8_t *data = arena_allocate(run->answer, 1, bytes);
    *ARENA_APPEND(run->answer, run->done->emitted, run->done->n_emitted) =
        (ProtobufCBinaryData){bytes, data};
    return run->agent->backend->read(run->agent->device, LANE_EXECUTOR, source.buffer,
                                     source.view.offset * dtype_size(source.view.dtype), data,
                                     bytes, error);
}

static const struct {
    const char *name;
    bool (*execute)(struct run *run, const Wire__Step *step, struct error *error);
} kinds[] = {
    [WIRE__STEP__ACTION_COPY] = {"copy", step_copy},
    [WIRE__STEP__ACTION_REDUCE] = {"reduce", step_reduce},
    [WIRE__STEP__ACTION_GEMM] = {"gemm", step_gemm},
    [WIRE__STEP__ACTION_FILL] = {"fill", step_fill},
    [WIRE__STEP__ACTION_COMMUNICATE] = {"communicate", step_communicate},
    [WIRE__STEP__ACTION_READ] = {"read", step_read},
    [WIRE__STEP__ACTION_WRITE] = {"write", step_write},
    [WIRE__STEP__ACTION_EMIT] = {"emit", step_emit},
    [WIRE__STEP__ACTION_FORMULA] = {"formula", step_formula},
    [WIRE__STEP__ACTION_TAKE] = {"take", step_take},
    [WIRE__STEP__ACTION_SPREAD] = {"spread", step_spread},
    [WIRE__STEP__ACTION_SELECT] = {"select", step_select},
    [WIRE__STEP__ACTION_BOUNDS] = {"bounds", step_bounds},
};

bool step_execute(struct run *run, const Wire__Step *step, struct error *error)
{
    size_t kind = step->action_case;
    if (kind >= COUNT_OF(kinds) || !kinds[kind].execute)
        return fail(error, ERROR_PROTOCOL, "the step has no action that this agent knows");
    if (kinds[kind].execute(run, step, error))
        return true;
    if (error->code == ERROR_PROTOCOL)
        error_prefix(error, "the plan has a wrong %s step", kinds[kind].name);
    return false;
}
