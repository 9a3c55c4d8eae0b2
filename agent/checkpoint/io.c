#include "agent/checkpoint/io.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "agent/base/errands.h"
#include "proto/format/safetensors.h"

enum {
    START_BYTES = 512
};

bool file_open(const struct data_dirs *dirs, const char *path, struct open_file *file,
               struct error *error)
{
    struct stat status = {0};
    int descriptor = path_open(dirs, path, O_RDONLY, &status, error);
    *file = (struct open_file){path, descriptor, status.st_size};
    return descriptor >= 0;
}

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
        errand_note_progress();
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
        errand_note_progress();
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
    return file_read(file, 0, head->data, (int64_t)head->size, error);
}
