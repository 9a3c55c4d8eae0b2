#include "proto/format/safetensors.h"

#include <ctype.h>
#include <endian.h>
#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "proto/base/utf8.h"

enum {
    LENGTH_BYTES = 8,
    MAX_JSON_BYTES = 100000000, /* the format's own limit */
};

static const char metadata_key[] = "__metadata__";

bool safetensors_is_path(const char *path)
{
    const char *extension = strrchr(path, '.');
    return extension && strcasecmp(extension, ".safetensors") == 0;
}

bool safetensors_may_be_tie(const char *key)
{
    return *key && strlen(key) <= MAX_NAME_BYTES && strcmp(key, "format") != 0;
}

/* These are the files that people often have in place of the one that they wanted. */
static const struct {
    const char *magic, *cause;
} impostors[] = {
    {"version https://git-lfs", "it is a Git LFS pointer, not the weights; run `git lfs pull`"},
    {"PK\3\4", "it is a zip archive, such as a pickled PyTorch .bin or an .npz, which tshard does "
               "not read; convert it to safetensors"},
    {"\x80", "it is a Python pickle, such as a PyTorch .bin, which tshard does not read; convert "
             "it to safetensors"},
    {"\x93NUMPY", "it is a .npy file, not safetensors; store it with `tshardctl put`"},
    {"<", "it is an HTML or XML page, not safetensors; the download probably failed"},
    {"GGUF", "it is a GGUF file; convert it to safetensors"},
    {"\x89HDF", "it is an HDF5 file; convert it to safetensors"},
    {"\x1f\x8b", "it is compressed with gzip; unpack it first"},
    {"{", "it is JSON text, not safetensors"},
};

static size_t count_blanks(const unsigned char *bytes, size_t size)
{
    size_t count = 0;
    while (count < size && isspace(bytes[count]))
        count++;
    return count;
}

static bool refuse_impostor(const unsigned char *bytes, size_t size, struct error *error)
{
    size_t skipped = utf8_mark_length(bytes, size);
    skipped += count_blanks(bytes + skipped, size - skipped);
    for (size_t i = 0; i < COUNT_OF(impostors); i++) {
        size_t length = strlen(impostors[i].magic);
        if (size - skipped >= length && memcmp(bytes + skipped, impostors[i].magic, length) == 0)
            return fail(error, ERROR_INVALID, "%s", impostors[i].cause);
    }
    if (size <= LENGTH_BYTES)
        return fail(error, ERROR_INVALID,
                    "the file has only %zu bytes; it was cut off, or is not safetensors", size);
    return fail(error, ERROR_INVALID,
                "it is not a safetensors file: it does not start with a length and a JSON header");
}

bool safetensors_head_size(const void *start, size_t size, int64_t file_bytes, size_t *head_size,
                           struct error *error)
{
    const unsigned char *bytes = start;
    if (size == 0)
        return fail(error, ERROR_INVALID, "the file is empty");
    if (size <= LENGTH_BYTES)
        return refuse_impostor(bytes, size, error);
    uint64_t length;
    memcpy(&length, bytes, sizeof length);
    length = le64toh(length);
    /* The magic numbers are tried last, because a length can look like one. */
    size_t first = LENGTH_BYTES + count_blanks(bytes + LENGTH_BYTES, size - LENGTH_BYTES);
    if (length < 2 || length > UINT32_MAX || (first < size && bytes[first] != '{'))
        return refuse_impostor(bytes, size, error);
    if (length > MAX_JSON_BYTES)
        return fail(error, ERROR_INVALID, "the header has %" PRIu64 " bytes; the limit is %d",
                    length, MAX_JSON_BYTES);
    *head_size = LENGTH_BYTES + length;
    return (int64_t)*head_size <= file_bytes ||
           fail(error, ERROR_INVALID,
                "the file is cut off: it has %" PRId64 " bytes, but its header alone needs %zu; "
                "download or copy it again",
                file_bytes, *head_size);
}

