/* The public calls that read a job's results into memory or into a file. */
#include <inttypes.h>
#include <stdlib.h>

#include "client/library/transfer.h"
#include "client/library/wait.h"
#include "proto/format/safetensors.h"

/* Waits for the job, and sets the deadline of the transfer that follows. */
static bool await_results(tshard_job *job, int64_t timeout_ms, int64_t *deadline,
                          struct error *error)
{
    int64_t until = call_deadline(timeout_ms);
    *deadline = timeout_ms == 0 ? NO_DEADLINE : until;
    if (!job_wait(job, until, error))
        return false;
    return !(job->released || job->outcome->results_gone) ||
           fail(error, ERROR_NOT_FOUND,
                "the results of job %" PRIu64 " were released, have expired, or went with a lost "
                "connection",
                job->id);
}

static bool check_index(const tshard_job *job, size_t index, struct error *error)
{
    return index < job->outcome->result_count ||
           fail(error, ERROR_INVALID, "there is no result %zu: the job returned %zu", index,
                job->outcome->result_count);
}

static bool read_to_memory(tshard_job *job, size_t first, size_t count, void *const *data,
                           const size_t *capacities, int64_t deadline, struct error *error)
{
    for (size_t i = 0; i < count; i++) {
        const tshard_result_info *result = job->outcome->results[first + i];
        size_t capacity = data && data[i] && capacities ? capacities[i] : 0;
        if (capacity < (size_t)result->bytes)
            return fail(error, ERROR_INVALID,
                        "result %zu is %" PRId64 " bytes of %s, but its buffer holds %zu",
                        first + i, result->bytes, tshard_dtype_name(result->dtype), capacity);
    }
    struct cargo *cargo = heap_allocate(count, sizeof *cargo);
    for (size_t i = 0; i < count; i++)
        cargo[i] = (struct cargo){job->ending->results[first + i], data ? data[i] : NULL};
    bool read = transfer_run(job, TRANSFER_DOWN, cargo, count, deadline, error);
    free(cargo);
    return read;
}

tshard_status tshard_read(tshard_job *job, size_t index, void *data, size_t capacity,
                          int64_t timeout_ms)
{
    if (!job)
        return call_without_handle();
    struct error error;
    int64_t deadline;
    bool read = await_results(job, timeout_ms, &deadline, &error) &&
                check_index(job, index, &error) &&
                read_to_memory(job, index, 1, &data, &capacity, deadline, &error);
    return client_leave(job->jobs->client, read, &error);
}

tshard_status tshard_read_all(tshard_job *job, size_t count, void *const *data,
                              const size_t *capacities, int64_t timeout_ms)
{
    if (!job)
        return call_without_handle();
    struct error error;
    int64_t deadline;
    bool read = await_results(job, timeout_ms, &deadline, &error) &&
                (count == job->outcome->result_count ||
                 fail(&error, ERROR_INVALID, "the job returned %zu results, not %zu",
                      job->outcome->result_count, count)) &&
                read_to_memory(job, 0, count, data, capacities, deadline, &error);
    return client_leave(job->jobs->client, read, &error);
}

/* What goes into a file: its first bytes, and the values that follow. */
struct contents {
    void *head;
    size_t head_size;
    struct cargo *cargo;
    size_t count;
};

static bool lay_out_npy(struct arena *arena, struct contents *contents, struct error *error)
{
    if (contents->count != 1)
        return fail(error, ERROR_INVALID,
                    "a .npy file holds one tensor, not %zu; write a .safetensors file",
                    contents->count);
    struct cargo *cargo = contents->cargo;
    enum dtype dtype;
    struct shape shape;
    if (!wire_read_type(cargo->value->type, &dtype, &shape, error))
        return false;
    cargo->widen = dtype == DTYPE_BF16;
    if (!npy_build(arena, cargo->widen ? DTYPE_F32 : dtype, &shape, &contents->head,
                   &contents->head_size, error))
        return false;
    cargo->offset = (int64_t)contents->head_size;
    return true;
}

static int compare_offsets(const void *a, const void *b)
{
    const struct cargo *first = a, *second = b;
    return (first->offset > second->offset) - (first->offset < second->offset);
}

static bool lay_out_safetensors(struct arena *arena, struct contents *contents, size_t first,
                                struct error *error)
{
    struct safetensors_header header = {
        ARENA_ARRAY(arena, struct safetensors_entry, contents->count), contents->count};
    for (size_t i = 0; i < contents->count; i++) {
        const Wire__Value *value = contents->cargo[i].value;
        struct safetensors_entry *entry = &header.entries[i];
        entry->name = *value->name ? value->name : arena_format(arena, "result%zu", first + i);
        if (!wire_read_type(value->type, &entry->dtype, &entry->shape, error))
            return false;
    }
    int64_t file_bytes;
    if (!safetensors_build(arena, &header, &contents->head, &contents->head_size, &file_bytes,
                           error))
        return false;
    for (size_t i = 0; i < contents->count; i++)
        contents->cargo[i].offset = header.entries[i].offset;
    qsort(contents->cargo, contents->count, sizeof *contents->cargo, compare_offsets);
    return true;
}

static bool read_to_file(tshard_job *job, struct arena *arena, size_t index, const char *path,
                         int64_t deadline, struct error *error)
{
    if (index != TSHARD_ALL && !check_index(job, index, error))
        return false;
    struct sink sink;
    size_t first = index == TSHARD_ALL ? 0 : index;
    struct contents contents = {.count = index == TSHARD_ALL ? job->outcome->result_count : 1};
    contents.cargo = ARENA_ARRAY(arena, struct cargo, contents.count);
    for (size_t i = 0; i < contents.count; i++)
        contents.cargo[i] = (struct cargo){job->ending->results[first + i], .sink = &sink};
    if (!(safetensors_is_path(path) ? lay_out_safetensors(arena, &contents, first, error)
                                    : lay_out_npy(arena, &contents, error)))
        return fail_within(error, "%s", path);
    if (!sink_open(&sink, &job->jobs->client->sleeper, arena, path, deadline, error))
        return false;
    bool written =
        sink_write(&sink, contents.head, (int64_t)contents.head_size, 0, error) &&
        transfer_run(job, TRANSFER_DOWN, contents.cargo, contents.count, deadline, error);
    return sink_close(&sink, written, error);
}

tshard_status tshard_read_to_file(tshard_job *job, size_t index, const char *path,
                                  int64_t timeout_ms)
{
    if (!job)
        return call_without_handle();
    struct error error;
    struct arena arena = {0};
    int64_t deadline;
    bool written = call_require(path, "the path", &error) &&
                   await_results(job, timeout_ms, &deadline, &error) &&
                   read_to_file(job, &arena, index, path, deadline, &error);
    arena_free(&arena);
    return client_leave(job->jobs->client, written, &error);
}
