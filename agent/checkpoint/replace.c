#include "agent/checkpoint/replace.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include "agent/base/errands.h"
#include "proto/base/log.h"
#include "proto/process/output.h"

enum {
    COPY_BYTES = 4 << 20,
    TURN_MICROSECONDS = 10000,
};

static const char lock_name[] = ".tshard-lock";

/* One change to the file `name` in the model's folder. */
struct change {
    enum change_kind {
        CHANGE_LINK,   /* the file at the path `source` gets it as a second name */
        CHANGE_MOVE,   /* the staged file named `source` takes it */
        CHANGE_REMOVE, /* it is removed */
        CHANGE_TIDY,   /* the same, but no reader uses it, so a failure does no harm */
        CHANGE_SYNC,   /* earlier changes reach the disk before later ones */
    } kind;
    const char *name, *source;
};

struct agenda {
    struct replacement *replacement;
    const struct destination *destination;
    struct index old_index;
    bool has_index; /* the folder has one after the changes so far */
};

static void add(struct agenda *agenda, enum change_kind kind, const char *name, const char *source)
{
    struct replacement *replacement = agenda->replacement;
    *ARENA_APPEND(agenda->destination->arena, replacement->changes, replacement->count) =
        (struct change){kind, name, source};
}

/* Adds a change that alters which files the readers take. */
static void add_switch(struct agenda *agenda, enum change_kind kind, const char *name,
                       const char *source)
{
    add(agenda, CHANGE_SYNC, NULL, NULL);
    add(agenda, kind, name, source);
    add(agenda, CHANGE_SYNC, NULL, NULL);
}

/* File 0 is the old single file, and the new ones count from 1. */
static const char *interim_name(const struct replacement *replacement,
                                const struct destination *destination, size_t number)
{
    return arena_format(destination->arena, "%s" INTERIM_MARK "%s-%05zu-of-%05zu.safetensors",
                        destination->names.stem, replacement->token, number,
                        destination->file_count);
}

static bool is_interim(const struct destination *destination, const char *name)
{
    size_t length = strlen(destination->names.stem);
    return strncmp(name, destination->names.stem, length) == 0 &&
           strncmp(name + length, INTERIM_MARK, strlen(INTERIM_MARK)) == 0 &&
           is_shard_name("", name + length + strlen(INTERIM_MARK) +
                                 strcspn(name + length + strlen(INTERIM_MARK), "-"));
}

static bool exists(int folder, const char *name)
{
    return faccessat(folder, name, F_OK, AT_SYMLINK_NOFOLLOW) == 0;
}

static bool write_new_index(const struct replacement *replacement,
                            const struct destination *destination, const char *name,
                            bool is_interim, struct error *error)
{
    struct arena *arena = destination->arena;
    struct indexed_file *files = ARENA_ARRAY(arena, struct indexed_file, destination->file_count);
    for (size_t i = 0; i < destination->file_count; i++) {
        const char *final = destination_file_name(destination, i);
        files[i].path = path_join(arena, replacement->staging_path, final);
        files[i].name = is_interim ? interim_name(replacement, destination, i + 1) : final;
    }
    return index_write(destination->dirs, replacement->staging, name, files,
                       destination->file_count, error) ||
           fail_within(error, "%s", destination->path);
}

bool replacement_write_index(const struct replacement *replacement,
                             const struct destination *destination, struct error *error)
{
    return write_new_index(replacement, destination, destination->names.index, false, error);
}

/* Afterwards the folder has an old single file only if a new one replaces it, and then no index. */
static bool plan_old_file(struct agenda *agenda, bool index_is_whole, struct error *error)
{
    const struct destination *destination = agenda->destination;
    const struct weight_names *names = &destination->names;
    if (!exists(destination->folder, names->file))
        return true;
    bool is_unused =
        faccessat(destination->folder, names->file, F_OK, 0) != 0 ||
        (names->index_is_first && index_is_whole && !index_lists(&agenda->old_index, names->file));
    if (!is_unused && !destination->has_index) {
        if (agenda->has_index)
            add_switch(agenda, CHANGE_REMOVE, names->index, NULL);
        agenda->has_index = false;
        return true;
    }
    const struct indexed_file old = {path_join(destination->arena, destination->path, names->file),
                                     interim_name(agenda->replacement, destination, 0)};
    if (!is_unused &&
        index_write(destination->dirs, agenda->replacement->staging, "old", &old, 1, error)) {
        add(agenda, CHANGE_LINK, old.name, old.path);
        add_switch(agenda, CHANGE_MOVE, names->index, "old");
    } else if (!is_unused && error->code != ERROR_INVALID) {
        /* A file that is not safetensors, such as a Git LFS pointer, need not be kept readable. */
        return false;
    }
    add_switch(agenda, CHANGE_REMOVE, names->file, NULL);
    return true;
}

