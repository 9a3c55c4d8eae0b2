#include "agent/checkpoint/samples.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#include "agent/checkpoint/io.h"
#include "agent/checkpoint/stamp.h"

enum {
    SLICE_BYTES = 256 << 10
};

static bool sum_bytes(const struct open_file *file, const struct abort_signal *abort,
                      int64_t offset, int64_t bytes, uint64_t *checksum, struct error *error)
{
    if (offset < 0 || bytes < 0)
        return fail(error, ERROR_PROTOCOL, "%s cannot be sampled as asked", file->path);
    if (offset > file->bytes - bytes)
        return fail(error, ERROR_INVALID, "%s: the file has changed, and is shorter", file->path);
    XXH3_state_t *sum = XXH3_createState();
    if (!sum)
        return fail(error, ERROR_MEMORY, "there is no memory for a checksum");
    XXH3_64bits_reset(sum);
    void *slice = heap_allocate(1, min64(bytes, SLICE_BYTES) + 1);
    bool ok = true;
    for (int64_t done = 0; ok && done < bytes; done += SLICE_BYTES) {
        int64_t size = min64(SLICE_BYTES, bytes - done);
        ok = abort_check(abort, error) && file_read(file, offset + done, slice, size, error);
        XXH3_64bits_update(sum, slice, size);
    }
    *checksum = XXH3_64bits_digest(sum);
    XXH3_freeState(sum);
    free(slice);
    return ok;
}

bool sample_checksum(const struct inspection *inspection, const Wire__File *listed, int64_t offset,
                     int64_t bytes, uint64_t *checksum, struct error *error)
{
    struct open_file file;
    if (!abort_check(inspection->abort, error) ||
        !file_open(inspection->dirs, listed->path, &file, error))
        return false;
    bool ok = sum_bytes(&file, inspection->abort, offset, bytes, checksum, error) &&
              (listed->n_stamps == 0 || stamp_check(&file, listed, error));
    close(file.descriptor);
    return ok;
}

static bool take_sample(const struct inspection *inspection, const Wire__Inspect *request,
                        const Wire__Manifest *manifest, Wire__Extent *extent, struct error *error)
{
    if (manifest && extent->file >= manifest->n_files)
        return fail(error, ERROR_INVALID,
                    "%s: the checkpoint has changed since the load began; load again",
                    request->path);
    Wire__File named = WIRE__FILE__INIT;
    named.path = request->path;
    return sample_checksum(inspection, manifest ? manifest->files[extent->file] : &named,
                           extent->offset, extent->bytes, &extent->checksum, error);
}

void take_samples(struct arena *arena, const struct agent *agent, const struct abort_signal *abort,
                  const Wire__Inspect *request, Wire__Done *done)
{
    const struct inspection inspection = {arena, &agent->options.data_dirs, abort};
    for (size_t i = 0; i < request->n_samples; i++) {
        const Wire__Sample *sample = request->samples[i];
        if (*sample->agent && strcmp(sample->agent, agent->options.name) != 0)
            continue;
        Wire__Extent *extent = WIRE_NEW(arena, wire__extent);
        extent->file = sample->file;
        extent->offset = sample->offset;
        extent->bytes = sample->bytes;
        struct error error;
        if (take_sample(&inspection, request, done->manifest, extent, &error))
            *ARENA_APPEND(arena, done->extents, done->n_extents) = extent;
        else if (!done->declined)
            done->declined = wire_failure(arena, &error);
    }
}
