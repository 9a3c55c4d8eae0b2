#include "tests/backend/launch.h"

#include <math.h>
#include <stdlib.h>

#include "tests/backend/tensor.h"

/* This rank's side of an exchange. A tensor that it lacks has no buffer. */
struct part {
    const struct exchange *exchange;
    int member;
    struct tensor source, target;
};

static bool reduces(enum transfer_kind kind)
{
    return kind == TRANSFER_ALL_REDUCE || kind == TRANSFER_REDUCE_SCATTER ||
           kind == TRANSFER_REDUCE;
}

struct exchange exchange_random(enum transfer_kind kind, const struct group *group, int64_t count)
{
    static const enum reduction reductions[] = {REDUCTION_SUM, REDUCTION_PROD, REDUCTION_MAX,
                                                REDUCTION_MIN};
    struct exchange exchange = {kind, DTYPE_U8, group, count};
    exchange.salt = random_bits();
    if (kind == TRANSFER_RECEIVE)
        exchange.kind = TRANSFER_SEND;
    exchange.root = (int)random_between(0, group->size - 1);
    exchange.receiver = (exchange.root + (int)random_between(1, group->size - 1)) % group->size;
    exchange.in_place = kind == TRANSFER_BROADCAST && random_bits() & 1;
    if (reduces(kind)) {
        static const enum dtype types[] = {DTYPE_F64, DTYPE_F32, DTYPE_I64, DTYPE_I32};
        exchange.dtype = types[random_between(0, COUNT(types) - 1)];
        exchange.reduction = reductions[random_between(0, dtype_is_float(exchange.dtype) ? 1 : 3)];
    }
    return exchange;
}

/* Any rank can work out any member's data. */
static number contribution(const struct part *part, int member, int64_t index)
{
    uint64_t bits =
        (part->exchange->salt + (uint64_t)index * MOST_RANKS + member) * 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 31) * 0xd6e8feb86659fd93;
    bits ^= bits >> 32;
    enum dtype dtype = part->exchange->dtype;
    if (!dtype_is_float(dtype))
        return number_wrap(dtype, bits);
    double magnitude = 0.5 + (double)(bits >> 11) * 0x1p-53;
    return number_round(dtype, bits & 1 ? magnitude : -magnitude);
}

static struct answer reduced(const struct part *part, int64_t index)
{
    const struct exchange *exchange = part->exchange;
    bool real = dtype_is_float(exchange->dtype);
    number result = contribution(part, 0, index), magnitude = fabsl(result);
    for (int member = 1; member < exchange->group->size; member++) {
        number value = contribution(part, member, index);
        result =
            number_combine(real ? DTYPE_F64 : exchange->dtype, exchange->reduction, result, value);
        magnitude =
            exchange->reduction == REDUCTION_PROD ? fabsl(result) : magnitude + fabsl(value);
    }
    number roundings = 2 * exchange->group->size;
    return (struct answer){result,
                           real ? roundings * number_roundoff(exchange->dtype) * magnitude : 0};
}

static struct answer part_answer(const struct part *part, int64_t index)
{
    const struct exchange *exchange = part->exchange;
    int64_t count = exchange->count;
    if (exchange->kind == TRANSFER_REDUCE_SCATTER)
        return reduced(part, part->member * count + index);
    if (reduces(exchange->kind))
        return reduced(part, index);
    if (exchange->kind == TRANSFER_ALL_GATHER)
        return (struct answer){contribution(part, (int)(index / count), index % count)};
    return (struct answer){contribution(part, exchange->root, index)};
}

static int64_t source_count(const struct exchange *exchange, int member)
{
    if (exchange->kind == TRANSFER_SEND || exchange->kind == TRANSFER_BROADCAST)
        return member == exchange->root ? exchange->count : 0;
    return exchange->count *
           (exchange->kind == TRANSFER_REDUCE_SCATTER ? exchange->group->size : 1);
}

static int64_t target_count(const struct exchange *exchange, int member)
{
    if (exchange->kind == TRANSFER_SEND)
        return member == exchange->receiver ? exchange->count : 0;
    if (exchange->kind == TRANSFER_REDUCE)
        return member == exchange->root ? exchange->count : 0;
    return exchange->count * (exchange->kind == TRANSFER_ALL_GATHER ? exchange->group->size : 1);
}

