#include "agent/checkpoint/staging.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <utlist.h>

#include "agent/checkpoint/replace.h"
#include "agent/checkpoint/staging_folder.h"
#include "proto/process/output.h"

/* A staged folder. One call at a time claims it, and only that call uses the fields above
 * `claimed`. */
struct staged {
    struct arena arena;
    const char *name; /* of the staging folder */
    int parent;
    struct destination destination; /* as it was when last looked at */
    struct replacement replacement; /* its `staging` is -1 until the folder is made */
    bool claimed;
    bool dropped; /* the folder is to be removed as soon as no call has claimed it */
    struct staged *next;
};

struct stagings {
    const struct data_dirs *dirs;
    struct boot_mark mark;
    pthread_mutex_t lock; /* guards the fields below, and is never held while the disk is used */
    struct staged *list;
};

struct stagings *stagings_create(const struct data_dirs *dirs)
{
    struct stagings *stagings = heap_allocate(1, sizeof *stagings);
    stagings->dirs = dirs;
    pthread_mutex_init(&stagings->lock, NULL);
    stagings->mark = boot_mark_make();
    return stagings;
}

void stagings_destroy(struct stagings *stagings)
{
    staging_drop_all(stagings);
    staging_remove_dropped(stagings);
    pthread_mutex_destroy(&stagings->lock);
    free(stagings);
}

bool staging_holds(const char *path)
{
    struct arena arena = {0};
    bool holds = is_staging_name(path_name(&arena, path_parent(&arena, path)));
    arena_free(&arena);
    return holds;
}

/* The caller holds the lock. A folder that is not listed yet is added, as not yet made. */
static struct staged *entry_of(struct stagings *stagings, const char *path)
{
    struct arena arena = {0};
    const char *name = path_name(&arena, path);
    struct staged *staged = stagings->list;
    while (staged && strcmp(staged->name, name) != 0)
        staged = staged->next;
    if (staged) {
        arena_free(&arena);
        return staged;
    }
    staged = ARENA_NEW(&arena, struct staged);
    *staged = (struct staged){arena, name, -1, {.folder = -1}, {.staging = -1}};
    LL_PREPEND(stagings->list, staged);
    return staged;
}

/* The caller's own calls on a folder take turns, so one that is in use is being removed. */
static struct staged *claim(struct stagings *stagings, const char *path,
                            const struct abort_signal *abort, struct error *error)
{
    if (!abort_check(abort, error))
        return NULL;
    pthread_mutex_lock(&stagings->lock);
    struct staged *staged = entry_of(stagings, path);
    bool is_free = !staged->claimed;
    staged->claimed = true;
    pthread_mutex_unlock(&stagings->lock);
    if (!is_free)
        error_set(error, ERROR_LOST, "%s is being removed; save again", path);
    return is_free ? staged : NULL;
}

/* Ends a claim, and removes the folder if `drop` is set or it was dropped meanwhile. */
static void release(struct stagings *stagings, struct staged *staged, bool drop)
{
    pthread_mutex_lock(&stagings->lock);
    drop |= staged->dropped;
    staged->claimed = drop;
    pthread_mutex_unlock(&stagings->lock);
    if (!drop)
        return;
    replacement_abandon(&staged->replacement, &staged->destination);
    if (staged->parent >= 0)
        staging_folder_remove(staged->parent, staged->name);
    close(staged->replacement.staging);
    close(staged->destination.folder);
    close(staged->parent);
    pthread_mutex_lock(&stagings->lock);
    LL_DELETE(stagings->list, staged);
    pthread_mutex_unlock(&stagings->lock);
    arena_free(&staged->arena);
}

void staging_discard(struct stagings *stagings, const Wire__Staging *request)
{
    pthread_mutex_lock(&stagings->lock);
    struct staged *staged = entry_of(stagings, request->folder);
    bool is_free = !staged->claimed;
    staged->claimed = staged->dropped = true;
    pthread_mutex_unlock(&stagings->lock);
    if (!is_free)
        return;
    if (staged->parent < 0 && is_staging_name(staged->name)) {
        /* An earlier life of this agent may have staged it. */
        struct error error;
        struct stat status;
        staged->parent = path_open(stagings->dirs, path_parent(&staged->arena, request->folder),
                                   O_DIRECTORY, &status, &error);
    }
    release(stagings, staged, true);
}