int64_t safetensors_entry_bytes(const struct safetensors_entry *entry)
{
    return shape_bytes(&entry->shape, entry->dtype);
}

/* Says why tshard cannot hold such a tensor. If it can, this sets the type and returns NULL. */
static const char *find_obstacle(struct arena *arena, const char *type, size_t dims,
                                 enum dtype *dtype)
{
    if (dims > MAX_DIMS)
        return arena_format(arena, "its shape has %zu dims, and the limit is %d", dims, MAX_DIMS);
    if (dtype_parse(type, dtype))
        return NULL;
    int length = 0;
    while (length < 40 && isgraph((unsigned char)type[length]))
        length++;
    return arena_format(arena, "its dtype \"%.*s\" is %s", length, type,
                        strncmp(type, "F4", 2) == 0 || strncmp(type, "F6", 2) == 0
                            ? "smaller than a byte, and only whole-byte types are supported"
                            : "unknown");
}

/* Keeps the first `room` numbers, and returns false unless the JSON is a list of whole numbers. */
static bool parse_numbers(const json_t *json, int64_t *numbers, size_t room)
{
    for (size_t i = 0; i < json_array_size(json); i++) {
        const json_t *number = json_array_get(json, i);
        if (!json_is_integer(number))
            return false;
        if (i < room)
            numbers[i] = json_integer_value(number);
    }
    return json_is_array(json);
}

/* The offset is left relative to the start of the data. */
static bool parse_entry(struct arena *arena, const json_t *json, struct safetensors_entry *entry,
                        struct error *error)
{
    const char *type = json_string_value(json_object_get(json, "dtype"));
    const json_t *shape = json_object_get(json, "shape");
    const json_t *offsets = json_object_get(json, "data_offsets");
    int64_t extent[MAX_DIMS] = {0}, range[2] = {0};
    if (!type)
        return fail(error, ERROR_INVALID, "it has no dtype");
    if (!parse_numbers(shape, extent, MAX_DIMS))
        return fail(error, ERROR_INVALID, "its shape is not a list of whole numbers");
    if (!parse_numbers(offsets, range, 2) || json_array_size(offsets) != 2 || range[0] < 0 ||
        range[1] < range[0])
        return fail(error, ERROR_INVALID, "its data_offsets are not a start and an end");
    entry->offset = range[0];
    size_t dims = json_array_size(shape);
    entry->obstacle = find_obstacle(arena, type, dims, &entry->dtype);
    if (entry->obstacle) {
        entry->dtype = DTYPE_U8;
        extent[0] = range[1] - range[0];
        dims = 1;
    }
    if (!shape_make(&entry->shape, entry->dtype, dims, extent, error))
        return false;
    return range[1] - range[0] == safetensors_entry_bytes(entry) ||
           fail(error, ERROR_INVALID,
                "%s %s needs %" PRId64 " bytes, but its data has %" PRId64 " bytes",
                dtype_name(entry->dtype), shape_text(&entry->shape).text,
                safetensors_entry_bytes(entry), range[1] - range[0]);
}

/* Returns the name under which the entry's data is in the file. */
static const char *owner_of(const struct safetensors_entry *entry)
{
    return entry->tied_to ? entry->tied_to : entry->name;
}

static bool list_entry(struct arena *arena, struct safetensors_header *header, const json_t *root,
                       const char *name, const char *tied_to, struct error *error)
{
    struct safetensors_entry *entry = &header->entries[header->count++];
    entry->name = arena_string(arena, name);
    entry->tied_to = tied_to ? arena_string(arena, tied_to) : NULL;
    return parse_entry(arena, json_object_get(root, owner_of(entry)), entry, error) ||
           fail_within(error, "tensor \"%.200s\"", owner_of(entry));
}

