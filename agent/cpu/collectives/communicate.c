/* A transfer that only moves data is posted at once, straight between the buffers. A reduction goes
 * in rounds. In a round every member owns one piece: it receives the others' terms of that piece
 * into scratch memory, folds them in member order, and sends the result to whoever wants it. A few
 * rounds are under way at a time. All ranks take them in the order of the one list, so the earliest
 * unfinished round has always been started by all its members. */
#include "agent/cpu/collectives/communicate.h"

#include "agent/cpu/collectives/messages.h"
#include "agent/cpu/collectives/uncached.h"
#include "agent/cpu/device/pool.h"
#include "agent/cpu/elements/elementwise.h"

enum {
    WINDOW = 4,
    ROUND_BYTES = 1 << 20,
    /* With few members, pieces of this size keep the terms of a fold within the second cache. */
    PIECE_BYTES = 256 << 10,
    /* If all the terms of an all-reduce fit in this, every member folds them all, which saves a
     * hop. */
    SHORT_BYTES = 32 << 10,
    /* A target this large would not stay in the cache anyway, so it is written past the cache. That
     * is not done where members pull, since a peer pulls faster from the cache. */
    UNCACHED_BYTES = 8 << 20,
};

struct round {
    const struct transfer *transfer;
    int64_t start, count;    /* the elements of the target that the round covers */
    int64_t piece_count;     /* the most elements in a piece, and the stride of terms in scratch */
    bool split;              /* if false, each member's piece is the whole round */
    ucp_datatype_t uncached; /* 0 unless the results are to bypass the cache */
    char *scratch;
    struct request *terms, *others;
};

struct piece {
    int64_t start, count;
};

struct launch {
    struct device *device;
    /* `next` is the next reduction to start, and `end` is the end of the transfers. */
    const struct transfer *next, *end;
    int64_t next_start; /* how many elements of `next` have been started */
    struct round rounds[WINDOW];
    int64_t started, folded, retired;
    struct request *moves;
};

static bool is_reduction(const struct transfer *transfer)
{
    return transfer->kind == TRANSFER_ALL_REDUCE || transfer->kind == TRANSFER_REDUCE_SCATTER ||
           transfer->kind == TRANSFER_REDUCE;
}

static char *element_at(const struct operand *operand, int64_t index)
{
    return operand->buffer->data + (operand->view.offset + index) * dtype_size(operand->view.dtype);
}

/* Members start with different neighbours, so that they do not all crowd one. */
static int neighbour(const struct communicator *communicator, int distance)
{
    return (communicator->member + distance) % communicator->size;
}

static struct message whole_message(const struct transfer *transfer, int peer,
                                    const struct operand *operand)
{
    bool paired = transfer->kind == TRANSFER_SEND || transfer->kind == TRANSFER_RECEIVE;
    return (struct message){transfer->communicator, peer,
                            paired ? CHANNEL_MESSAGE : CHANNEL_COLLECTIVE, element_at(operand, 0),
                            view_bytes(&operand->view)};
}

/* Whether this member's source goes to every member, itself included. */
static bool goes_to_all(const struct transfer *transfer)
{
    return transfer->kind == TRANSFER_ALL_GATHER ||
           (transfer->kind == TRANSFER_BROADCAST &&
            transfer->peer == transfer->communicator->member);
}

/* Returns the part of the target that receives a member's source, in a transfer that goes to all.
 */
static struct operand landing(const struct transfer *transfer, int member)
{
    struct operand place = transfer->target;
    place.view.shape = transfer->source.view.shape;
    if (transfer->kind == TRANSFER_ALL_GATHER)
        place.view.offset += member * place.view.shape.extent[0];
    return place;
}

static bool post_move(const struct transfer *transfer, struct request **list, struct error *error)
{
    const struct operand *source = &transfer->source;
    if (transfer->kind == TRANSFER_SEND)
        return message_send(whole_message(transfer, transfer->peer, source), list, error);
    if (!goes_to_all(transfer))
        return message_receive(whole_message(transfer, transfer->peer, &transfer->target), list,
                               error);
    for (int distance = 1; distance < transfer->communicator->size; distance++) {
        int peer = neighbour(transfer->communicator, distance);
        struct operand place = landing(transfer, peer);
        if (transfer->kind == TRANSFER_ALL_GATHER &&
            !message_receive(whole_message(transfer, peer, &place), list, error))
            return false;
        if (!message_send(whole_message(transfer, peer, source), list, error))
            return false;
    }
    return true;
}

