#include "agent/checkpoint/files.h"

#include <fcntl.h>
#include <unistd.h>

#include "agent/checkpoint/io.h"
#include "agent/checkpoint/staging.h"

enum {
    MAX_OPEN_FILES = 16,
    /* The most that is done between two looks at the abort signal. */
    PIECE_BYTES = 4 << 20,
    SYNC_BYTES = 64 << 20,
    /* A smaller write is left for the kernel to merge with its neighbours. */
    LEAST_FLUSH_BYTES = 256 << 10,
};

struct held_file {
    struct open_file file; /* its path is NULL if the place is free */
    uint32_t index;
    bool writing;
};

struct files {
    struct arena *arena;
    const struct agent *agent;
    const Wire__Plan *plan;
    struct held_file held[MAX_OPEN_FILES];
    size_t opened;
    void *piece; /* on the way to and from a device that is not host memory */
};

struct files *files_create(struct arena *arena, const struct agent *agent, const Wire__Plan *plan)
{
    struct files *files = ARENA_NEW(arena, struct files);
    *files = (struct files){arena, agent, plan};
    return files;
}

static void let_go(struct held_file *held)
{
    if (held->file.path)
        close(held->file.descriptor);
    *held = (struct held_file){0};
}

void files_close(struct files *files)
{
    for (size_t i = 0; i < MAX_OPEN_FILES; i++)
        let_go(&files->held[i]);
}

/* A stretch at a time, because one fdatasync() of gigabytes could outlast an abort's deadline. */
static bool sync_file(const struct files *files, const struct held_file *held, struct error *error)
{
    const struct open_file *file = &held->file;
    if (!held->writing)
        return true;
    for (int64_t offset = 0; offset + SYNC_BYTES < file->bytes; offset += SYNC_BYTES) {
        if (!abort_check(&files->agent->abort, error))
            return false;
        if (sync_file_range(file->descriptor, offset, SYNC_BYTES,
                            SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER) != 0)
            return fail_on_path(error, file->path, "sync it");
    }
    return fdatasync(file->descriptor) == 0 || fail_on_path(error, file->path, "sync it");
}

bool files_sync(struct files *files, struct error *error)
{
    for (size_t i = 0; i < MAX_OPEN_FILES; i++)
        if (!sync_file(files, &files->held[i], error))
            return false;
    return true;
}

static bool check_unchanged(const struct open_file *file, const Wire__File *expected,
                            struct error *error)
{
    struct arena arena = {0};
    struct file_head head = {0};
    bool same = file->bytes == expected->bytes;
    bool readable = !same || file_read_head(&arena, file, &head, error);
    arena_free(&arena);
    return readable &&
           ((same && head.fingerprint == expected->fingerprint) ||
            fail(error, ERROR_INVALID, "%s: the file has changed since the load began; load again",
                 file->path));
}

static bool open_into(struct files *files, struct held_file *held, uint32_t index, bool writing,
                      struct error *error)
{
    const Wire__File *wanted = files->plan->files[index];
    if (writing && !staging_holds(wanted->path))
        return fail(error, ERROR_PROTOCOL, "%s is not in a staging folder", wanted->path);
    struct stat status;
    int descriptor = path_open(&files->agent->options.data_dirs, wanted->path,
                               writing ? O_WRONLY : O_RDONLY, &status, error);
    if (descriptor < 0)
        return false;
    *held = (struct held_file){{wanted->path, descriptor, status.st_size}, index, writing};
    return writing || check_unchanged(&held->file, wanted, error);
}

/* Gives the open file, if the operand's bytes lie within it. */
static const struct open_file *reach(struct files *files, uint32_t index, bool writing,
                                     int64_t offset, const struct operand *operand,
                                     struct error *error)
{
    if (index >= files->plan->n_files) {
        error_set(error, ERROR_PROTOCOL, "there is no file %u", index);
        return NULL;
    }
    struct held_file *held = files->held, *end = held + MAX_OPEN_FILES;
    while (held < end && !(held->file.path && held->index == index && held->writing == writing))
        held++;
    if (held == end) {
        held = &files->held[files->opened++ % MAX_OPEN_FILES];
        if (!sync_file(files, held, error))
            return NULL;
        let_go(held);
        if (!open_into(files, held, index, writing, error))
            return NULL;
    }
    if (offset >= 0 && offset <= held->file.bytes - view_bytes(&operand->view))
        return &held->file;
    error_set(error, ERROR_PROTOCOL, "it reaches outside %s", held->file.path);
    return NULL;
}

static void *host_piece(struct files *files)
{
    if (!files->piece)
        files->piece = arena_allocate(files->arena, 1, PIECE_BYTES);
    return files->piece;
}

/* `position` is in the buffer, and `offset` in the file. */
typedef bool piece_mover(struct files *files, const struct open_file *file, int64_t offset,
                         struct buffer *buffer, int64_t position, int64_t bytes,
                         struct error *error);

static bool read_piece(struct files *files, const struct open_file *file, int64_t offset,
                       struct buffer *buffer, int64_t position, int64_t bytes, struct error *error)
{
    const struct agent *agent = files->agent;
    if (agent->backend->host_memory)
        return file_read(file, offset, buffer->data + position, bytes, error);
    return file_read(file, offset, host_piece(files), bytes, error) &&
           agent->backend->write(agent->device, LANE_EXECUTOR, buffer, position, files->piece,
                                 bytes, error);
}

static bool write_piece(struct files *files, const struct open_file *file, int64_t offset,
                        struct buffer *buffer, int64_t position, int64_t bytes, struct error *error)
{
    const struct agent *agent = files->agent;
    bool direct = agent->backend->host_memory;
    void *data = direct ? buffer->data + position : host_piece(files);
    if (!(direct || agent->backend->read(agent->device, LANE_EXECUTOR, buffer, position, data,
                                         bytes, error)) ||
        !file_write(file, offset, data, bytes, error))
        return false;
    /* Only a head start for the disk; sync_file() finds any failure. */
    if (bytes >= LEAST_FLUSH_BYTES)
        sync_file_range(file->descriptor, offset, bytes, SYNC_FILE_RANGE_WRITE);
    return true;
}

static bool move_pieces(struct files *files, const struct open_file *file, int64_t offset,
                        const struct operand *operand, piece_mover *move, struct error *error)
{
    int64_t start = operand->view.offset * dtype_size(operand->view.dtype);
    int64_t bytes = view_bytes(&operand->view);
    for (int64_t done = 0; done < bytes; done += PIECE_BYTES)
        if (!abort_check(&files->agent->abort, error) ||
            !move(files, file, offset + done, operand->buffer, start + done,
                  min64(PIECE_BYTES, bytes - done), error))
            return false;
    return true;
}

bool files_read(struct files *files, uint32_t index, int64_t offset, const struct operand *target,
                struct error *error)
{
    const struct open_file *file = reach(files, index, false, offset, target, error);
    return file && move_pieces(files, file, offset, target, read_piece, error);
}

bool files_write(struct files *files, uint32_t index, int64_t offset, const struct operand *source,
                 struct error *error)
{
    const struct open_file *file = reach(files, index, true, offset, source, error);
    return file && move_pieces(files, file, offset, source, write_piece, error);
}
