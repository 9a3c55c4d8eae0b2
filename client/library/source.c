#include "client/library/source.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/library/strided.h"

enum {
    PIPE_BYTES = 64 << 10,
    /* A tile's column in a Fortran-order file. A longer one means fewer reads but more messages. */
    COLUMN_BYTES = 1024,
};

/* A file that is being checked. For a pipe, it is a memory file with what has been read so far. */
struct opening {
    struct sleeper *sleeper;
    struct source *source;
    int pipe;
    int64_t bytes;
};

static bool read_at(int descriptor, char *data, int64_t size, int64_t offset, struct error *error)
{
    for (int64_t done = 0; done < size;) {
        ssize_t got = pread(descriptor, data + done, size - done, offset + done);
        if (got == 0)
            return fail(error, ERROR_INVALID, "the file was cut off while it was in use");
        if (got < 0 && errno != EINTR)
            return fail(error, ERROR_SYSTEM, "%s", strerror(errno));
        done += max64(got, 0);
    }
    return true;
}

/* Reads the pipe, if there is one, until the file has `wanted` bytes or the pipe ends. */
static bool spool(struct opening *opening, int64_t wanted, struct error *error)
{
    int64_t deadline = call_deadline(DEFAULT_JOB_TIMEOUT_MS);
    while (opening->pipe >= 0 && opening->bytes < wanted) {
        zmq_pollitem_t item = {.fd = opening->pipe, .events = ZMQ_POLLIN};
        if (!sleeper_poll(opening->sleeper, &item, 1, deadline, error))
            return error->code == ERROR_PENDING &&
                   fail(error, ERROR_TIMEOUT, "nothing came from it for 10 minutes");
        if (!item.revents)
            continue;
        char data[PIPE_BYTES];
        ssize_t got = read(opening->pipe, data, sizeof data);
        if (got == 0)
            break;
        if (got < 0 && (errno == EAGAIN || errno == EINTR))
            continue;
        if (got < 0)
            return fail(error, ERROR_SYSTEM, "%s", strerror(errno));
        if (write(opening->source->descriptor, data, got) != got)
            return fail(error, ERROR_MEMORY, "it does not fit in memory; use a regular file");
        opening->bytes += got;
        deadline = call_deadline(DEFAULT_JOB_TIMEOUT_MS);
    }
    return true;
}

/* Reads up to `*size` bytes from the start of the file, and sets `*size` to how many it got. */
static void *read_start(struct opening *opening, struct arena *arena, size_t *size,
                        struct error *error)
{
    if (!spool(opening, (int64_t)*size, error))
        return NULL;
    int64_t bytes = min64((int64_t)*size, opening->bytes);
    char *start = arena_allocate(arena, 1, bytes);
    *size = bytes;
    return read_at(opening->source->descriptor, start, bytes, 0, error) ? start : NULL;
}

static bool read_header(struct opening *opening, struct arena *arena, struct error *error)
{
    struct npy_header *header = &opening->source->header;
    size_t size = NPY_START_BYTES;
    const void *start = read_start(opening, arena, &size, error);
    if (!start || !npy_head_size(start, size, &size, error))
        return false;
    start = read_start(opening, arena, &size, error);
    return start && npy_parse(start, size, header, error) &&
           spool(opening, npy_file_bytes(header) + 1, error) &&
           npy_check_size(header, opening->bytes, error);
}

static bool open_file(struct opening *opening, const char *path)
{
    struct source *source = opening->source;
    struct stat status;
    source->descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (source->descriptor < 0 || fstat(source->descriptor, &status) != 0)
        return false;
    if (S_ISREG(status.st_mode)) {
        opening->bytes = status.st_size;
        return true;
    }
    if (S_ISDIR(status.st_mode)) {
        errno = EISDIR;
        return false;
    }
    opening->pipe = source->descriptor;
    source->descriptor = memfd_create("tshard-input", MFD_CLOEXEC);
    return source->descriptor >= 0;
}

