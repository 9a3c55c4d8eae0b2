/* An agent holds a lock on each folder that it has staged. On a shared file system other hosts may
 * not see that lock, so the folder also has a mark with the kernel's boot id: an unlocked folder
 * with this kernel's mark is surely abandoned, and any other only once it is old. */
#include "agent/checkpoint/staging.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <systemd/sd-id128.h>
#include <time.h>
#include <unistd.h>
#include <utlist.h>

#include "agent/checkpoint/destination.h"
#include "agent/checkpoint/io.h"
#include "proto/hash.h"
#include "proto/log.h"

enum {
    ABANDONED_SECONDS = 24 * 3600,
    /* More than the daemon can have under way, and so send again. */
    PUBLISHED_REMEMBERED = 1024,
};

static const char folder_prefix[] = ".tshard-save-";

struct staged {
    struct arena arena;
    const char *path, *name; /* of the staging folder */
    int parent, folder;
    const char **files;
    size_t file_count;
    struct staged *next;
};

struct stagings {
    const struct data_dirs *dirs;
    const struct abort_signal *abort;
    char mark[64];
    struct staged *list;
    uint64_t published[PUBLISHED_REMEMBERED]; /* hashes of the folders' paths */
    size_t published_count;
};

struct stagings *stagings_create(const struct data_dirs *dirs, const struct abort_signal *abort)
{
    struct stagings *stagings = heap_allocate(1, sizeof *stagings);
    stagings->dirs = dirs;
    stagings->abort = abort;
    sd_id128_t boot = {0};
    /* A mark that nobody shares only makes a sweep wait longer. */
    if (sd_id128_get_boot(&boot) < 0)
        sd_id128_randomize(&boot);
    snprintf(stagings->mark, sizeof stagings->mark, ".boot-" SD_ID128_FORMAT_STR,
             SD_ID128_FORMAT_VAL(boot));
    return stagings;
}

void stagings_destroy(struct stagings *stagings)
{
    staging_discard_all(stagings);
    free(stagings);
}

static bool is_staging_name(const char *name)
{
    size_t length = strlen(folder_prefix);
    return strncmp(name, folder_prefix, length) == 0 && name[length] &&
           !name[length + strspn(name + length, "0123456789abcdefABCDEF")];
}

bool staging_holds(const char *path)
{
    struct arena arena = {0};
    bool holds = is_staging_name(path_name(&arena, path_parent(&arena, path)));
    arena_free(&arena);
    return holds;
}