static bool copy_own_part(struct device *device, const struct transfer *transfer,
                          struct error *error)
{
    struct operand place = landing(transfer, transfer->communicator->member);
    return element_at(&place, 0) == element_at(&transfer->source, 0) ||
           elementwise_copy(device, &place, &transfer->source, error);
}

static struct piece piece_of(const struct round *round, int member)
{
    int64_t skipped = round->split ? min64(member * round->piece_count, round->count) : 0;
    return (struct piece){round->start + skipped,
                          min64(round->piece_count, round->count - skipped)};
}

/* Returns this member's term of the piece that `member` owns. */
static char *term_for(const struct round *round, int member)
{
    const struct transfer *transfer = round->transfer;
    int64_t start = piece_of(round, member).start;
    if (transfer->kind == TRANSFER_REDUCE_SCATTER)
        start += member * transfer->target.view.shape.extent[0];
    return element_at(&transfer->source, start);
}

static char *scratch_of(const struct round *round, int member)
{
    int size = dtype_size(round->transfer->source.view.dtype);
    return round->scratch + member * round->piece_count * size;
}

static bool wants_results(const struct transfer *transfer, int member)
{
    return transfer->kind != TRANSFER_REDUCE || member == transfer->peer;
}

static struct message piece_message(const struct round *round, int peer, enum channel channel,
                                    char *data, struct piece piece)
{
    const struct transfer *transfer = round->transfer;
    return (struct message){transfer->communicator, peer, channel, data,
                            piece.count * dtype_size(transfer->source.view.dtype)};
}

static bool round_post(struct round *round, struct error *error)
{
    const struct transfer *transfer = round->transfer;
    const struct communicator *communicator = transfer->communicator;
    struct piece mine = piece_of(round, communicator->member);
    bool collects = round->split && wants_results(transfer, communicator->member);
    for (int distance = 1; distance < communicator->size; distance++) {
        int peer = neighbour(communicator, distance);
        struct piece theirs = piece_of(round, peer);
        struct message in = piece_message(round, peer, CHANNEL_TERM, scratch_of(round, peer), mine);
        struct message out =
            piece_message(round, peer, CHANNEL_TERM, term_for(round, peer), theirs);
        if (!message_receive(in, &round->terms, error) || !message_send(out, &round->others, error))
            return false;
        if (!collects)
            continue;
        char *place = element_at(&transfer->target, theirs.start);
        struct message result = piece_message(round, peer, CHANNEL_RESULT, place, theirs);
        result.datatype = round->uncached;
        if (!message_receive(result, &round->others, error))
            return false;
    }
    return true;
}

static bool round_fold(const struct device *device, struct round *round, struct error *error)
{
    const struct transfer *transfer = round->transfer;
    const struct communicator *communicator = transfer->communicator;
    int member = communicator->member;
    struct piece mine = piece_of(round, member);
    if (mine.count == 0)
        return true;
    enum dtype dtype = transfer->source.view.dtype;
    bool wanted = wants_results(transfer, member);
    char *result = wanted && !round->uncached ? element_at(&transfer->target, mine.start)
                                              : scratch_of(round, member);
    /* A result in the scratch takes this member's own slot there, which no term uses. */
    const struct matrix matrices[] = {
        matrix_dense(dtype, result, 1, mine.count),
        matrix_dense(dtype, round->scratch, 1, mine.count),
        matrix_dense(dtype, term_for(round, member), 1, mine.count),
    };
    struct fold fold = {transfer->reduction, communicator->size, round->piece_count, member};
    if (!matrix_fold(device, &fold, matrices, error))
        return false;
    for (int distance = 1; distance < communicator->size && round->split; distance++) {
        int peer = neighbour(communicator, distance);
        struct message message = piece_message(round, peer, CHANNEL_RESULT, result, mine);
        if (wants_results(transfer, peer) && !message_send(message, &round->others, error))
            return false;
    }
    if (wanted && round->uncached)
        uncached_copy(element_at(&transfer->target, mine.start), result,
                      mine.count * dtype_size(dtype));
    return true;
}

