/* A value is cut into slabs: boxes of a few MiB that suit the client's end, so that a file is read
 * or written in long runs however the value is placed. Where a slab meets a piece, each run of that
 * piece is one chunk on its agent's data link. Slabs are opened until the window is full and
 * retired in order, across values too, which bounds memory and pipelines many small tensors. */
#include "client/library/transfer.h"

#include <pthread.h>
#include <stdlib.h>
#include <utlist.h>

#include "client/library/data_link.h"
#include "client/library/strided.h"
#include "proto/base/units.h"
#include "proto/tensor/half.h"

enum {
    SLAB_BYTES = 1 << 20, /* for each piece, up to MAX_CHUNK_BYTES */
    WINDOW_BYTES = 32 << 20,
    STALL_CHECK_MS = 250,
};

struct slab {
    struct slab *prev, *next;
    struct transfer *transfer;
    const struct cargo *cargo;
    struct box box;
    int64_t start;    /* its position in the tensor */
    char *data;       /* the cargo's memory, or `buffer` */
    struct view view; /* of the box in `data` */
    int chunks;       /* unanswered, and one more while it is being cut */
    int loans;        /* frames that point into `data`, where ZeroMQ's thread may be reading */
    _Alignas(max_align_t) char buffer[];
};

struct transfer {
    tshard_job *job;
    tshard_client *client;
    bool uploading;
    int64_t deadline;
    struct slab *slabs;
    int64_t window_bytes;
    pthread_mutex_t lock; /* of each slab's `loans` */
    pthread_cond_t returned;
};

/* A value whose description has been checked. */
struct layout {
    enum dtype dtype;
    struct shape shape;
    struct box *pieces;
};

static void return_loan(void *data, void *owner)
{
    (void)data;
    struct slab *slab = owner;
    struct transfer *transfer = slab->transfer;
    pthread_mutex_lock(&transfer->lock);
    if (--slab->loans == 0)
        pthread_cond_signal(&transfer->returned);
    pthread_mutex_unlock(&transfer->lock);
}

static bool make_payload(struct transfer *transfer, const struct chunk *chunk, zmq_msg_t *payload)
{
    const struct view *view = &chunk->view;
    if (!view_is_dense(view)) {
        if (zmq_msg_init_size(payload, view_bytes(view)) != 0)
            return false;
        struct view dense = view_dense(view->dtype, &view->shape);
        strided_copy(zmq_msg_data(payload), &dense, chunk->data, view);
        return true;
    }
    if (zmq_msg_init_data(payload, chunk->data + view->offset * dtype_size(view->dtype),
                          view_bytes(view), return_loan, chunk->slab) != 0)
        return false;
    pthread_mutex_lock(&transfer->lock);
    chunk->slab->loans++;
    pthread_mutex_unlock(&transfer->lock);
    return true;
}

static bool write_slab(struct slab *slab, struct error *error)
{
    const struct cargo *cargo = slab->cargo;
    int64_t count = box_volume(&slab->box);
    int size = dtype_size(cargo->widen ? DTYPE_F32 : slab->view.dtype);
    /* Going backwards lets the elements be widened in place. */
    for (int64_t i = count - 1; cargo->widen && i >= 0; i--) {
        uint16_t half;
        memcpy(&half, slab->buffer + i * sizeof half, sizeof half);
        float value = bf16_to_f32(half);
        memcpy(slab->buffer + i * sizeof value, &value, sizeof value);
    }
    return sink_write(cargo->sink, slab->buffer, count * size, cargo->offset + slab->start * size,
                      error);
}

/* An agent's answer may overtake the return of the frame that it answers, so this waits. */
static void drop_first_slab(struct transfer *transfer)
{
    struct slab *slab = transfer->slabs;
    pthread_mutex_lock(&transfer->lock);
    while (slab->loans)
        pthread_cond_wait(&transfer->returned, &transfer->lock);
    pthread_mutex_unlock(&transfer->lock);
    transfer->window_bytes -= view_bytes(&slab->view);
    DL_DELETE(transfer->slabs, slab);
    free(slab);
}