static bool plan_new_files(struct agenda *agenda, struct error *error)
{
    const struct destination *destination = agenda->destination;
    const struct replacement *replacement = agenda->replacement;
    const char *index = destination->names.index;
    if (!agenda->has_index && !destination->has_index) {
        add(agenda, CHANGE_MOVE, destination->names.file, destination->names.file);
        add(agenda, CHANGE_SYNC, NULL, NULL);
        return true;
    }
    for (size_t i = 0; i < destination->file_count; i++)
        add(agenda, CHANGE_LINK, interim_name(replacement, destination, i + 1),
            path_join(destination->arena, replacement->staging_path,
                      destination_file_name(destination, i)));
    add_switch(agenda, CHANGE_MOVE, index, "interim");
    for (size_t i = 0; i < destination->file_count; i++)
        add(agenda, CHANGE_MOVE, destination_file_name(destination, i),
            destination_file_name(destination, i));
    add_switch(agenda, destination->has_index ? CHANGE_MOVE : CHANGE_REMOVE, index, index);
    for (size_t number = 0; number <= destination->file_count; number++)
        add(agenda, CHANGE_TIDY, interim_name(replacement, destination, number), NULL);
    return write_new_index(replacement, destination, "interim", true, error);
}

/* The old checkpoint's shards go, and so do those that earlier saves left behind. */
static bool plan_tidying(struct agenda *agenda, struct error *error)
{
    const struct destination *destination = agenda->destination;
    const char **names;
    size_t count;
    if (!folder_list(destination->arena, destination->folder, &names, &count))
        return fail_on_path(error, destination->path, "list it");
    for (size_t i = 0; i < count; i++) {
        bool is_old = is_interim(destination, names[i]) ||
                      is_shard_name(destination->names.stem, names[i]) ||
                      (index_lists(&agenda->old_index, names[i]) &&
                       path_has_suffix(names[i], ".safetensors"));
        if (is_old && !exists(agenda->replacement->staging, names[i]))
            add(agenda, CHANGE_TIDY, names[i], NULL);
    }
    return true;
}

/* Some file systems have no permissions to set, which is no reason to lose a checkpoint. */
static void inherit_permissions(const struct agenda *agenda)
{
    const struct destination *destination = agenda->destination;
    struct stat status;
    if (fstatat(destination->folder, destination->names.file, &status, 0) != 0 &&
        (agenda->old_index.file_count == 0 ||
         fstatat(destination->folder, agenda->old_index.files[0], &status, 0) != 0))
        return;
    for (size_t i = 0; S_ISREG(status.st_mode) && i < destination->file_count; i++)
        (void)!fchmodat(agenda->replacement->staging, destination_file_name(destination, i),
                        (status.st_mode & ACCESSPERMS) | S_IRUSR, 0);
}

static bool plan(struct replacement *replacement, const struct destination *destination,
                 struct error *error)
{
    struct agenda agenda = {replacement, destination,
                            .has_index = exists(destination->folder, destination->names.index)};
    replacement->changes = NULL;
    replacement->count = 0;
    bool index_is_whole = destination_has_whole_index(destination, &agenda.old_index);
    inherit_permissions(&agenda);
    return plan_old_file(&agenda, index_is_whole, error) && plan_new_files(&agenda, error) &&
           plan_tidying(&agenda, error);
}

/* Gives the second name to a copy, where the file system or the file's owner allows no link. */
static bool copy_file(const struct destination *destination, const struct change *change,
                      const struct abort_signal *abort, struct error *error)
{
    struct open_file source;
    struct stat status;
    if (!file_open(destination->dirs, change->source, &source, error))
        return false;
    unlinkat(destination->folder, change->name, 0);
    int copy = fstat(source.descriptor, &status) != 0
                   ? -1
                   : openat(destination->folder, change->name,
                            O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, status.st_mode & ACCESSPERMS);
    ssize_t copied = copy < 0 ? -1 : 1;
    while (copied > 0 && abort_check(abort, error)) {
        copied = sendfile(copy, source.descriptor, NULL, COPY_BYTES);
        errand_note_progress();
    }
    bool ok = copied <= 0 &&
              ((copied == 0 && fsync(copy) == 0) || fail_on_path(error, change->source, "copy it"));
    close(copy);
    close(source.descriptor);
    return ok;
}

