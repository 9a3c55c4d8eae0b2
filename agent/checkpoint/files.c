#include "agent/checkpoint/files.h"

#include <fcntl.h>
#include <unistd.h>
#include <xxhash.h>
/* Where the library has it, this picks the widest vectors that the processor has. */
#if __has_include(<xxh_x86dispatch.h>)
#include <xxh_x86dispatch.h>
#endif

#include "agent/checkpoint/io.h"
#include "agent/checkpoint/staging.h"

enum {
    MAX_OPEN_FILES = 16,
    /* The most that is done between two looks at the abort signal, and the longest extent. */
    PIECE_BYTES = 4 << 20,
    /* What is still in the cache when it has been copied, and so is cheap to sum. */
    SLICE_BYTES = 256 << 10,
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
    struct arena *answer;
    Wire__Done *done;
    XXH3_state_t *sum;
    struct held_file held[MAX_OPEN_FILES];
    size_t opened;
    void *piece; /* on the way to and from a device that is not host memory */
};

struct files *files_create(struct arena *arena, const struct agent *agent, const Wire__Plan *plan,
                           struct arena *answer, Wire__Done *done)
{
    struct files *files = ARENA_NEW(arena, struct files);
    *files = (struct files){arena, agent, plan, answer, done};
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
    XXH3_freeState(files->sum);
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
    return writing || wanted->bytes == 0 || check_unchanged(&held->file, wanted, error);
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
    if (writing || files->plan->files[index]->bytes > 0)
        error_set(error, ERROR_PROTOCOL, "it reaches outside %s", held->file.path);
    else
        error_set(error, ERROR_INVALID, "%s: the file has changed, and is shorter",
                  held->file.path);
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

static bool read_summing(struct files *files, const struct open_file *file, int64_t offset,
                         char *data, int64_t bytes, struct error *error)
{
    for (int64_t done = 0; done < bytes; done += SLICE_BYTES) {
        int64_t slice = min64(SLICE_BYTES, bytes - done);
        if (!file_read(file, offset + done, data + done, slice, error))
            return false;
        XXH3_64bits_update(files->sum, data + done, slice);
    }
    return true;
}

static bool read_piece(struct files *files, const struct open_file *file, int64_t offset,
                       struct buffer *buffer, int64_t position, int64_t bytes, struct error *error)
{
    const struct agent *agent = files->agent;
    if (agent->backend->host_memory)
        return read_summing(files, file, offset, (char *)buffer->data + position, bytes, error);
    return read_summing(files, file, offset, host_piece(files), bytes, error) &&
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
    XXH3_64bits_update(files->sum, data, bytes);
    /* Only a head start for the disk; sync_file() finds any failure. */
    if (bytes >= LEAST_FLUSH_BYTES)
        sync_file_range(file->descriptor, offset, bytes, SYNC_FILE_RANGE_WRITE);
    return true;
}

static void report_extent(struct files *files, uint32_t index, int64_t offset, int64_t bytes)
{
    Wire__Extent *extent = WIRE_NEW(files->answer, wire__extent);
    extent->file = index;
    extent->offset = offset;
    extent->bytes = bytes;
    extent->checksum = XXH3_64bits_digest(files->sum);
    *ARENA_APPEND(files->answer, files->done->extents, files->done->n_extents) = extent;
    XXH3_64bits_reset(files->sum);
}

static bool move_pieces(struct files *files, const Wire__FileAccess *access, bool writing,
                        const struct operand *operand, struct error *error)
{
    const struct open_file *file =
        reach(files, access->file, writing, access->offset, operand, error);
    if (!file)
        return false;
    if (!files->sum && !(files->sum = XXH3_createState()))
        return fail(error, ERROR_SYSTEM, "the host is out of memory");
    XXH3_64bits_reset(files->sum);
    int64_t start = operand->view.offset * dtype_size(operand->view.dtype);
    int64_t bytes = view_bytes(&operand->view);
    piece_mover *move = writing ? write_piece : read_piece;
    for (int64_t done = 0; done < bytes; done += PIECE_BYTES) {
        int64_t piece = min64(PIECE_BYTES, bytes - done);
        if (!abort_check(&files->agent->abort, error) ||
            !move(files, file, access->offset + done, operand->buffer, start + done, piece, error))
            return false;
        if (!access->verify)
            report_extent(files, access->file, access->offset + done, piece);
    }
    return !access->verify || XXH3_64bits_digest(files->sum) == access->checksum ||
           fail(error, ERROR_INVALID, "%s: the file has changed, by its checksum", file->path);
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