static bool retire_slabs(struct transfer *transfer, struct error *error)
{
    while (transfer->slabs && transfer->slabs->chunks == 0) {
        if (transfer->slabs->cargo->sink && !write_slab(transfer->slabs, error))
            return false;
        transfer->client->sleeper.bytes_done += view_bytes(&transfer->slabs->view);
        drop_first_slab(transfer);
    }
    return true;
}

static bool serve_data_link(struct transfer *transfer, struct data_link *data_link,
                            struct error *error)
{
    /* This comes first, since the replies that arrived before a break are good. */
    bool broken = link_is_broken(&data_link->link);
    while (data_link->answered < data_link->sent) {
        const struct chunk *chunk;
        if (!data_link_receive(data_link, !transfer->uploading, &chunk, error))
            return false;
        if (!chunk)
            return broken ? data_link_failure(data_link, error)
                          : data_link_check_stall(data_link, error);
        chunk->slab->chunks--;
    }
    return true;
}

/* Sleeps until the daemon, or an agent that owes a reply, may have something to say. */
static bool poll_links(struct transfer *transfer, struct error *error)
{
    tshard_client *client = transfer->client;
    const struct data_link *data_link;
    size_t links;
    LL_COUNT(client->data_links, data_link, links);
    zmq_pollitem_t *items = heap_allocate(NEWS_COUNT + 2 * links, sizeof *items);
    size_t count = NEWS_COUNT;
    LL_FOREACH (client->data_links, data_link) {
        if (data_link->answered < data_link->sent) {
            items[count++] =
                (zmq_pollitem_t){data_link->link.messages.socket, .events = ZMQ_POLLIN};
            items[count++] =
                (zmq_pollitem_t){data_link->link.messages.monitor, .events = ZMQ_POLLIN};
        }
    }
    int64_t until = min64(transfer->deadline, call_deadline(STALL_CHECK_MS));
    bool polled = client_await_among(client, items, count, until, error);
    free(items);
    if (polled || error->code != ERROR_PENDING)
        return polled;
    return until < transfer->deadline ||
           fail(error, ERROR_TIMEOUT, "the transfer timed out after %s of %s",
                size_text(client->sleeper.bytes_done).text,
                size_text(client->sleeper.bytes_total).text);
}

/* Waits once, and handles what came. Some chunk must be unanswered. */
static bool advance(struct transfer *transfer, struct error *error)
{
    if (!poll_links(transfer, error))
        return false;
    if (transfer->uploading && transfer->job->outcome)
        return job_failure(transfer->job, error);
    struct data_link *data_link;
    LL_FOREACH (transfer->client->data_links, data_link)
        if (data_link->answered < data_link->sent && !serve_data_link(transfer, data_link, error))
            return false;
    return retire_slabs(transfer, error);
}

/* `offset` is in the piece's bytes. */
static bool move_chunk(struct transfer *transfer, const struct chunk *chunk,
                       const Wire__Piece *piece, int64_t offset, struct error *error)
{
    if (!*piece->endpoint) {
        struct view dense = view_dense(chunk->view.dtype, &chunk->view.shape);
        strided_copy(chunk->data, &chunk->view, piece->data.data + offset, &dense);
        return true;
    }
    struct data_link *data_link = data_link_for(
        &transfer->client->data_links, &transfer->client->connection.network, piece, error);
    if (!data_link)
        return false;
    while (data_link->sent - data_link->answered == DATA_LINK_WINDOW)
        if (!advance(transfer, error))
            return false;
    zmq_msg_t payload;
    if (transfer->uploading && !make_payload(transfer, chunk, &payload))
        return fail(error, ERROR_MEMORY, "the client is out of memory");
    chunk->slab->chunks++;
    return data_link_send(data_link, chunk, piece->value, offset,
                          transfer->uploading ? &payload : NULL, error);
}

