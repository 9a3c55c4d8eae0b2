/* The header is a Python dict literal. Only what NumPy itself writes there is understood: strings
 * without escapes, True and False, and a tuple of integers. */
#include "proto/format/npy.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define MAGIC "\x93NUMPY"

enum {
    MAGIC_BYTES = sizeof MAGIC - 1,
    LENGTH_OFFSET = MAGIC_BYTES + 2,
    MAX_HEAD_BYTES = 1 << 20,
    ALIGNMENT = 64,
    WORD_BYTES = 32,
};

static const char *const type_codes[DTYPE_COUNT] = {
    [DTYPE_F64] = "f8", [DTYPE_F32] = "f4", [DTYPE_F16] = "f2", [DTYPE_I64] = "i8",
    [DTYPE_I32] = "i4", [DTYPE_I16] = "i2", [DTYPE_I8] = "i1",  [DTYPE_U64] = "u8",
    [DTYPE_U32] = "u4", [DTYPE_U16] = "u2", [DTYPE_U8] = "u1",  [DTYPE_BOOL] = "b1",
    [DTYPE_C64] = "c8",
};

static const struct {
    const char *letters, *what;
} refused_types[] = {
    {"O", "Python objects (a pickle), not numbers"},
    {"SUa", "strings, not numbers"},
    {"Mm", "dates or durations; convert them with astype('int64')"},
    {"V", "raw bytes, which is how NumPy saves bfloat16; use .safetensors, or astype('float32')"},
    {"c", "complex numbers wider than c64; convert them with astype('complex64')"},
    {"f", "floats of a size that tshard lacks; convert them with astype('float64')"},
};

static const struct {
    const char *start, *what;
} other_formats[] = {
    {"PK", "a zip archive, such as .npz; save each array with numpy.save, or unzip it"},
    {"\x80", "a Python pickle; save the array with numpy.save"},
    {"\x1f\x8b", "compressed with gzip; unpack it first"},
    {"version https://git-lfs", "a Git LFS pointer; fetch the real file with git lfs pull"},
};

struct cursor {
    const char *at, *end;
};

struct fields {
    char type[WORD_BYTES];
    bool fortran_order;
    size_t dims; /* may pass MAX_DIMS, so that the refusal can count them */
    int64_t extent[MAX_DIMS];
    bool has_type, has_order, has_shape, structured;
};

static bool starts_with(const void *data, size_t size, const char *prefix)
{
    return size >= strlen(prefix) && memcmp(data, prefix, strlen(prefix)) == 0;
}

static bool refuse_format(const char *start, size_t size, struct error *error)
{
    if (size > 9 && starts_with(start + 8, size - 8, "{\""))
        return fail(error, ERROR_INVALID, "it is a safetensors file, not .npy; use load for it");
    for (size_t i = 0; i < COUNT_OF(other_formats); i++)
        if (starts_with(start, size, other_formats[i].start))
            return fail(error, ERROR_INVALID, "it is not a .npy file but %s",
                        other_formats[i].what);
    return fail(error, ERROR_INVALID, "it is not a .npy file, as numpy.save writes them");
}

static size_t dict_offset(const uint8_t *start)
{
    return LENGTH_OFFSET + (start[MAGIC_BYTES] == 1 ? 2 : 4);
}

bool npy_head_size(const void *start, size_t size, size_t *head_size, struct error *error)
{
    const uint8_t *bytes = start;
    if (size == 0)
        return fail(error, ERROR_INVALID, "the file is empty");
    if (memcmp(start, MAGIC, size < MAGIC_BYTES ? size : MAGIC_BYTES) != 0)
        return refuse_format(start, size, error);
    if (size < LENGTH_OFFSET || size < dict_offset(bytes))
        return fail(error, ERROR_INVALID, "the file is cut off within its header");
    int major = bytes[MAGIC_BYTES], minor = bytes[MAGIC_BYTES + 1];
    if (major < 1 || major > 3 || minor != 0)
        return fail(error, ERROR_INVALID, "it is .npy version %d.%d; 1.0 to 3.0 are known", major,
                    minor);
    uint32_t length = 0;
    memcpy(&length, bytes + LENGTH_OFFSET, dict_offset(bytes) - LENGTH_OFFSET);
    if (length > MAX_HEAD_BYTES)
        return fail(error, ERROR_INVALID, "its header claims %" PRIu32 " bytes; the limit is 1 MiB",
                    length);
    *head_size = dict_offset(bytes) + length;
    return true;
}