void staging_drop_all(struct stagings *stagings)
{
    pthread_mutex_lock(&stagings->lock);
    for (struct staged *staged = stagings->list; staged; staged = staged->next)
        staged->dropped = true;
    pthread_mutex_unlock(&stagings->lock);
}

void staging_remove_dropped(struct stagings *stagings)
{
    for (;;) {
        pthread_mutex_lock(&stagings->lock);
        struct staged *staged = stagings->list;
        while (staged && (staged->claimed || !staged->dropped))
            staged = staged->next;
        if (staged)
            staged->claimed = true;
        pthread_mutex_unlock(&stagings->lock);
        if (!staged)
            return;
        release(stagings, staged, true);
    }
}

static bool check_request(struct arena *arena, const Wire__Staging *request, struct error *error)
{
    bool sound = is_staging_name(path_name(arena, request->folder)) && request->n_files > 0 &&
                 (!request->one_file || request->n_files == 1);
    for (size_t i = 0; i < request->n_files; i++)
        sound = sound && request->files[i]->bytes >= (int64_t)request->files[i]->head.len;
    if (is_staging_name(path_name(arena, request->path)))
        return fail(error, ERROR_INVALID, "%s: names like this are kept for unfinished saves",
                    request->path);
    return sound || fail(error, ERROR_PROTOCOL, "%s cannot be staged as asked", request->folder);
}