static bool move_overlap(struct transfer *transfer, struct slab *slab, const Wire__Piece *piece,
                         const struct box *piece_box, struct error *error)
{
    struct box overlap = box_intersect(&slab->box, piece_box);
    struct box in_piece = box_within(&overlap, piece_box);
    struct box slab_in_piece = box_within(&slab->box, piece_box);
    struct shape piece_shape = box_shape(piece_box);
    for (int64_t done = 0, volume = box_volume(&overlap); done < volume;) {
        struct box run = box_run_at(&in_piece, &piece_shape, done);
        struct box in_slab = box_within(&run, &slab_in_piece);
        struct chunk chunk = {slab, slab->data, view_slice(&slab->view, &in_slab)};
        int64_t offset = box_start(&run, &piece_shape) * dtype_size(slab->view.dtype);
        if (!move_chunk(transfer, &chunk, piece, offset, error))
            return false;
        done += box_volume(&run);
    }
    return true;
}

static struct slab *open_slab(struct transfer *transfer, const struct cargo *cargo,
                              const struct layout *layout, const struct box *box)
{
    bool buffered = cargo->source || cargo->sink;
    struct shape shape = box_shape(box);
    struct view view = view_dense(layout->dtype, buffered ? &shape : &layout->shape);
    struct slab *slab =
        malloc(sizeof *slab + (buffered ? view_bytes(&view) * (cargo->widen ? 2 : 1) : 0));
    if (!slab)
        return NULL;
    *slab = (struct slab){.transfer = transfer,
                          .cargo = cargo,
                          .box = *box,
                          .start = box_start(box, &layout->shape),
                          .data = buffered ? slab->buffer : cargo->data,
                          .view = buffered ? view : view_slice(&view, box),
                          .chunks = 1};
    DL_APPEND(transfer->slabs, slab);
    transfer->window_bytes += view_bytes(&slab->view);
    return slab;
}

static bool move_slab(struct transfer *transfer, const struct cargo *cargo,
                      const struct layout *layout, const struct box *box, struct error *error)
{
    while (transfer->window_bytes >= WINDOW_BYTES)
        if (!advance(transfer, error))
            return false;
    struct slab *slab = open_slab(transfer, cargo, layout, box);
    if (!slab)
        return fail(error, ERROR_MEMORY, "the client is out of memory");
    if (cargo->source && !source_read(cargo->source, box, slab->buffer, error))
        return false;
    for (size_t p = 0; p < cargo->value->n_pieces; p++)
        if (!move_overlap(transfer, slab, cargo->value->pieces[p], &layout->pieces[p], error))
            return false;
    slab->chunks--;
    return retire_slabs(transfer, error);
}

/* Returns box number `index` of the row-major grid of tiles, or an absent box past the last. */
static struct box tile_at(const struct shape *shape, const struct shape *tile, int64_t index)
{
    struct box box = {.dims = shape->dims};
    for (int d = shape->dims - 1; d >= 0; d--) {
        int64_t count = divide_up(shape->extent[d], tile->extent[d]);
        box.offset[d] = index % count * tile->extent[d];
        box.extent[d] = min64(tile->extent[d], shape->extent[d] - box.offset[d]);
        index /= count;
    }
    box.absent = index > 0;
    return box;
}