static bool list_entries(struct arena *arena, struct safetensors_header *header, json_t *root,
                         struct error *error)
{
    json_t *metadata = json_object_get(root, metadata_key), *value;
    size_t room = json_object_size(root) + json_object_size(metadata);
    *header = (struct safetensors_header){ARENA_ARRAY(arena, struct safetensors_entry, room)};
    const char *name;
    json_object_foreach (root, name, value)
        if (strcmp(name, metadata_key) != 0 && !list_entry(arena, header, root, name, NULL, error))
            return false;
    json_object_foreach (metadata, name, value) {
        const char *owner = json_string_value(value);
        bool tied = owner && strlen(owner) == json_string_length(value) &&
                    safetensors_may_be_tie(name) && strcmp(owner, metadata_key) != 0 &&
                    !json_object_get(root, name) && json_object_get(root, owner);
        if (tied && !list_entry(arena, header, root, name, owner, error))
            return false;
    }
    return true;
}

static int compare_entries(const void *left, const void *right)
{
    const struct safetensors_entry *a = left, *b = right;
    if (a->offset != b->offset)
        return a->offset < b->offset ? -1 : 1;
    if (safetensors_entry_bytes(a) != safetensors_entry_bytes(b))
        return safetensors_entry_bytes(a) < safetensors_entry_bytes(b) ? -1 : 1;
    int order = strcmp(owner_of(a), owner_of(b));
    if (order == 0)
        order = (a->tied_to != NULL) - (b->tied_to != NULL);
    return order ? order : strcmp(a->name, b->name);
}

static bool check_coverage(const struct safetensors_header *header, int64_t head_size,
                           int64_t file_bytes, struct error *error)
{
    int64_t end = 0;
    const char *previous = "";
    for (size_t i = 0; i < header->count; i++) {
        const struct safetensors_entry *entry = &header->entries[i];
        if (entry->tied_to)
            continue;
        if (entry->offset < end)
            return fail(error, ERROR_INVALID, "the data of tensors \"%s\" and \"%s\" overlap",
                        previous, entry->name);
        if (entry->offset > end)
            return fail(error, ERROR_INVALID,
                        "there is a hole of %" PRId64 " bytes before the data of tensor \"%s\"",
                        entry->offset - end, entry->name);
        end += safetensors_entry_bytes(entry);
        previous = entry->name;
    }
    if (end > file_bytes - head_size)
        return fail(error, ERROR_INVALID,
                    "the file is cut off: it has %" PRId64 " bytes, but its header describes "
                    "%" PRIu64 "; download or copy it again",
                    file_bytes, (uint64_t)end + (uint64_t)head_size);
    return end == file_bytes - head_size ||
           fail(error, ERROR_INVALID, "there are %" PRId64 " stray bytes after the last tensor",
                file_bytes - head_size - end);
}

static bool refuse_json(const json_error_t *problem, struct error *error)
{
    if (json_error_code(problem) == json_error_duplicate_key)
        return fail(error, ERROR_INVALID, "the header has a name twice: %s", problem->text);
    if (json_error_code(problem) == json_error_numeric_overflow)
        return fail(error, ERROR_INVALID, "a number in the header is too large: %s", problem->text);
    /* The parser's own words would quote the bad bytes. */
    bool garbled = json_error_code(problem) == json_error_invalid_utf8;
    return fail(error, ERROR_INVALID, "the header is not valid JSON at its byte %d: %s",
                problem->position, garbled ? "it is not UTF-8" : problem->text);
}

bool safetensors_parse(struct arena *arena, const void *head, size_t head_size, int64_t file_bytes,
                       struct safetensors_header *header, struct error *error)
{
    size_t claimed = 0;
    if (!safetensors_head_size(head, head_size, file_bytes, &claimed, error))
        return false;
    if (claimed > head_size)
        return fail(error, ERROR_INVALID, "the header changed while it was being read");
    json_error_t problem;
    json_t *root = json_loadb((const char *)head + LENGTH_BYTES, claimed - LENGTH_BYTES,
                              JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, &problem);
    if (!root)
        return refuse_json(&problem, error);
    bool listed = list_entries(arena, header, root, error);
    json_decref(root);
    if (!listed)
        return false;
    qsort(header->entries, header->count, sizeof *header->entries, compare_entries);
    if (!check_coverage(header, (int64_t)claimed, file_bytes, error))
        return false;
    for (size_t i = 0; i < header->count; i++)
        header->entries[i].offset += (int64_t)claimed;
    return true;
}