static int open_folder(int parent, const char *name)
{
    return openat(parent, name, O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

/* It never descends, since a checkpoint is flat. */
static void remove_folder(int parent, const char *name)
{
    int folder = open_folder(parent, name);
    if (folder < 0)
        return;
    struct arena arena = {0};
    const char **names;
    size_t count;
    folder_list(&arena, folder, &names, &count);
    for (size_t i = 0; i < count; i++)
        if (unlinkat(folder, names[i], 0) != 0)
            unlinkat(folder, names[i], AT_REMOVEDIR);
    close(folder);
    if (unlinkat(parent, name, AT_REMOVEDIR) != 0 && errno != ENOENT)
        log_event(LOG_WARNING, "cannot remove the folder %s: %s", name, strerror(errno));
    arena_free(&arena);
}

static bool is_abandoned(const struct stagings *stagings, int folder)
{
    struct stat status;
    /* The mark is made after the lock is taken, so a folder that is being made is left alone. */
    bool judged = faccessat(folder, stagings->mark, F_OK, 0) == 0 ||
                  (fstat(folder, &status) == 0 && time(NULL) - status.st_mtime > ABANDONED_SECONDS);
    return judged && flock(folder, LOCK_EX | LOCK_NB) == 0;
}

static void sweep(const struct stagings *stagings, int parent)
{
    struct arena arena = {0};
    const char **names;
    size_t count;
    folder_list(&arena, parent, &names, &count);
    for (size_t i = 0; i < count; i++) {
        int folder = is_staging_name(names[i]) ? open_folder(parent, names[i]) : -1;
        if (folder < 0)
            continue;
        if (is_abandoned(stagings, folder)) {
            log_event(LOG_INFO, "removing %s, which an unfinished save left", names[i]);
            remove_folder(parent, names[i]);
        }
        close(folder);
    }
    arena_free(&arena);
}

static struct staged *find_staged(const struct stagings *stagings, const char *path)
{
    struct staged *staged = stagings->list;
    while (staged && strcmp(staged->path, path) != 0)
        staged = staged->next;
    return staged;
}

static void discard(struct stagings *stagings, struct staged *staged)
{
    LL_DELETE(stagings->list, staged);
    if (staged->folder >= 0)
        remove_folder(staged->parent, staged->name);
    close(staged->folder);
    close(staged->parent);
    arena_free(&staged->arena);
}

void staging_discard(struct stagings *stagings, const Wire__Staging *request)
{
    struct staged *staged = find_staged(stagings, request->folder);
    if (staged) {
        discard(stagings, staged);
        return;
    }
    struct arena arena = {0};
    struct error error;
    struct stat status;
    const char *name = path_name(&arena, request->folder);
    int parent = path_open(stagings->dirs, path_parent(&arena, request->folder), O_DIRECTORY,
                           &status, &error);
    if (parent >= 0 && is_staging_name(name))
        remove_folder(parent, name);
    close(parent);
    arena_free(&arena);
}

void staging_discard_all(struct stagings *stagings)
{
    struct staged *staged, *next;
    LL_FOREACH_SAFE (stagings->list, staged, next)
        discard(stagings, staged);
}

static uint64_t *find_published(struct stagings *stagings, uint64_t hash)
{
    for (size_t i = 0; i < PUBLISHED_REMEMBERED; i++)
        if (stagings->published[i] == hash)
            return &stagings->published[i];
    return NULL;
}

static struct destination destination_of(struct staged *staged, const Wire__Staging *request)
{
    return (struct destination){request->path, path_name(&staged->arena, request->path),
                                staged->parent, request->one_file};
}

static bool check_request(struct arena *arena, const Wire__Staging *request, struct error *error)
{
    bool sound = is_staging_name(path_name(arena, request->folder)) && request->n_files > 0 &&
                 (!request->one_file || request->n_files == 1);
    for (size_t i = 0; i < request->n_files; i++) {
        const Wire__StagedFile *file = request->files[i];
        sound = sound && !strchr(file->name, '/') && file->bytes >= (int64_t)file->head.len;
    }
    if (is_staging_name(path_name(arena, request->path)))
        return fail(error, ERROR_INVALID, "%s: names like this are kept for unfinished saves",
                    request->path);
    return sound || fail(error, ERROR_PROTOCOL, "%s cannot be staged as asked", request->folder);
}

static bool make_file(const struct staged *staged, const char *path, const Wire__StagedFile *wanted,
                      struct error *error)
{
    struct open_file file = {path, openat(staged->folder, wanted->name,
                                          O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666)};
    if (file.descriptor < 0)
        return fail_on_path(error, path, "create it");
    /* Where space cannot be reserved, a full disk shows when the data is written. */
    bool ok = ((wanted->bytes == 0 || fallocate(file.descriptor, 0, 0, wanted->bytes) == 0 ||
                errno == EOPNOTSUPP) &&
               ftruncate(file.descriptor, wanted->bytes) == 0) ||
              fail_on_path(error, path, "make room for it");
    ok = ok && file_write(&file, 0, wanted->head.data, (int64_t)wanted->head.len, error);
    return (close(file.descriptor) == 0 || fail_on_path(error, path, "write it")) && ok;
}

static bool make_folder(struct stagings *stagings, struct staged *staged,
                        const Wire__Staging *request, struct error *error)
{
    bool occupied;
    if (!check_request(&staged->arena, request, error))
        return false;
    staged->parent =
        path_make_folder(stagings->dirs, path_parent(&staged->arena, request->path), error);
    if (staged->parent < 0)
        return fail_within(error, "the folder around %s", request->path);
    struct destination destination = destination_of(staged, request);
    if (!destination_check(&staged->arena, &destination, &occupied, error))
        return false;
    sweep(stagings, staged->parent);
    if (mkdirat(staged->parent, staged->name, 0777) == 0 || errno == EEXIST)
        staged->folder = open_folder(staged->parent, staged->name);
    if (staged->folder < 0)
        return fail_on_path(error, request->path, "write beside it");
    if (flock(staged->folder, LOCK_EX | LOCK_NB) == 0)
        mknodat(staged->folder, stagings->mark, S_IFREG | 0666, 0);
    return !occupied || destination_check_swap(&destination, staged->folder, error);
}

static bool make_files(const struct stagings *stagings, struct staged *staged,
                       const Wire__Staging *request, struct error *error)
{
    staged->file_count = request->n_files;
    staged->files = ARENA_ARRAY(&staged->arena, const char *, request->n_files);
    for (size_t i = 0; i < request->n_files; i++) {
        staged->files[i] = arena_string(&staged->arena, request->files[i]->name);
        if (!abort_check(stagings->abort, error) ||
            !make_file(staged, request->path, request->files[i], error))
            return false;
    }
    return true;
}

bool staging_stage(struct stagings *stagings, const Wire__Staging *request, struct error *error)
{
    /* A save that is begun again must be published again. */
    uint64_t *published =
        find_published(stagings, hash_add(HASH_START, request->folder, strlen(request->folder)));
    if (published)
        *published = 0;
    struct staged *staged = find_staged(stagings, request->folder);
    if (!staged) {
        struct arena arena = {0};
        staged = ARENA_NEW(&arena, struct staged);
        *staged = (struct staged){arena, .parent = -1, .folder = -1};
        staged->path = arena_string(&staged->arena, request->folder);
        staged->name = path_name(&staged->arena, request->folder);
        LL_PREPEND(stagings->list, staged);
    }
    if ((staged->folder >= 0 || make_folder(stagings, staged, request, error)) &&
        make_files(stagings, staged, request, error))
        return true;
    discard(stagings, staged);
    return false;
}

bool staging_probe(const struct stagings *stagings, const Wire__Staging *request,
                   struct error *error)
{
    struct stat status;
    int folder = path_open(stagings->dirs, request->folder, O_DIRECTORY, &status, error);
    if (folder < 0)
        return false;
    struct arena arena = {0};
    const char **names;
    size_t count;
    bool ok = folder_list(&arena, folder, &names, &count);
    for (size_t i = 0; i < count && ok; i++)
        ok = faccessat(folder, names[i], W_OK, 0) == 0;
    if (!ok)
        path_error(error, request->folder, "write in it");
    close(folder);
    arena_free(&arena);
    return ok;
}

static bool sync_files(const struct stagings *stagings, const struct staged *staged,
                       const char *path, struct error *error)
{
    for (size_t i = 0; i < staged->file_count; i++) {
        if (!abort_check(stagings->abort, error))
            return false;
        int file = openat(staged->folder, staged->files[i], O_WRONLY | O_NOFOLLOW | O_CLOEXEC);
        bool ok =
            (file >= 0 && fsync(file) == 0) || fail_on_path(error, path, "sync its new files");
        close(file);
        if (!ok)
            return false;
    }
    unlinkat(staged->folder, stagings->mark, 0);
    return fsync(staged->folder) == 0 || fail_on_path(error, path, "sync its new files");
}

bool staging_publish(struct stagings *stagings, const Wire__Staging *request, struct error *error)
{
    uint64_t hash = hash_add(HASH_START, request->folder, strlen(request->folder));
    if (find_published(stagings, hash))
        return true;
    struct staged *staged = find_staged(stagings, request->folder);
    if (!staged)
        return fail(error, ERROR_LOST,
                    "%s: the new files were dropped when the agent lost contact; save again",
                    request->path);
    struct destination destination = destination_of(staged, request);
    if (!sync_files(stagings, staged, request->path, error) ||
        !destination_replace(&staged->arena, &destination,
                             request->one_file ? staged->folder : staged->parent,
                             request->one_file ? staged->files[0] : staged->name, error))
        return false;
    bool synced = fsync(staged->parent) == 0 || fail_on_path(error, request->path, "sync it");
    if (synced)
        stagings->published[stagings->published_count++ % PUBLISHED_REMEMBERED] = hash;
    /* What has the staging folder's name now, if anything, is empty or the old checkpoint. */
    discard(stagings, staged);
    return synced;
}