static void skip_space(struct cursor *cursor)
{
    while (cursor->at < cursor->end && *cursor->at && strchr(" \t\r\n", *cursor->at))
        cursor->at++;
}

static bool take(struct cursor *cursor, const char *token)
{
    skip_space(cursor);
    if (!starts_with(cursor->at, cursor->end - cursor->at, token))
        return false;
    cursor->at += strlen(token);
    return true;
}

/* Accepts only printable ASCII, since the word may be quoted in a message. */
static bool take_word(struct cursor *cursor, char word[WORD_BYTES])
{
    take(cursor, "u");
    if (!take(cursor, "'") && !take(cursor, "\""))
        return false;
    char quote = cursor->at[-1];
    for (int length = 0; length < WORD_BYTES && cursor->at < cursor->end; length++) {
        word[length] = *cursor->at++;
        if (word[length] == quote) {
            word[length] = '\0';
            return true;
        }
        if (word[length] < ' ' || word[length] > '~')
            break;
    }
    return false;
}

/* A large value saturates, which leaves it to shape_make() to say that the shape is too large. */
static bool take_integer(struct cursor *cursor, int64_t *value)
{
    bool negative = take(cursor, "-");
    const char *first = cursor->at;
    for (*value = 0; cursor->at < cursor->end && *cursor->at >= '0' && *cursor->at <= '9';
         cursor->at++)
        *value = *value >= INT64_MAX / 10 ? INT64_MAX : *value * 10 + (*cursor->at - '0');
    if (cursor->at == first)
        return false;
    *value = negative ? -*value : *value;
    take(cursor, "L");
    return true;
}

static bool take_shape(struct cursor *cursor, struct fields *fields)
{
    if (!take(cursor, "("))
        return false;
    while (!take(cursor, ")")) {
        if (!take_integer(cursor, &fields->extent[fields->dims++ % MAX_DIMS]))
            return false;
        if (!take(cursor, ","))
            return take(cursor, ")");
    }
    return true;
}

static bool take_field(struct cursor *cursor, struct fields *fields)
{
    char key[WORD_BYTES];
    if (!take_word(cursor, key) || !take(cursor, ":"))
        return false;
    if (strcmp(key, "descr") == 0 && !fields->has_type) {
        fields->structured = take(cursor, "[") || take(cursor, "(");
        fields->has_type = !fields->structured && take_word(cursor, fields->type);
        return fields->has_type;
    }
    if (strcmp(key, "fortran_order") == 0 && !fields->has_order) {
        fields->fortran_order = take(cursor, "True");
        fields->has_order = fields->fortran_order || take(cursor, "False");
        return fields->has_order;
    }
    if (strcmp(key, "shape") == 0 && !fields->has_shape) {
        fields->has_shape = take_shape(cursor, fields);
        return fields->has_shape;
    }
    return false;
}

static bool take_dict(struct cursor *cursor, struct fields *fields)
{
    if (!take(cursor, "{"))
        return false;
    while (!take(cursor, "}")) {
        if (!take_field(cursor, fields))
            return false;
        if (!take(cursor, ","))
            return take(cursor, "}");
    }
    return true;
}