static bool make_file(const struct staged *staged, const char *name, const Wire__StagedFile *wanted,
                      struct error *error)
{
    const char *path = staged->destination.path;
    struct open_file file = {path, openat(staged->replacement.staging, name,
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
    struct arena *arena = &staged->arena;
    struct destination *destination = &staged->destination;
    struct replacement *replacement = &staged->replacement;
    *destination = (struct destination){arena,
                                        stagings->dirs,
                                        arena_string(arena, request->path),
                                        request->one_file,
                                        request->n_files,
                                        .folder = -1};
    if (!destination_open(destination, error))
        return false;
    staging_folders_sweep(destination->folder, &stagings->mark);
    staged->parent = fcntl(destination->folder, F_DUPFD_CLOEXEC, 0);
    replacement->staging = staging_folder_make(staged->parent, staged->name, &stagings->mark);
    if (replacement->staging < 0)
        return fail_on_path(error, request->path,
                            destination->is_inside ? "write in it" : "write beside it");
    replacement->staging_path = path_join(arena, destination->folder_path, staged->name);
    replacement->token = strrchr(staged->name, '-') + 1;
    return true;
}

static Wire__Staged *make_files(struct arena *arena, const struct staged *staged,
                                const Wire__Staging *request, const struct abort_signal *abort,
                                struct error *error)
{
    const struct destination *destination = &staged->destination;
    Wire__Staged *answer = WIRE_NEW(arena, wire__staged);
    answer->folder = arena_string(arena, staged->replacement.staging_path);
    for (size_t i = 0; i < request->n_files; i++) {
        const char *name = destination_file_name(destination, i);
        if (!abort_check(abort, error) || !make_file(staged, name, request->files[i], error))
            return NULL;
        *ARENA_APPEND(arena, answer->names, answer->n_names) = arena_string(arena, name);
    }
    return answer;
}

Wire__Staged *staging_stage(struct stagings *stagings, struct arena *arena,
                            const Wire__Staging *request, const struct abort_signal *abort,
                            struct error *error)
{
    struct staged *staged = claim(stagings, request->folder, abort, error);
    if (!staged)
        return NULL;
    bool ready =
        check_request(arena, request, error) &&
        (staged->replacement.staging >= 0 || make_folder(stagings, staged, request, error));
    Wire__Staged *answer = ready ? make_files(arena, staged, request, abort, error) : NULL;
    release(stagings, staged, !answer);
    return answer;
}

bool staging_probe(const struct stagings *stagings, const Wire__Staging *request,
                   const struct abort_signal *abort, struct error *error)
{
    if (!abort_check(abort, error))
        return false;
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

static bool sync_files(const struct staged *staged, const struct abort_signal *abort,
                       struct error *error)
{
    const struct destination *destination = &staged->destination;
    for (size_t i = 0; i < destination->file_count; i++) {
        if (!abort_check(abort, error))
            return false;
        int file = openat(staged->replacement.staging, destination_file_name(destination, i),
                          O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
        bool ok = (file >= 0 && fsync(file) == 0) ||
                  fail_on_path(error, destination->path, "sync its new files");
        close(file);
        if (!ok)
            return false;
    }
    return !destination->has_index ||
           replacement_write_index(&staged->replacement, destination, error);
}

/* The destination may have been made, or given other files, since the save began. */
static bool look_again(struct destination *destination, struct error *error)
{
    const char *first = destination_file_name(destination, 0);
    bool was_inside = destination->is_inside;
    close(destination->folder);
    return destination_open(destination, error) &&
           ((strcmp(first, destination_file_name(destination, 0)) == 0 &&
             (destination->is_inside || !was_inside)) ||
            fail(error, ERROR_INVALID, "%s: the folder was changed during the save; save again",
                 destination->path));
}

/* A file, or a folder that is new, takes its place in one rename. */
static bool move_whole(const struct stagings *stagings, struct staged *staged,
                       const struct abort_signal *abort, struct error *error)
{
    const struct destination *destination = &staged->destination;
    const char *name = path_name(&staged->arena, destination->path);
    int staging = staged->replacement.staging;
    struct stat status;
    /* Some file systems have no permissions to set, which is no reason to lose a checkpoint. */
    if (destination->one_file && fstatat(staged->parent, name, &status, AT_SYMLINK_NOFOLLOW) == 0)
        (void)!fchmodat(staging, name, status.st_mode & ALLPERMS, 0);
    if (!sync_if_possible(staging))
        return fail_on_path(error, destination->path, "sync its new files");
    if (!abort_check(abort, error))
        return false;
    if (destination->one_file) {
        if (!replacement_move_file(&staged->replacement, destination, abort, error))
            return false;
    } else {
        /* This cannot replace a folder that a later save has filled, so it needs no turn. */
        unlinkat(staging, stagings->mark.name, 0);
        if (renameat(staged->parent, staged->name, staged->parent, name) != 0)
            return fail_on_path(error, destination->path, "put the checkpoint there");
    }
    return sync_if_possible(staged->parent) || fail_on_path(error, destination->path, "sync it");
}

static bool publish(const struct stagings *stagings, struct staged *staged,
                    const Wire__Staging *request, const struct abort_signal *abort,
                    struct error *error)
{
    struct destination *destination = &staged->destination;
    if (staged->replacement.staging < 0)
        return fail(error, ERROR_LOST,
                    "%s: the new files were dropped when the agent lost contact; save again",
                    request->path);
    if (!sync_files(staged, abort, error) || !look_again(destination, error))
        return false;
    if (!destination->is_inside) {
        if (move_whole(stagings, staged, abort, error))
            return true;
        /* Another save may just have made the folder. */
        struct error ignored;
        if (error->code == ERROR_CANCELLED ||
            faccessat(staged->parent, staged->name, F_OK, 0) != 0 ||
            !look_again(destination, &ignored) || !destination->is_inside)
            return false;
    }
    return replacement_run(&staged->replacement, destination, abort, error);
}

bool staging_publish(struct stagings *stagings, const Wire__Staging *request,
                     const struct abort_signal *abort, struct error *error)
{
    struct staged *staged = claim(stagings, request->folder, abort, error);
    if (!staged)
        return false;
    bool ok = publish(stagings, staged, request, abort, error);
    release(stagings, staged, true);
    return ok;
}