static bool move_cargo(struct transfer *transfer, const struct cargo *cargo,
                       const struct layout *layout, struct error *error)
{
    if (shape_volume(&layout->shape) == 0)
        return true;
    int64_t pieces = (int64_t)cargo->value->n_pieces;
    /* Each row of a Fortran-order file's slab is a chunk, so the wider the better. */
    bool widest = cargo->source && cargo->source->header.fortran_order;
    int64_t bytes = widest ? MAX_CHUNK_BYTES : min64(pieces * SLAB_BYTES, MAX_CHUNK_BYTES);
    int64_t limit = bytes / dtype_size(layout->dtype);
    struct box run = box_of_run(&layout->shape, 0, limit);
    struct shape tile = cargo->source ? source_tile(cargo->source, limit) : box_shape(&run);
    int64_t tiles = 1;
    for (int d = 0; d < tile.dims; d++)
        tiles *= divide_up(layout->shape.extent[d], tile.extent[d]);
    /* Taking turns among several parts of the tensor keeps every agent busy when it is split by
     * rows. */
    bool in_order = cargo->sink && !cargo->sink->output.temporary;
    int64_t lanes = in_order ? 1 : max64(min64(pieces, tiles), 1);
    int64_t length = divide_up(tiles, lanes);
    for (int64_t turn = 0; turn < lanes * length; turn++) {
        struct box box = tile_at(&layout->shape, &tile, turn % lanes * length + turn / lanes);
        if (!box.absent && !move_slab(transfer, cargo, layout, &box, error))
            return false;
    }
    return true;
}

static bool read_layout(struct arena *arena, const Wire__Value *value, bool uploading,
                        struct layout *layout, struct error *error)
{
    if (!wire_read_type(value->type, &layout->dtype, &layout->shape, error))
        return false;
    layout->pieces = ARENA_ARRAY(arena, struct box, value->n_pieces);
    int64_t uncovered = shape_volume(&layout->shape);
    for (size_t p = 0; p < value->n_pieces; p++) {
        const Wire__Piece *piece = value->pieces[p];
        if (!wire_read_box(piece->box, &layout->shape, &layout->pieces[p], error))
            return false;
        int64_t volume = box_volume(&layout->pieces[p]);
        if (!*piece->endpoint &&
            (uploading || (int64_t)piece->data.len != volume * dtype_size(layout->dtype)))
            return fail(error, ERROR_PROTOCOL, "the daemon sent a malformed piece of a value");
        uncovered = max64(uncovered - volume, 0);
    }
    return uncovered == 0 || fail(error, ERROR_PROTOCOL, "the daemon left out part of a value");
}

static bool move_all(struct transfer *transfer, struct arena *arena, const struct cargo *cargo,
                     size_t count, struct error *error)
{
    tshard_client *client = transfer->client;
    struct layout *layouts = ARENA_ARRAY(arena, struct layout, count);
    bool remote = false;
    for (size_t i = 0; i < count; i++) {
        if (!read_layout(arena, cargo[i].value, transfer->uploading, &layouts[i], error))
            return false;
        client->sleeper.bytes_total += shape_bytes(&layouts[i].shape, layouts[i].dtype);
        remote |= value_is_on_agents(cargo[i].value);
    }
    if (remote)
        data_links_prune(&client->data_links);
    for (size_t i = 0; i < count; i++)
        if (!move_cargo(transfer, &cargo[i], &layouts[i], error))
            return false;
    while (transfer->slabs)
        if (!advance(transfer, error))
            return false;
    return sleeper_report(&client->sleeper, error);
}

bool transfer_run(tshard_job *job, enum direction direction, const struct cargo *cargo,
                  size_t count, int64_t deadline, struct error *error)
{
    struct transfer transfer = {.job = job,
                                .client = job->jobs->client,
                                .uploading = direction == TRANSFER_UP,
                                .deadline = deadline,
                                .lock = PTHREAD_MUTEX_INITIALIZER,
                                .returned = PTHREAD_COND_INITIALIZER};
    struct arena arena = {0};
    bool moved = move_all(&transfer, &arena, cargo, count, error);
    /* This drops unsent frames and late replies, so dropping the slabs depends on no agent. */
    if (!moved)
        data_links_close(&transfer.client->data_links);
    while (transfer.slabs)
        drop_first_slab(&transfer);
    arena_free(&arena);
    transfer.client->sleeper.bytes_done = transfer.client->sleeper.bytes_total = 0;
    return moved;
}
