#include "agent/checkpoint/inspect.h"

#include <fcntl.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "agent/checkpoint/io.h"
#include "agent/checkpoint/layout.h"
#include "proto/safetensors.h"
#include "proto/units.h"
#include "proto/utf8.h"

enum {
    MAX_INDEX_BYTES = 64 << 20,
    MAX_MANIFEST_BYTES = MAX_MESSAGE_BYTES - 1024,
};

struct inspection {
    struct arena *arena;
    const struct data_dirs *dirs;
    const struct abort_signal *abort;
    bool entries;
    Wire__Manifest *manifest;
    json_t *homes; /* from each tensor's name to the number of its file */
    json_t *ties;  /* from a tensor's name to a list of the other names that the index gives it */
};

static bool add_entry(struct inspection *inspection, const char *name,
                      const struct safetensors_entry *entry, struct error *error)
{
    Wire__Manifest *manifest = inspection->manifest;
    uint32_t file = manifest->n_files - 1;
    const json_t *home = json_object_get(inspection->homes, name);
    /* A header has no name twice, so this is a tie that the index gave too. */
    if (home && json_integer_value(home) == file)
        return true;
    if (home)
        return fail(error, ERROR_INVALID, "tensor \"%s\" is in both %s and %s", name,
                    manifest->files[json_integer_value(home)]->path, manifest->files[file]->path);
    json_object_set_new(inspection->homes, name, json_integer(file));
    Wire__Entry *added = WIRE_NEW(inspection->arena, wire__entry);
    added->name = arena_string(inspection->arena, name);
    added->type = wire_type(inspection->arena, entry->dtype, &entry->shape);
    added->file = file;
    added->offset = entry->offset;
    *ARENA_APPEND(inspection->arena, manifest->entries, manifest->n_entries) = added;
    return true;
}

static bool add_entries(struct inspection *inspection, const struct safetensors_header *header,
                        struct error *error)
{
    for (size_t i = 0; i < header->count; i++) {
        const struct safetensors_entry *entry = &header->entries[i];
        if (!add_entry(inspection, entry->name, entry, error))
            return false;
        const json_t *ties = json_object_get(inspection->ties, entry->name);
        for (size_t t = 0; t < json_array_size(ties); t++)
            if (!add_entry(inspection, json_string_value(json_array_get(ties, t)), entry, error))
                return false;
    }
    return true;
}

static bool add_file(struct inspection *inspection, const struct open_file *file,
                     struct error *error)
{
    struct arena scratch = {0};
    struct file_head head;
    struct safetensors_header header = {0};
    bool ok = file_read_head(&scratch, file, &head, error);
    if (ok && inspection->entries)
        ok = safetensors_parse(&scratch, head.data, head.size, file->bytes, &header, error) ||
             fail_within(error, "%s", file->path);
    if (ok) {
        Wire__Manifest *manifest = inspection->manifest;
        Wire__File *added = WIRE_NEW(inspection->arena, wire__file);
        added->path = arena_string(inspection->arena, file->path);
        added->bytes = file->bytes;
        added->fingerprint = head.fingerprint;
        *ARENA_APPEND(inspection->arena, manifest->files, manifest->n_files) = added;
        ok = add_entries(inspection, &header, error);
    }
    arena_free(&scratch);
    return ok;
}

static bool open_path(const struct inspection *inspection, const char *path, struct open_file *file,
                      bool *is_folder, struct error *error)
{
    struct stat status = {0};
    int descriptor = path_open(inspection->dirs, path, O_RDONLY, &status, error);
    *file = (struct open_file){path, descriptor, status.st_size};
    *is_folder = S_ISDIR(status.st_mode);
    return descriptor >= 0;
}

static const char *join(struct arena *arena, const char *folder, const char *name)
{
    return arena_format(arena, "%s%s%s", folder, layout_has_suffix(folder, "/") ? "" : "/", name);
}

