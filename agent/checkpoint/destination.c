#include "agent/checkpoint/destination.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "agent/checkpoint/layout.h"
#include "agent/checkpoint/paths.h"

static bool check_contents(struct arena *arena, const struct destination *destination,
                           bool *occupied, struct error *error)
{
    const char **names = NULL;
    size_t count = 0;
    int folder =
        openat(destination->parent, destination->name, O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    bool ok = (folder >= 0 && folder_list(arena, folder, &names, &count)) ||
              fail_on_path(error, destination->path, "list it");
    for (size_t i = 0; i < count && ok; i++) {
        struct stat status;
        if (!layout_is_weights(names[i]) ||
            (fstatat(folder, names[i], &status, AT_SYMLINK_NOFOLLOW) == 0 &&
             S_ISDIR(status.st_mode)))
            ok = fail(error, ERROR_INVALID,
                      "%s: the folder holds \"%s\", which is no part of a checkpoint, and saving "
                      "replaces the whole folder; save to a new one, or to a .safetensors file",
                      destination->path, names[i]);
    }
    close(folder);
    *occupied = count > 0;
    return ok;
}

bool destination_check(struct arena *arena, const struct destination *destination, bool *occupied,
                       struct error *error)
{
    const char *path = destination->path, *name = destination->name;
    struct stat status;
    *occupied = false;
    if (strcmp(name, ".") == 0 || strcmp(name, "..") == 0 || strcmp(name, "/") == 0)
        return fail(error, ERROR_INVALID, "%s: the path must end in a name", path);
    if (fstatat(destination->parent, name, &status, AT_SYMLINK_NOFOLLOW) != 0)
        return errno == ENOENT || fail_on_path(error, path, "look at it");
    if (S_ISLNK(status.st_mode))
        return fail(error, ERROR_INVALID,
                    "%s: it is a symbolic link; save to the path that it leads to, or remove it",
                    path);
    if (destination->one_file)
        return S_ISREG(status.st_mode) ||
               fail(error, ERROR_INVALID, "%s: it is %s, so a file cannot take its place", path,
                    S_ISDIR(status.st_mode) ? "a folder" : "not a regular file");
    if (!S_ISDIR(status.st_mode))
        return fail(error, ERROR_INVALID,
                    "%s: it is a file, but a path that does not end in .safetensors is saved as a "
                    "folder",
                    path);
    return check_contents(arena, destination, occupied, error);
}

bool destination_check_swap(const struct destination *destination, int scratch, struct error *error)
{
    bool ok = (mkdirat(scratch, "a", 0700) == 0 && mkdirat(scratch, "b", 0700) == 0) ||
              fail_on_path(error, destination->path, "prepare to replace it");
    if (ok && renameat2(scratch, "a", scratch, "b", RENAME_EXCHANGE) != 0)
        ok = fail(error, ERROR_INVALID,
                  "%s: its file system cannot replace a folder atomically (%s); save to a new "
                  "folder, or to a .safetensors file",
                  destination->path, strerror(errno));
    unlinkat(scratch, "a", AT_REMOVEDIR);
    unlinkat(scratch, "b", AT_REMOVEDIR);
    return ok;
}

bool destination_replace(struct arena *arena, const struct destination *destination, int folder,
                         const char *name, struct error *error)
{
    bool occupied;
    struct stat status;
    if (!destination_check(arena, destination, &occupied, error))
        return false;
    /* Some file systems have no permissions to set, which is no reason to lose a checkpoint. */
    if (fstatat(destination->parent, destination->name, &status, AT_SYMLINK_NOFOLLOW) == 0)
        fchmodat(folder, name, status.st_mode & ALLPERMS, 0);
    return renameat2(folder, name, destination->parent, destination->name,
                     occupied ? RENAME_EXCHANGE : 0) == 0 ||
           fail_on_path(error, destination->path, "put the checkpoint there");
}