static void skip_to_reduction(struct launch *launch)
{
    while (launch->next < launch->end && !is_reduction(launch->next))
        launch->next++;
}

static bool start_round(struct launch *launch, struct error *error)
{
    struct transport *transport = launch->device->transport;
    if (!transport->scratch &&
        !(transport->scratch = pool_allocate(launch->device->pool, WINDOW * ROUND_BYTES, error)))
        return false;
    const struct transfer *transfer = launch->next;
    int64_t members = transfer->communicator->size, size = dtype_size(transfer->source.view.dtype);
    bool scatters = transfer->kind == TRANSFER_REDUCE_SCATTER;
    int64_t total = transfer->source.view.shape.extent[0] / (scatters ? members : 1);
    bool is_short = transfer->kind == TRANSFER_ALL_REDUCE && total * size <= SHORT_BYTES / members;
    int64_t pieces = scatters || is_short ? 1 : members;
    int64_t count = min64(total - launch->next_start,
                          min64(PIECE_BYTES, ROUND_BYTES / members) / size * pieces);
    const struct communicator *communicator = transfer->communicator;
    bool pulls = communicator->peers[neighbour(communicator, 1)].we_pull;
    bool bypasses_cache = communicator->one_node && !pulls && total * size >= UNCACHED_BYTES;
    int64_t slot = launch->started++ % WINDOW;
    launch->rounds[slot] = (struct round){
        .transfer = transfer,
        .start = launch->next_start,
        .count = count,
        .piece_count = (count + pieces - 1) / pieces,
        .split = pieces > 1,
        .uncached = bypasses_cache ? transport->uncached : 0,
        .scratch = transport->scratch->data + slot * ROUND_BYTES,
    };
    launch->next_start += count;
    if (launch->next_start == total) {
        launch->next_start = 0;
        launch->next++;
        skip_to_reduction(launch);
    }
    return round_post(&launch->rounds[slot], error);
}

/* Retires, starts and folds rounds for as long as that needs no waiting. */
static bool advance(struct launch *launch, struct error *error)
{
    for (;;) {
        struct round *folding = &launch->rounds[launch->folded % WINDOW];
        struct round *oldest = &launch->rounds[launch->retired % WINDOW];
        bool going = requests_reap(launch->device, &launch->moves, error) &&
                     requests_reap(launch->device, &folding->terms, error) &&
                     requests_reap(launch->device, &oldest->others, error);
        if (!going)
            return false;
        if (launch->retired < launch->folded && !oldest->others) {
            launch->retired++;
        } else if (launch->next < launch->end && launch->started - launch->retired < WINDOW) {
            going = start_round(launch, error);
        } else if (launch->folded < launch->started && !folding->terms) {
            going = round_fold(launch->device, folding, error);
            launch->folded++;
        } else {
            return true;
        }
        if (!going)
            return false;
    }
}

static bool launch_run(struct launch *launch, struct error *error)
{
    for (const struct transfer *transfer = launch->next; transfer < launch->end; transfer++)
        if (!is_reduction(transfer) && !post_move(transfer, &launch->moves, error))
            return false;
    for (const struct transfer *transfer = launch->next; transfer < launch->end; transfer++)
        if (goes_to_all(transfer) && !copy_own_part(launch->device, transfer, error))
            return false;
    skip_to_reduction(launch);
    struct patience patience = {0};
    while (advance(launch, error)) {
        if (!launch->moves && launch->retired == launch->started)
            return true;
        if (!transport_wait(launch->device, &patience, error))
            break;
    }
    return false;
}

bool communicate(struct device *device, const struct transfer *transfers, size_t count,
                 struct error *error)
{
    struct launch launch = {.device = device, .next = transfers, .end = transfers + count};
    transport_enter(device->transport);
    bool succeeded = device_may_continue(device, error) && launch_run(&launch, error);
    requests_abandon(&launch.moves);
    for (int slot = 0; slot < WINDOW; slot++) {
        requests_abandon(&launch.rounds[slot].terms);
        requests_abandon(&launch.rounds[slot].others);
    }
    for (size_t i = 0; i < count && !succeeded; i++)
        transfers[i].communicator->abandoned = true;
    transport_leave(device->transport);
    return succeeded;
}