static bool read_type(const char *type, struct npy_header *header, struct error *error)
{
    const char *code = type + (*type && strchr("<>|=", *type));
    for (enum dtype dtype = 0; dtype < DTYPE_COUNT; dtype++) {
        if (type_codes[dtype] && strcmp(code, type_codes[dtype]) == 0) {
            header->dtype = dtype;
            header->big_endian = *type == '>' && dtype_size(dtype) > 1;
            return true;
        }
    }
    for (size_t i = 0; i < COUNT_OF(refused_types) && *code; i++)
        if (strchr(refused_types[i].letters, *code))
            return fail(error, ERROR_INVALID, "its type is '%s': it holds %s", type,
                        refused_types[i].what);
    return fail(error, ERROR_INVALID, "its type '%s' is unknown", type);
}

bool npy_parse(const void *start, size_t size, struct npy_header *header, struct error *error)
{
    size_t head_size = 0;
    if (!npy_head_size(start, size, &head_size, error))
        return false;
    if (size < head_size)
        return fail(error, ERROR_INVALID, "the file is cut off within its header");
    const char *text = start;
    struct cursor cursor = {text + dict_offset(start), text + head_size};
    struct fields fields = {0};
    bool parsed = take_dict(&cursor, &fields);
    if (fields.structured)
        return fail(error, ERROR_INVALID,
                    "it holds a structured array; save each field as an array of its own");
    skip_space(&cursor);
    if (!parsed || cursor.at != cursor.end)
        return fail(error, ERROR_INVALID, "its header is malformed at byte %td", cursor.at - text);
    if (!fields.has_type || !fields.has_order || !fields.has_shape)
        return fail(error, ERROR_INVALID, "its header lacks descr, fortran_order or shape");
    *header =
        (struct npy_header){.fortran_order = fields.fortran_order, .offset = (int64_t)head_size};
    return read_type(fields.type, header, error) &&
           shape_make(&header->shape, header->dtype, fields.dims, fields.extent, error);
}

int64_t npy_file_bytes(const struct npy_header *header)
{
    return header->offset + shape_bytes(&header->shape, header->dtype);
}

bool npy_check_size(const struct npy_header *header, int64_t file_bytes, struct error *error)
{
    int64_t needed = npy_file_bytes(header);
    if (file_bytes < needed)
        return fail(error, ERROR_INVALID,
                    "the file is cut off: it has %" PRId64 " bytes, but %s %s needs %" PRId64,
                    file_bytes, dtype_name(header->dtype), shape_text(&header->shape).text, needed);
    return file_bytes == needed ||
           fail(error, ERROR_INVALID,
                "the file has trailing bytes after its %s %s, which ends at byte %" PRId64
                "; were several arrays saved into it?",
                dtype_name(header->dtype), shape_text(&header->shape).text, needed);
}

bool npy_build(struct arena *arena, enum dtype dtype, const struct shape *shape, void **head,
               size_t *head_size, struct error *error)
{
    if (!type_codes[dtype])
        return fail(error, ERROR_INVALID, "a .npy file cannot hold %s; write a .safetensors file",
                    dtype_name(dtype));
    struct shape_text list = shape_text(shape);
    const char *dict =
        arena_format(arena, "{'descr': '%c%s', 'fortran_order': False, 'shape': (%.*s%s), }",
                     dtype_size(dtype) == 1 ? '|' : '<', type_codes[dtype],
                     (int)strlen(list.text) - 2, list.text + 1, shape->dims == 1 ? "," : "");
    size_t offset = LENGTH_OFFSET + sizeof(uint16_t);
    *head_size = (offset + strlen(dict) + ALIGNMENT) / ALIGNMENT * ALIGNMENT;
    uint16_t length = (uint16_t)(*head_size - offset);
    char *bytes = arena_allocate(arena, 1, *head_size + 1);
    memcpy(bytes, MAGIC "\1", LENGTH_OFFSET);
    memcpy(bytes + LENGTH_OFFSET, &length, sizeof length);
    snprintf(bytes + offset, length + 1, "%-*s\n", length - 1, dict);
    *head = bytes;
    return true;
}
