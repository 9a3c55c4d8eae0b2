#include "agent/checkpoint/destination.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

const char *destination_file_name(const struct destination *destination, size_t file)
{
    return destination->has_index
               ? arena_format(destination->arena, "%s-%05zu-of-%05zu.safetensors",
                              destination->names.stem, file + 1, destination->file_count)
               : destination->names.file;
}

static bool is_whole_index(const struct destination *destination, const char *name,
                           struct index *index)
{
    *index = index_peek(destination->arena, destination->dirs,
                        path_join(destination->arena, destination->folder_path, name));
    bool whole = index->file_count > 0;
    for (size_t i = 0; whole && i < index->file_count; i++)
        whole = faccessat(destination->folder, index->files[i], F_OK, 0) == 0;
    return whole;
}

bool destination_has_whole_index(const struct destination *destination, struct index *index)
{
    return is_whole_index(destination, destination->names.index, index);
}

static bool refuse_link(const char *path, struct error *error)
{
    return fail(error, ERROR_INVALID,
                "%s: it is a symbolic link; save to the path that it leads to, or remove it", path);
}

/* Replacing one shard of a whole checkpoint would spoil that checkpoint. */
static bool check_not_a_shard(const struct destination *destination, struct error *error)
{
    const char **names;
    size_t count;
    struct index index;
    if (!folder_list(destination->arena, destination->folder, &names, &count))
        return fail_on_path(error, destination->folder_path, "list it");
    for (size_t i = 0; i < count; i++)
        if (is_index_name(names[i]) && is_whole_index(destination, names[i], &index) &&
            index_lists(&index, destination->names.file))
            return fail(error, ERROR_INVALID,
                        "%s: it is a shard of the checkpoint that %s lists; save to the folder to "
                        "replace that checkpoint, or to another file",
                        destination->path, names[i]);
    return true;
}

static bool check_file(struct destination *destination, struct error *error)
{
    const char *path = destination->path, *name = path_name(destination->arena, path);
    destination->names = (struct weight_names){
        .file = name, .index = arena_format(destination->arena, "%s.index.json", name)};
    struct index index;
    if (destination_has_whole_index(destination, &index))
        return fail(error, ERROR_INVALID,
                    "%s: beside it, %s lists another checkpoint of that name; save to the folder "
                    "to replace that one, or to another file",
                    path, destination->names.index);
    struct stat status;
    if (fstatat(destination->folder, name, &status, AT_SYMLINK_NOFOLLOW) != 0)
        return errno == ENOENT || fail_on_path(error, path, "look at it");
    if (S_ISLNK(status.st_mode))
        return refuse_link(path, error);
    if (S_ISREG(status.st_mode))
        return check_not_a_shard(destination, error);
    return fail(error, ERROR_INVALID, "%s: it is %s, so a file cannot take its place", path,
                S_ISDIR(status.st_mode) ? "a folder" : "not a regular file");
}

static bool check_folder(struct destination *destination, struct error *error)
{
    struct weight_names *names = &destination->names;
    *names = weight_names_of(destination->arena, "model");
    if (destination->is_inside &&
        !weight_names_for_save(destination->arena, destination->dirs, destination->folder,
                               destination->path, names, error))
        return false;
    destination->has_index = destination->file_count > 1 || names->form == FORM_INDEX;
    if (destination->has_index && names->form == FORM_FILE)
        return fail(error, ERROR_INVALID,
                    "%s: by its config.json the model is read from the one file %s, but the "
                    "tensors need %zu files; raise --max-file-size",
                    destination->path, names->file, destination->file_count);
    for (size_t i = 0; destination->is_inside && i < destination->file_count; i++) {
        struct stat status;
        const char *name = destination_file_name(destination, i);
        if (fstatat(destination->folder, name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
            S_ISDIR(status.st_mode))
            return fail(error, ERROR_INVALID,
                        "%s: %s in it is a folder, so a file cannot take its place",
                        destination->path, name);
    }
    return true;
}

/* Leaves `is_inside` false if nothing is at the path. */
static bool enter_folder(struct destination *destination, struct error *error)
{
    const char *path = destination->path;
    struct stat status, link;
    destination->folder = path_open(destination->dirs, path, O_RDONLY, &status, error);
    if (destination->folder < 0 && error->code != ERROR_NOT_FOUND)
        return false;
    if (lstat(path, &link) == 0 && S_ISLNK(link.st_mode))
        return refuse_link(path, error);
    destination->is_inside = destination->folder >= 0;
    destination->folder_path = path;
    return !destination->is_inside || S_ISDIR(status.st_mode) ||
           fail(error, ERROR_INVALID,
                "%s: it is a file, but a path that does not end in .safetensors is saved as a "
                "folder",
                path);
}

static bool enter_parent(struct destination *destination, struct error *error)
{
    const char *path = destination->path, *name = path_name(destination->arena, path);
    if (strcmp(name, ".") == 0 || strcmp(name, "..") == 0 || strcmp(name, "/") == 0)
        return fail(error, ERROR_INVALID, "%s: a new path must end in a name", path);
    destination->folder_path = path_parent(destination->arena, path);
    destination->folder = path_make_folder(destination->dirs, destination->folder_path, error);
    return destination->folder >= 0 || fail_within(error, "the folder around %s", path);
}

bool destination_open(struct destination *destination, struct error *error)
{
    destination->folder = -1;
    destination->is_inside = destination->has_index = false;
    return (destination->one_file || enter_folder(destination, error)) &&
           (destination->is_inside || enter_parent(destination, error)) &&
           (destination->one_file ? check_file : check_folder)(destination, error);
}
