#include "agent/checkpoint/paths.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proto/process/output.h"

static const struct {
    int number;
    enum error_code code;
    const char *text;
} causes[] = {
    {ENOENT, ERROR_NOT_FOUND, "there is no such file or folder"},
    {ENOTDIR, ERROR_NOT_FOUND, "a part of the path is not a folder"},
    {EACCES, ERROR_DENIED, "permission is denied to the agent's user"},
    {EROFS, ERROR_DENIED, "the file system is read-only for the agent"},
    {ENOSPC, ERROR_SYSTEM, "the disk is full (no space left on the device)"},
    {EDQUOT, ERROR_SYSTEM, "the disk quota is used up"},
    {ENODATA, ERROR_INVALID, "the file became shorter while it was being read"},
    {EISDIR, ERROR_INVALID, "it is a folder"},
    {ELOOP, ERROR_INVALID, "its symbolic links form a loop"},
};

void path_error(struct error *error, const char *path, const char *action)
{
    enum error_code code = ERROR_SYSTEM;
    int number = errno;
    const char *text = strerror(number);
    for (size_t i = 0; i < COUNT_OF(causes); i++) {
        if (causes[i].number == number) {
            code = causes[i].code;
            text = causes[i].text;
        }
    }
    error_set(error, code, "%s: cannot %s: %s", path, action, text);
}

const char *path_parent(struct arena *arena, const char *path)
{
    return dirname(arena_string(arena, path));
}

const char *path_name(struct arena *arena, const char *path)
{
    return basename(arena_string(arena, path));
}

const char *path_join(struct arena *arena, const char *folder, const char *name)
{
    return arena_format(arena, "%s%s%s", folder, path_has_suffix(folder, "/") ? "" : "/", name);
}

bool path_has_suffix(const char *path, const char *suffix)
{
    size_t length = strlen(path), wanted = strlen(suffix);
    return length >= wanted && strcasecmp(path + length - wanted, suffix) == 0;
}

struct descriptor_link {
    char text[32];
};

static struct descriptor_link descriptor_link(int descriptor)
{
    struct descriptor_link link;
    snprintf(link.text, sizeof link.text, "/proc/self/fd/%d", descriptor);
    return link;
}

const char *path_of_descriptor(struct arena *arena, int descriptor)
{
    char real[PATH_MAX] = "";
    ssize_t length = readlink(descriptor_link(descriptor).text, real, sizeof real - 1);
    return length < 0 ? NULL : arena_string(arena, real);
}

/* Asks the kernel where the descriptor is, so a link that changes meanwhile cannot mislead. */
static bool check_inside(const struct data_dirs *dirs, int descriptor, const char *path,
                         struct error *error)
{
    char real[PATH_MAX] = "";
    if (readlink(descriptor_link(descriptor).text, real, sizeof real - 1) < 0)
        return fail(error, ERROR_SYSTEM, "%s: cannot resolve it through /proc: %s", path,
                    strerror(errno));
    for (size_t i = 0; i < dirs->count; i++) {
        size_t length = strlen(dirs->paths[i]);
        if (length == 1 ||
            (strncmp(real, dirs->paths[i], length) == 0 && (!real[length] || real[length] == '/')))
            return true;
    }
    return fail(error, ERROR_DENIED,
                "%s: with its links followed, it is outside every --data-dir of the agent (%s%s)",
                path, dirs->paths[0], dirs->count > 1 ? " and others" : "");
}

/* Whether something exists outside the data folders is not the client's to learn. */
static void explain_missing(const struct data_dirs *dirs, const char *path, struct error *error)
{
    struct stat status;
    path_error(error, path, "open it");
    char text[PATH_MAX];
    snprintf(text, sizeof text, "%s", path);
    int nearest = -1;
    for (char *ancestor = text; nearest < 0 && strcmp(ancestor, "/") != 0;) {
        ancestor = dirname(ancestor);
        nearest = open(ancestor, O_PATH | O_CLOEXEC);
    }
    if (nearest < 0)
        return;
    if (check_inside(dirs, nearest, path, error) && error->code == ERROR_NOT_FOUND &&
        lstat(path, &status) == 0)
        error_set(error, ERROR_NOT_FOUND, "%s: it is a symbolic link to nothing", path);
    close(nearest);
}

static bool check_path(const struct data_dirs *dirs, const char *path, struct error *error)
{
    if (dirs->count == 0)
        return fail(error, ERROR_DENIED,
                    "%s: the agent may not touch any file; start it with --data-dir DIR", path);
    if (strlen(path) >= PATH_MAX)
        return fail(error, ERROR_INVALID, "a path has %zu bytes; the limit is %d", strlen(path),
                    PATH_MAX - 1);
    return path[0] == '/' || fail(error, ERROR_INVALID, "%s: the path is not absolute", path);
}

static bool check_kind(int descriptor, const char *path, struct stat *status, struct error *error)
{
    if (fstat(descriptor, status) != 0)
        return fail_on_path(error, path, "open it");
    return S_ISREG(status->st_mode) || S_ISDIR(status->st_mode) ||
           fail(error, ERROR_INVALID, "%s: it is a pipe, socket or device, not a regular file",
                path);
}

int path_open(const struct data_dirs *dirs, const char *path, int flags, struct stat *status,
              struct error *error)
{
    if (!check_path(dirs, path, error))
        return -1;
    /* O_PATH only finds the file. It is opened for real once it has passed. */
    int found = open(path, O_PATH | O_CLOEXEC), descriptor = -1;
    if (found < 0) {
        explain_missing(dirs, path, error);
        return -1;
    }
    if (check_inside(dirs, found, path, error) && check_kind(found, path, status, error)) {
        descriptor = open(descriptor_link(found).text, flags | O_CLOEXEC);
        if (descriptor < 0)
            path_error(error, path, "open it");
    }
    close(found);
    return descriptor;
}

int path_make_folder(const struct data_dirs *dirs, const char *path, struct error *error)
{
    struct arena arena = {0};
    struct stat status;
    const char **missing = NULL;
    size_t count = 0;
    int folder;
    while ((folder = path_open(dirs, path, O_DIRECTORY, &status, error)) < 0 &&
           error->code == ERROR_NOT_FOUND && stat(path, &status) != 0) {
        *ARENA_APPEND(&arena, missing, count) = path;
        path = path_parent(&arena, path);
    }
    while (folder >= 0 && count > 0) {
        int parent = folder;
        path = missing[--count];
        bool made = ((mkdirat(parent, path_name(&arena, path), 0777) == 0 || errno == EEXIST) &&
                     sync_if_possible(parent)) ||
                    fail_on_path(error, path, "make the folder");
        folder = made ? path_open(dirs, path, O_DIRECTORY, &status, error) : -1;
        close(parent);
    }
    arena_free(&arena);
    return folder;
}

static int is_not_dots(const struct dirent *entry)
{
    return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

bool folder_list(struct arena *arena, int folder, const char ***names, size_t *count)
{
    struct dirent **entries;
    int found = scandirat(folder, ".", &entries, is_not_dots, alphasort);
    *count = found < 0 ? 0 : found;
    if (found < 0)
        return false;
    *names = ARENA_ARRAY(arena, const char *, found);
    for (int i = 0; i < found; i++) {
        (*names)[i] = arena_string(arena, entries[i]->d_name);
        free(entries[i]);
    }
    free(entries);
    return true;
}
