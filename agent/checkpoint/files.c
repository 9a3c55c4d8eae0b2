#include "agent/checkpoint/files.h"

#include "agent/checkpoint/porter.h"

/* The step that a piece of the batch belongs to. */
struct purpose {
    const Wire__FileAccess *access;
    const struct buffer *buffer; /* NULL if the piece is in the porter's own space */
    bool is_last;                /* of its step */
};

void files_close(struct files *files)
{
    if (files->porter)
        porter_dismiss(files->porter);
    files->porter = NULL;
}

static void report_extent(struct files *files, const struct piece *piece)
{
    Wire__Extent *extent = WIRE_NEW(files->answer, wire__extent);
    extent->file = piece->file;
    extent->offset = piece->offset;
    extent->bytes = piece->bytes;
    extent->checksum = piece->checksum;
    *ARENA_APPEND(files->answer, files->done->extents, files->done->n_extents) = extent;
}

bool files_flush(struct files *files, struct error *error)
{
    if (files->count > 0 && !porter_carry(files->porter, files->pieces, files->count, error))
        return false;
    for (size_t i = 0; i < files->count; i++) {
        const struct piece *piece = &files->pieces[i];
        const Wire__FileAccess *access = files->purposes[i].access;
        if (!access->verify)
            report_extent(files, piece);
        else if (files->purposes[i].is_last && piece->checksum != access->checksum)
            return fail(error, ERROR_INVALID, "%s: the file has changed, by its checksum",
                        files->plan->files[piece->file]->path);
    }
    files->count = 0;
    files->bytes = 0;
    return true;
}

bool files_finish(struct files *files, struct error *error)
{
    return !files->porter ||
           (files_flush(files, error) && porter_carry(files->porter, NULL, 0, error));
}

static bool add_piece(struct files *files, struct piece piece, struct purpose purpose,
                      struct error *error)
{
    if (files->count == BATCH_PIECES && !files_flush(files, error))
        return false;
    files->pieces[files->count] = piece;
    files->purposes[files->count++] = purpose;
    files->bytes += piece.bytes;
    return true;
}

/* Moves a piece to or from a device whose memory is not the host's. `position` is in the buffer. */
static bool move_through_host(struct files *files, struct piece piece, struct purpose purpose,
                              struct buffer *buffer, int64_t position, struct error *error)
{
    const struct backend *backend = files->agent->backend;
    struct device *device = files->agent->device;
    piece.data = porter_space(files->porter);
    return (!piece.writing || backend->read(device, LANE_EXECUTOR, buffer, position, piece.data,
                                            piece.bytes, error)) &&
           add_piece(files, piece, purpose, error) && files_flush(files, error) &&
           (piece.writing || backend->write(device, LANE_EXECUTOR, buffer, position, piece.data,
                                            piece.bytes, error));
}

static bool hire_porter(struct files *files, struct error *error)
{
    if (files->porter)
        return true;
    files->pieces = ARENA_ARRAY(files->answer, struct piece, BATCH_PIECES);
    files->purposes = ARENA_ARRAY(files->answer, struct purpose, BATCH_PIECES);
    files->porter = porter_hire(files->agent, files->run, files->plan, error);
    return files->porter;
}

static bool move_pieces(struct files *files, const Wire__FileAccess *access, bool writing,
                        const struct operand *operand, struct error *error)
{
    int64_t start = operand->view.offset * dtype_size(operand->view.dtype);
    int64_t bytes = view_bytes(&operand->view);
    if (access->file >= files->plan->n_files || access->offset > INT64_MAX - bytes)
        return fail(error, ERROR_PROTOCOL, "there is no file %u, or it reaches outside it",
                    access->file);
    bool moved = hire_porter(files, error);
    for (int64_t done = 0; moved && done < bytes; done += PIECE_BYTES) {
        struct piece piece = {access->file, writing, access->offset + done,
                              min64(PIECE_BYTES, bytes - done),
                              .continues = access->verify && done > 0};
        struct purpose purpose = {access, .is_last = done + piece.bytes == bytes};
        if (files->agent->backend->host_memory) {
            piece.data = operand->buffer->data + start + done;
            purpose.buffer = operand->buffer;
            moved = add_piece(files, piece, purpose, error);
        } else {
            moved = move_through_host(files, piece, purpose, operand->buffer, start + done, error);
        }
    }
    return moved && (files->bytes < PIECE_BYTES || files_flush(files, error));
}

bool files_read(struct files *files, const Wire__FileAccess *access, const struct operand *target,
                struct error *error)
{
    return move_pieces(files, access, false, target, error);
}

bool files_write(struct files *files, const Wire__FileAccess *access, const struct operand *source,
                 struct error *error)
{
    return move_pieces(files, access, true, source, error);
}

bool files_may_touch(const struct files *files, const struct buffer *buffer)
{
    for (size_t i = 0; i < files->count; i++)
        if (files->purposes[i].buffer == buffer)
            return porter_is_busy(files->porter);
    return false;
}

void files_hold(struct files *files, struct value *value)
{
    porter_hold(files->porter, value);
}