struct source *source_open(struct sleeper *sleeper, const char *path, struct error *error)
{
    struct source *source = heap_allocate(1, sizeof *source + strlen(path) + 1);
    source->path = memcpy(source + 1, path, strlen(path) + 1);
    struct opening opening = {.sleeper = sleeper, .source = source, .pipe = -1};
    struct arena arena = {0};
    bool opened = (open_file(&opening, path) || fail_on_file(error, "read", path)) &&
                  (read_header(&opening, &arena, error) || fail_within(error, "%s", path));
    arena_free(&arena);
    if (opening.pipe >= 0)
        close(opening.pipe);
    if (opened)
        return source;
    source_close(source);
    return NULL;
}

void source_close(struct source *source)
{
    if (source && source->descriptor >= 0)
        close(source->descriptor);
    free(source);
}

/* A Fortran-order file is the row-major file of the tensor with its dims reversed. */
static struct box in_file_order(const struct source *source, const struct box *box)
{
    struct box result = *box;
    for (int d = 0; source->header.fortran_order && d < box->dims; d++) {
        result.offset[d] = box->offset[box->dims - 1 - d];
        result.extent[d] = box->extent[box->dims - 1 - d];
    }
    return result;
}

static struct shape file_shape(const struct source *source)
{
    struct box whole = box_whole(&source->header.shape);
    whole = in_file_order(source, &whole);
    return box_shape(&whole);
}

struct shape source_tile(const struct source *source, int64_t limit)
{
    /* A tile is a block that takes one read, repeated along the last dims to make long messages. */
    const struct npy_header *header = &source->header;
    struct shape stored = file_shape(source), blocks = header->shape, tile = header->shape;
    struct box block = box_of_run(
        &stored, 0, header->fortran_order ? COLUMN_BYTES / dtype_size(header->dtype) : 1);
    block = in_file_order(source, &block);
    for (int d = 0; d < tile.dims; d++)
        blocks.extent[d] = divide_up(tile.extent[d], block.extent[d]);
    struct box repeats = box_of_run(&blocks, 0, max64(limit / box_volume(&block), 1));
    for (int d = 0; d < tile.dims; d++)
        tile.extent[d] = min64(tile.extent[d], block.extent[d] * repeats.extent[d]);
    return tile;
}

static bool read_runs(const struct source *source, const struct box *box, void *data,
                      struct error *error)
{
    struct box stored = in_file_order(source, box);
    struct shape shape = file_shape(source);
    int size = dtype_size(source->header.dtype);
    for (int64_t done = 0, volume = box_volume(box); done < volume;) {
        struct box run = box_run_at(&stored, &shape, done);
        if (!read_at(source->descriptor, (char *)data + done * size, box_volume(&run) * size,
                     source->header.offset + box_start(&run, &shape) * size, error))
            return false;
        done += box_volume(&run);
    }
    return true;
}

static bool read_transposed(const struct source *source, const struct box *box, void *data,
                            struct error *error)
{
    struct shape shape = box_shape(box);
    struct view rows = view_dense(source->header.dtype, &shape), columns = rows;
    for (int d = 0; d < shape.dims; d++)
        columns.stride[d] = d ? columns.stride[d - 1] * shape.extent[d - 1] : 1;
    char *stored = malloc(view_bytes(&rows));
    if (!stored)
        return fail(error, ERROR_MEMORY, "out of memory");
    bool read = read_runs(source, box, stored, error);
    if (read)
        strided_copy(data, &rows, stored, &columns);
    free(stored);
    return read;
}

static void swap_bytes(void *data, int64_t bytes, int size)
{
    for (int64_t i = 0; size == 2 && i < bytes / 2; i++)
        ((uint16_t *)data)[i] = __builtin_bswap16(((uint16_t *)data)[i]);
    for (int64_t i = 0; size == 4 && i < bytes / 4; i++)
        ((uint32_t *)data)[i] = __builtin_bswap32(((uint32_t *)data)[i]);
    for (int64_t i = 0; size == 8 && i < bytes / 8; i++)
        ((uint64_t *)data)[i] = __builtin_bswap64(((uint64_t *)data)[i]);
}

bool source_read(const struct source *source, const struct box *box, void *data,
                 struct error *error)
{
    const struct npy_header *header = &source->header;
    if (!(header->fortran_order ? read_transposed : read_runs)(source, box, data, error))
        return fail_within(error, "%s", source->path);
    int size = dtype_size(header->dtype);
    if (header->big_endian)
        swap_bytes(data, box_volume(box) * size, header->dtype == DTYPE_C64 ? size / 2 : size);
    return true;
}
