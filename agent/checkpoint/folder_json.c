#include "agent/checkpoint/folder_json.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proto/base/units.h"
#include "proto/base/utf8.h"
#include "proto/format/safetensors.h"

enum {
    MAX_JSON_BYTES = 64 << 20
};

/* Python writes Infinity and NaN, which JSON lacks. No setting that is read here is a number. */
static void zero_non_finite(char *text)
{
    for (bool quoted = false; *text; text++) {
        size_t length = strncmp(text, "Infinity", 8) == 0 ? 8
                        : strncmp(text, "NaN", 3) == 0    ? 3
                                                          : 0;
        if (quoted && text[0] == '\\' && text[1]) {
            text++;
        } else if (*text == '"') {
            quoted = !quoted;
        } else if (!quoted && length > 0) {
            memset(text, ' ', length);
            *text = '0';
        }
    }
}

/* Gives the text for free(), as strict JSON and without a byte order mark. */
static char *read_text(const struct open_file *file, struct error *error)
{
    if (file->bytes > MAX_JSON_BYTES) {
        error_set(error, ERROR_INVALID, "%s: the file is over the limit of %s", file->path,
                  size_text(MAX_JSON_BYTES).text);
        return NULL;
    }
    char *text = heap_allocate(1, file->bytes + 1);
    if (!file_read(file, 0, text, file->bytes, error)) {
        free(text);
        return NULL;
    }
    memset(text, ' ', utf8_mark_length(text, file->bytes));
    zero_non_finite(text);
    return text;
}

bool name_stays_inside(const char *name)
{
    return *name && *name != '/' && strcmp(name, "..") != 0 && strncmp(name, "../", 3) != 0 &&
           !strstr(name, "/../") && !path_has_suffix(name, "/..");
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static bool list_files(struct arena *arena, const char *path, struct index *index,
                       struct error *error)
{
    if (json_object_size(index->weight_map) == 0)
        return fail(error, ERROR_INVALID, "%s: it is not an index: no \"weight_map\" lists tensors",
                    path);
    const char **names = ARENA_ARRAY(arena, const char *, json_object_size(index->weight_map));
    const char *tensor;
    size_t count = 0;
    json_t *value;
    json_object_foreach (index->weight_map, tensor, value) {
        const char *name = names[count++] = json_string_value(value);
        if (!name || !name_stays_inside(name))
            return fail(error, ERROR_INVALID,
                        "%s: the file of tensor \"%s\" is not a name within the index's folder",
                        path, tensor);
    }
    qsort(names, count, sizeof *names, compare_names);
    for (size_t i = 0; i < count; i++)
        if (i == 0 || strcmp(names[i], names[i - 1]) != 0)
            *ARENA_APPEND(arena, index->files, index->file_count) = arena_string(arena, names[i]);
    return true;
}

bool index_read(struct arena *arena, const struct open_file *file, struct index *index,
                struct error *error)
{
    *index = (struct index){0};
    char *text = read_text(file, error);
    if (!text)
        return false;
    json_error_t problem;
    index->root = json_loadb(text, file->bytes, JSON_REJECT_DUPLICATES, &problem);
    free(text);
    if (!index->root)
        return fail(error, ERROR_INVALID, "%s: the index is not valid JSON, at line %d: %s",
                    file->path, problem.line,
                    json_error_code(&problem) == json_error_invalid_utf8 ? "it is not UTF-8"
                                                                         : problem.text);
    index->weight_map = json_object_get(index->root, "weight_map");
    if (list_files(arena, file->path, index, error))
        return true;
    json_decref(index->root);
    *index = (struct index){0};
    return false;
}

struct index index_peek(struct arena *arena, const struct data_dirs *dirs, const char *path)
{
    struct index index = {0};
    struct open_file file;
    struct error ignored;
    if (file_open(dirs, path, &file, &ignored)) {
        index_read(arena, &file, &index, &ignored);
        close(file.descriptor);
    }
    json_decref(index.root);
    return (struct index){.files = index.files, .file_count = index.file_count};
}

bool index_lists(const struct index *index, const char *name)
{
    return index->file_count > 0 &&
           bsearch(&name, index->files, index->file_count, sizeof name, compare_names);
}

static bool map_tensors(const struct data_dirs *dirs, const struct indexed_file *indexed,
                        json_t *weight_map, json_int_t *total, struct error *error)
{
    struct open_file file;
    if (!file_open(dirs, indexed->path, &file, error))
        return false;
    struct arena arena = {0};
    struct file_head head;
    struct safetensors_header header = {0};
    bool ok = file_read_head(&arena, &file, &head, error) &&
              safetensors_parse(&arena, head.data, head.size, file.bytes, &header, error);
    for (size_t i = 0; i < header.count; i++) {
        if (header.entries[i].tied_to)
            continue;
        json_object_set_new(weight_map, header.entries[i].name, json_string(indexed->name));
        *total += safetensors_entry_bytes(&header.entries[i]);
    }
    arena_free(&arena);
    close(file.descriptor);
    return ok;
}

static bool write_json(int folder, const char *name, const json_t *json, struct error *error)
{
    struct open_file file = {
        "the new index",
        openat(folder, name, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0666)};
    if (file.descriptor < 0)
        return fail_on_path(error, file.path, "create it");
    size_t size = json_dumpb(json, NULL, 0, JSON_INDENT(2));
    char *text = heap_allocate(1, size);
    json_dumpb(json, text, size, JSON_INDENT(2));
    bool ok = file_write(&file, 0, text, (int64_t)size, error) &&
              (fsync(file.descriptor) == 0 || fail_on_path(error, file.path, "sync it"));
    free(text);
    close(file.descriptor);
    return ok;
}

bool index_write(const struct data_dirs *dirs, int folder, const char *name,
                 const struct indexed_file *files, size_t count, struct error *error)
{
    json_t *weight_map = json_object();
    json_int_t total = 0;
    bool ok = true;
    for (size_t i = 0; ok && i < count; i++)
        ok = map_tensors(dirs, &files[i], weight_map, &total, error);
    json_t *root =
        json_pack("{s:{s:I},s:o}", "metadata", "total_size", total, "weight_map", weight_map);
    ok = ok && write_json(folder, name, root, error);
    json_decref(root);
    return ok;
}

bool config_read(const struct open_file *file, json_t **config, struct error *error)
{
    char *text = read_text(file, error);
    if (!text)
        return false;
    *config = json_loadb(text, file->bytes, JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL, NULL);
    free(text);
    return true;
}