/* Makes this rank's tensors and transfer for an exchange. Returns false if it takes no part in
 * it. */
static bool part_prepare(struct part *part, struct transfer *transfer)
{
    const struct exchange *exchange = part->exchange;
    if (part->member < 0)
        return false;
    int64_t sources = source_count(exchange, part->member);
    int64_t targets = target_count(exchange, part->member);
    if (sources) {
        part->source = tensor_poisoned(view_flat(exchange->dtype, 0, sources));
        for (int64_t i = 0; i < sources; i++)
            number_store(exchange->dtype, tensor_element(&part->source, i),
                         contribution(part, part->member, i));
        tensor_upload(&part->source);
    }
    bool in_place = sources && exchange->in_place;
    if (targets && !in_place)
        part->target = tensor_poisoned(view_flat(exchange->dtype, 0, targets));
    *transfer = (struct transfer){
        .kind = exchange->kind,
        .communicator = exchange->group->communicator,
        .peer = exchange->root,
        .reduction = exchange->reduction,
        .source = part->source.operand,
        .target = in_place ? part->source.operand : part->target.operand,
    };
    if (exchange->kind == TRANSFER_SEND && sources)
        transfer->peer = exchange->receiver;
    else if (exchange->kind == TRANSFER_SEND)
        transfer->kind = TRANSFER_RECEIVE;
    return sources || targets;
}

static void expect_same_bits_everywhere(const struct part *part)
{
    const struct group *group = part->exchange->group;
    const unsigned char *bytes = tensor_element(&part->target, 0);
    uint64_t hash = 0, hashes[MOST_RANKS];
    for (int64_t i = 0, size = view_bytes(&part->target.operand.view); i < size; i++)
        hash = (hash + bytes[i] + 1) * 0x100000001b3;
    group_share(group, &hash, hashes, sizeof hash);
    for (int member = 0; member < group->size; member++)
        require(hashes[member] == hash, "member %d has other bits", member);
}

static void part_check(struct part *part)
{
    const struct exchange *exchange = part->exchange;
    harness_describe("rank %d, member %d of %d, transfer %d of %lld %s, reduction %d, root %d",
                     rank, part->member, exchange->group->size, exchange->kind,
                     (long long)exchange->count, dtype_name(exchange->dtype), exchange->reduction,
                     exchange->root);
    if (part->target.operand.buffer) {
        tensor_download(&part->target);
        for (int64_t i = 0; i < part->target.count; i++)
            tensor_expect(&part->target, i, part_answer(part, i));
        if (exchange->kind == TRANSFER_ALL_REDUCE)
            expect_same_bits_everywhere(part);
        tensor_destroy(&part->target);
    }
    if (part->source.operand.buffer)
        tensor_destroy(&part->source);
}

void launch_check(const struct exchange *exchanges, int count)
{
    uint64_t seed = random_bits();
    random_seed(seed + 1 + rank);
    harness_describe("rank %d of %d, launching %d exchanges", rank, rank_count, count);
    struct part *parts = host_allocate(count * (int64_t)sizeof *parts);
    struct transfer *transfers = host_allocate(count * (int64_t)sizeof *transfers);
    size_t mine = 0;
    for (int i = 0; i < count; i++) {
        parts[i] = (struct part){&exchanges[i], group_place(exchanges[i].group)};
        mine += part_prepare(&parts[i], &transfers[mine]);
    }
    if (mine)
        require_success(PERFORM(COMMUNICATE, .transfers = transfers, .transfer_count = mine));
    require_success(backend->finish(device, &failure));
    for (int i = 0; i < count; i++)
        part_check(&parts[i]);
    free(transfers);
    free(parts);
    random_seed(seed);
}

void launch_check_every_kind(const struct group *group, int64_t count)
{
    struct exchange exchanges[TRANSFER_KIND_COUNT];
    for (enum transfer_kind kind = 0; kind < TRANSFER_KIND_COUNT; kind++)
        exchanges[kind] = exchange_random(kind, group, count);
    launch_check(exchanges, COUNT(exchanges));
}