static json_t *describe_entry(const struct safetensors_entry *entry)
{
    char dtype[16] = "";
    for (size_t i = 0; dtype_name(entry->dtype)[i]; i++)
        dtype[i] = (char)toupper(dtype_name(entry->dtype)[i]);
    json_t *shape = json_array();
    for (int d = 0; d < entry->shape.dims; d++)
        json_array_append_new(shape, json_integer(entry->shape.extent[d]));
    return json_pack("{ss so s[II]}", "dtype", dtype, "shape", shape, "data_offsets",
                     (json_int_t)entry->offset,
                     (json_int_t)entry->offset + safetensors_entry_bytes(entry));
}

static bool add_entry(json_t *root, struct safetensors_entry *entry, int64_t *end,
                      struct error *error)
{
    if (strcmp(entry->name, metadata_key) == 0)
        return fail(error, ERROR_INVALID, "safetensors reserves the name \"%s\"", metadata_key);
    if (json_object_get(root, entry->name))
        return fail(error, ERROR_INVALID, "two tensors are named \"%s\"", entry->name);
    if (*end > INT64_MAX / 2)
        return fail(error, ERROR_INVALID, "the tensors are too large for one file");
    entry->offset = *end;
    *end += safetensors_entry_bytes(entry);
    return json_object_set_new(root, entry->name, describe_entry(entry)) == 0 ||
           fail(error, ERROR_INVALID, "the name \"%s\" is not UTF-8", entry->name);
}

static bool dump_head(struct arena *arena, const json_t *root, void **head, size_t *head_size,
                      struct error *error)
{
    size_t length = json_dumpb(root, NULL, 0, JSON_COMPACT);
    size_t padded = (length + LENGTH_BYTES - 1) / LENGTH_BYTES * LENGTH_BYTES;
    if (padded > MAX_JSON_BYTES)
        return fail(error, ERROR_INVALID,
                    "the header would have %zu bytes, and the limit is %d; use more files", padded,
                    MAX_JSON_BYTES);
    char *bytes = arena_allocate(arena, 1, LENGTH_BYTES + padded);
    uint64_t field = htole64(padded);
    memcpy(bytes, &field, sizeof field);
    json_dumpb(root, bytes + LENGTH_BYTES, length, JSON_COMPACT);
    memset(bytes + LENGTH_BYTES + length, ' ', padded - length);
    *head = bytes;
    *head_size = LENGTH_BYTES + padded;
    return true;
}

bool safetensors_build(struct arena *arena, struct safetensors_header *header, void **head,
                       size_t *head_size, int64_t *file_bytes, struct error *error)
{
    /* transformers refuses a file that does not name its format. */
    json_t *root = json_pack("{s{ss}}", metadata_key, "format", "pt");
    int64_t end = 0;
    bool ok = true;
    /* Holes are forbidden, so only putting the widest types first can align them all. */
    for (int size = dtype_size(DTYPE_F64); size > 0; size /= 2)
        for (size_t i = 0; i < header->count && ok; i++)
            if (dtype_size(header->entries[i].dtype) == size)
                ok = add_entry(root, &header->entries[i], &end, error);
    ok = ok && dump_head(arena, root, head, head_size, error);
    json_decref(root);
    if (!ok)
        return false;
    for (size_t i = 0; i < header->count; i++)
        header->entries[i].offset += (int64_t)*head_size;
    *file_bytes = (int64_t)*head_size + end;
    return true;
}