static bool stays_inside(const char *name)
{
    return *name && *name != '/' && strcmp(name, "..") != 0 && strncmp(name, "../", 3) != 0 &&
           !strstr(name, "/../") && !layout_has_suffix(name, "/..");
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static bool add_listed_file(struct inspection *inspection, const char *path, struct error *error)
{
    struct open_file file;
    bool is_folder;
    if (!abort_check(inspection->abort, error))
        return false;
    if (!open_path(inspection, path, &file, &is_folder, error))
        return error->code == ERROR_NOT_FOUND ? fail(error, ERROR_INVALID,
                                                     "%s; the index lists it, so the checkpoint is "
                                                     "incomplete",
                                                     error->message)
                                              : false;
    bool ok = add_file(inspection, &file, error);
    close(file.descriptor);
    return ok;
}

static bool add_listed_files(struct inspection *inspection, const char *index, json_t *weight_map,
                             struct error *error)
{
    const char **names = ARENA_ARRAY(inspection->arena, const char *, json_object_size(weight_map));
    const char *tensor, *folder = path_parent(inspection->arena, index);
    size_t count = 0;
    json_t *value;
    json_object_foreach (weight_map, tensor, value) {
        const char *name = json_string_value(value);
        if (!name || !stays_inside(name))
            return fail(error, ERROR_INVALID,
                        "%s: the file of tensor \"%s\" is not a name within the index's folder",
                        index, tensor);
        names[count++] = name;
    }
    qsort(names, count, sizeof *names, compare_names);
    for (size_t i = 0; i < count; i++)
        if ((i == 0 || strcmp(names[i], names[i - 1]) != 0) &&
            !add_listed_file(inspection, join(inspection->arena, folder, names[i]), error))
            return false;
    return true;
}

static bool check_promises(struct inspection *inspection, const char *index, json_t *weight_map,
                           struct error *error)
{
    const char *tensor;
    size_t folder_length =
        strlen(join(inspection->arena, path_parent(inspection->arena, index), ""));
    json_t *value;
    json_object_foreach (weight_map, tensor, value) {
        const json_t *home = json_object_get(inspection->homes, tensor);
        if (!home ||
            strcmp(inspection->manifest->files[json_integer_value(home)]->path + folder_length,
                   json_string_value(value)) != 0)
            return fail(error, ERROR_INVALID, "%s: tensor \"%s\" is missing from its file, %s",
                        index, tensor, json_string_value(value));
    }
    return true;
}

/* When a model is split, the metadata that names its tied weights goes into the index. */
static void note_ties(struct inspection *inspection, json_t *metadata, const json_t *weight_map)
{
    const char *name;
    json_t *value;
    json_object_foreach (metadata, name, value) {
        const char *owner = json_string_value(value);
        if (!owner || !json_object_get(weight_map, owner) || json_object_get(weight_map, name) ||
            strcmp(name, "format") == 0 || strlen(name) > MAX_NAME_BYTES)
            continue;
        if (!json_object_get(inspection->ties, owner))
            json_object_set_new(inspection->ties, owner, json_array());
        json_array_append_new(json_object_get(inspection->ties, owner), json_string(name));
    }
}

static json_t *read_index(const struct open_file *file, struct error *error)
{
    if (file->bytes > MAX_INDEX_BYTES) {
        error_set(error, ERROR_INVALID, "%s: the index is over the limit of %s", file->path,
                  size_text(MAX_INDEX_BYTES).text);
        return NULL;
    }
    char *text = heap_allocate(1, file->bytes + 1);
    json_t *index = NULL;
    if (file_read(file, 0, text, file->bytes, error)) {
        size_t mark = utf8_mark_length(text, file->bytes);
        json_error_t problem;
        index = json_loadb(text + mark, file->bytes - mark, JSON_REJECT_DUPLICATES, &problem);
        if (!index)
            error_set(error, ERROR_INVALID, "%s: the index is not valid JSON, at line %d: %s",
                      file->path, problem.line, problem.text);
    }
    free(text);
    return index;
}

static bool add_index(struct inspection *inspection, const struct open_file *file,
                      struct error *error)
{
    json_t *index = read_index(file, error);
    if (!index)
        return false;
    json_t *weight_map = json_object_get(index, "weight_map");
    note_ties(inspection, json_object_get(index, "metadata"), weight_map);
    bool ok = json_object_size(weight_map) > 0 ||
              fail(error, ERROR_INVALID, "%s: it is not an index: no \"weight_map\" lists tensors",
                   file->path);
    ok = ok && add_listed_files(inspection, file->path, weight_map, error) &&
         (!inspection->entries || check_promises(inspection, file->path, weight_map, error));
    json_decref(index);
    return ok;
}

/* Anything else is taken for safetensors, whose reader can name what it is instead. */
static bool is_index(const struct open_file *file)
{
    char start[64] = "";
    ssize_t size = pread(file->descriptor, start, sizeof start - 1, 0);
    /* The length at the start of a safetensors file has zero bytes. */
    return layout_has_suffix(file->path, ".json") && size == (ssize_t)strlen(start) &&
           start[strspn(start, "\xef\xbb\xbf \t\r\n")] == '{';
}

static bool add_checkpoint(struct inspection *inspection, const char *path, struct error *error)
{
    struct open_file file;
    bool is_folder;
    if (!open_path(inspection, path, &file, &is_folder, error))
        return false;
    if (is_folder) {
        const char *name = layout_choose(inspection->arena, file.descriptor, path, error);
        close(file.descriptor);
        if (!name ||
            !open_path(inspection, join(inspection->arena, path, name), &file, &is_folder, error))
            return false;
    }
    bool ok = (is_index(&file) ? add_index : add_file)(inspection, &file, error);
    close(file.descriptor);
    return ok;
}

Wire__Manifest *inspect_checkpoint(struct arena *arena, const struct data_dirs *dirs,
                                   const struct abort_signal *abort, const Wire__Inspect *request,
                                   struct error *error)
{
    struct inspection inspection = {
        arena,         dirs,         abort, request->entries, WIRE_NEW(arena, wire__manifest),
        json_object(), json_object()};
    bool ok = add_checkpoint(&inspection, request->path, error);
    json_decref(inspection.homes);
    json_decref(inspection.ties);
    if (ok && wire__manifest__get_packed_size(inspection.manifest) > MAX_MANIFEST_BYTES)
        ok = fail(error, ERROR_INVALID,
                  "%s: the list of its %zu tensors is over the limit of %s; load a file at a time",
                  request->path, inspection.manifest->n_entries, size_text(MAX_MESSAGE_BYTES).text);
    return ok ? inspection.manifest : NULL;
}
