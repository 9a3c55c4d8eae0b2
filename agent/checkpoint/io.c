#include "agent/checkpoint/io.h"

#include <errno.h>
#include <unistd.h>
#include <xxhash.h>

#include "agent/checkpoint/paths.h"
#include "proto/safetensors.h"

enum {
    START_BYTES = 512,
    SAMPLES = 32,
    SAMPLE_BYTES = 128,
};

bool file_read(const struct open_file *file, int64_t offset, void *data, int64_t bytes,
               struct error *error)
{
    for (int64_t done = 0; done < bytes;) {
        ssize_t count = pread(file->descriptor, (char *)data + done, bytes - done, offset + done);
        if (count == 0)
            errno = ENODATA;
        if (count <= 0 && errno != EINTR)
            return fail_on_path(error, file->path, "read it");
        done += max64(count, 0);
    }
    return true;
}

bool file_write(const struct open_file *file, int64_t offset, const void *data, int64_t bytes,
                struct error *error)
{
    for (int64_t done = 0; done < bytes;) {
        ssize_t count =
            pwrite(file->descriptor, (const char *)data + done, bytes - done, offset + done);
        if (count < 0 && errno != EINTR)
            return fail_on_path(error, file->path, "write it");
        done += max64(count, 0);
    }
    return true;
}

static bool hash_samples(const struct open_file *file, int64_t start, uint64_t *hash,
                         struct error *error)
{
    int64_t spacing = max64((file->bytes - start - SAMPLE_BYTES) / (SAMPLES - 1), SAMPLE_BYTES);
    for (int64_t offset = start; offset < file->bytes; offset += spacing) {
        char sample[SAMPLE_BYTES];
        int64_t bytes = min64(SAMPLE_BYTES, file->bytes - offset);
        if (!file_read(file, offset, sample, bytes, error))
            return false;
        *hash = XXH3_64bits_withSeed(sample, bytes, *hash);
    }
    return true;
}

bool file_read_head(struct arena *arena, const struct open_file *file, struct file_head *head,
                    struct error *error)
{
    char start[START_BYTES];
    int64_t size = min64(START_BYTES, file->bytes);
    if (!file_read(file, 0, start, size, error))
        return false;
    if (!safetensors_head_size(start, size, file->bytes, &head->size, error))
        return fail_within(error, "%s", file->path);
    head->data = arena_allocate(arena, 1, head->size);
    if (!file_read(file, 0, head->data, (int64_t)head->size, error))
        return false;
    head->fingerprint = XXH3_64bits_withSeed(head->data, head->size, (uint64_t)file->bytes);
    return hash_samples(file, (int64_t)head->size, &head->fingerprint, error);
}