static bool apply(const struct replacement *replacement, const struct destination *destination,
                  const struct change *change, const struct abort_signal *abort,
                  struct error *error)
{
    int folder = destination->folder;
    switch (change->kind) {
    case CHANGE_LINK:
        return linkat(AT_FDCWD, change->source, folder, change->name, 0) == 0 ||
               copy_file(destination, change, abort, error);
    case CHANGE_MOVE:
        return renameat(replacement->staging, change->source, folder, change->name) == 0 ||
               fail_on_path(error, path_join(destination->arena, destination->path, change->name),
                            "replace it");
    case CHANGE_REMOVE:
        return unlinkat(folder, change->name, 0) == 0 ||
               fail_on_path(error, path_join(destination->arena, destination->path, change->name),
                            "remove it");
    case CHANGE_TIDY:
        if (unlinkat(folder, change->name, 0) != 0 && errno != ENOENT)
            log_event(LOG_WARNING, "%s: cannot remove the old file %s: %s", destination->path,
                      change->name, strerror(errno));
        return true;
    default:
        return sync_if_possible(folder) || fail_on_path(error, destination->path, "sync it");
    }
}

/* Gives the lock's descriptor, or -1 with errno set, to EWOULDBLOCK if another save has it. It is
 * a file because NFS shows the lock on a folder to no other host. */
static int try_lock(int folder)
{
    int lock = openat(folder, lock_name, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666);
    if (lock < 0)
        return -1;
    struct stat held, named;
    /* A file system that has no locks can still be saved to. */
    if ((flock(lock, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) && fstat(lock, &held) == 0 &&
        fstatat(folder, lock_name, &named, 0) == 0 && held.st_ino == named.st_ino)
        return lock;
    close(lock);
    errno = EWOULDBLOCK;
    return -1;
}

static void unlock(int folder, int lock)
{
    unlinkat(folder, lock_name, 0);
    close(lock);
}

static bool proceed(struct replacement *replacement, const struct destination *destination,
                    const struct abort_signal *abort, struct error *error)
{
    if (!plan(replacement, destination, error))
        return false;
    for (; replacement->done < replacement->count; replacement->done++)
        if (!abort_check(abort, error) ||
            !apply(replacement, destination, &replacement->changes[replacement->done], abort,
                   error))
            return false;
    return true;
}

/* A save that was abandoned in a rename keeps the lock, so that it cannot land on a later one. */
static bool take_turn(const struct destination *destination, const struct abort_signal *abort,
                      int *lock, struct error *error)
{
    while ((*lock = try_lock(destination->folder)) < 0) {
        if (errno != EWOULDBLOCK)
            return fail_on_path(error,
                                path_join(destination->arena, destination->folder_path, lock_name),
                                "open it");
        if (!abort_check(abort, error))
            return false;
        usleep(TURN_MICROSECONDS);
    }
    return true;
}

bool replacement_move_file(const struct replacement *replacement,
                           const struct destination *destination, const struct abort_signal *abort,
                           struct error *error)
{
    int lock;
    if (!take_turn(destination, abort, &lock, error))
        return false;
    const char *name = destination->names.file;
    bool ok = abort_check(abort, error) &&
              (renameat(replacement->staging, name, destination->folder, name) == 0 ||
               fail_on_path(error, destination->path, "put the checkpoint there"));
    unlock(destination->folder, lock);
    return ok;
}

bool replacement_run(struct replacement *replacement, const struct destination *destination,
                     const struct abort_signal *abort, struct error *error)
{
    int lock;
    if (!take_turn(destination, abort, &lock, error))
        return false;
    bool ok = proceed(replacement, destination, abort, error);
    unlock(destination->folder, lock);
    return ok;
}

void replacement_abandon(const struct replacement *replacement,
                         const struct destination *destination)
{
    int lock = replacement->done < replacement->count ? try_lock(destination->folder) : -1;
    if (lock < 0)
        return;
    struct index index;
    destination_has_whole_index(destination, &index);
    bool is_known = index.file_count > 0 || !exists(destination->folder, destination->names.index);
    /* The index that was read must outlast a power cut, or an earlier one could return. */
    is_known = is_known && sync_if_possible(destination->folder);
    for (size_t number = 0; is_known && number <= destination->file_count; number++)
        if (!index_lists(&index, interim_name(replacement, destination, number)))
            unlinkat(destination->folder, interim_name(replacement, destination, number), 0);
    unlock(destination->folder, lock);
}
