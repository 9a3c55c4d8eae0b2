#include "agent/checkpoint/sync.h"

#include <fcntl.h>
#include <unistd.h>

#include "agent/base/errands.h"
#include "agent/checkpoint/staging.h"

enum {
    STRETCH_BYTES = 64 << 20
};

/* It syncs a stretch at a time, so that a save that is given up soon leaves the disk alone. */
bool sync_file(const struct open_file *file, const struct abort_signal *abort, struct error *error)
{
    for (int64_t offset = 0; offset + STRETCH_BYTES < file->bytes; offset += STRETCH_BYTES) {
        if (!abort_check(abort, error))
            return false;
        if (sync_file_range(file->descriptor, offset, STRETCH_BYTES,
                            SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER) != 0)
            return fail_on_path(error, file->path, "sync it");
        errand_note_progress();
    }
    bool synced = abort_check(abort, error) &&
                  (fsync(file->descriptor) == 0 || fail_on_path(error, file->path, "sync it"));
    errand_note_progress();
    return synced;
}

bool sync_staged_files(const struct data_dirs *dirs, const Wire__Staging *request,
                       const struct abort_signal *abort, struct error *error)
{
    struct arena arena = {0};
    bool synced = true;
    for (size_t i = 0; synced && i < request->n_files; i++) {
        struct open_file file;
        const char *path = arena_format(&arena, "%s/%s", request->folder, request->files[i]->name);
        synced = staged_file_open(dirs, path, &file, error) && sync_file(&file, abort, error);
        close(file.descriptor);
    }
    arena_free(&arena);
    return synced;
}

bool staged_file_open(const struct data_dirs *dirs, const char *path, struct open_file *file,
                      struct error *error)
{
    *file = (struct open_file){path, -1};
    if (!staging_holds(path))
        return fail(error, ERROR_PROTOCOL, "%s is not in a staging folder", path);
    struct stat status = {0};
    file->descriptor = path_open(dirs, path, O_WRONLY, &status, error);
    file->bytes = status.st_size;
    return file->descriptor >= 0;
}
