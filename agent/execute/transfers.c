#include "agent/execute/transfers.h"

/* What one side of a transfer holds, as in the table at struct transfer in agent/backend.h. */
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

static bool read_side(struct decoder *decoder, const Wire__View *view, enum side side, bool is_root,
                      enum use use, struct operand *operand, struct error *error)
{
    if (side == SIDE_NONE || (side == SIDE_ONE_ON_ROOT && !is_root))
        return true;
    return decode_dense_operand(decoder, view, use, operand, error) &&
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

static bool read_transfer(struct decoder *decoder, const Wire__Transfer *message,
                          struct transfer *transfer, struct error *error)
{
    if (message->kind >= TRANSFER_KIND_COUNT)
        return fail(error, ERROR_PROTOCOL, "a transfer's kind is unknown");
    const struct membership *membership =
        decode_communicator(decoder, message->communicator, error);
    if (!membership)
        return false;
    const struct transfer_rule *rule = &transfer_rules[message->kind];
    bool is_root = message->peer == (uint32_t)membership->member;
    bool one_sided = rule->source == SIDE_NONE || rule->target == SIDE_NONE;
    *transfer = (struct transfer){message->kind, membership->communicator, (int)message->peer,
                                  message->reduction};
    if (!require(message->peer < (uint32_t)membership->size && !(one_sided && is_root),
                 "a transfer's peer is not another member", error) ||
        !read_side(decoder, message->source, rule->source, is_root, USE_READ, &transfer->source,
                   error) ||
        !read_side(decoder, message->target, rule->target, is_root, target_use(message, is_root),
                   &transfer->target, error))
        return false;
    enum dtype dtype = (transfer->source.buffer ? transfer->source : transfer->target).view.dtype;
    return require(sides_agree(transfer, rule, membership->size),
                   "a transfer's source and target do not match", error) &&
           require(rule->reduces ? can_reduce(transfer->reduction, dtype) : dtype == DTYPE_U8,
                   "a transfer cannot have that type or reduction", error);
}

bool transfers_decode(struct decoder *decoder, const Wire__Step *wire, struct step *step,
                      struct error *error)
{
    step->varies = true;
    step->transfer_count = wire->communicate->n_transfers;
    step->transfers = ARENA_ARRAY(decoder->arena, struct transfer, step->transfer_count);
    for (size_t i = 0; i < step->transfer_count; i++)
        if (!read_transfer(decoder, wire->communicate->transfers[i], &step->transfers[i], error))
            return false;
    return true;
}

bool transfers_bind(struct decoder *decoder, const Wire__Step *wire, struct step *step,
                    struct error *error)
{
    for (size_t i = 0; i < step->transfer_count; i++) {
        const struct membership *membership =
            decode_communicator(decoder, wire->communicate->transfers[i]->communicator, error);
        if (!membership)
            return false;
        step->transfers[i].communicator = membership->communicator;
    }
    return true;
}
