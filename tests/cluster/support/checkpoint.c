#include "tests/cluster/support/checkpoint.h"

#include <ctype.h>
#include <dirent.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

void model_add(struct model *model, const char *name, struct array value)
{
    *ARENA_APPEND(&scratch, model->entries, model->count) = (struct entry){name, value};
}

struct model model_random(void)
{
    struct model model = {0};
    for (enum dtype dtype = 0; dtype < DTYPE_COUNT; dtype++)
        model_add(&model, TEXT("types.%s", dtype_name(dtype)),
                  array_noise(dtype, SHAPE(random_between(1, 20), random_between(1, 20))));
    model_add(&model, "scalar", array_noise(DTYPE_F64, SCALAR));
    model_add(&model, "empty", array_noise(DTYPE_F32, SHAPE(0, 4)));
    model_add(&model, "layers.0.bias", array_noise(DTYPE_F16, SHAPE(5)));
    model_add(&model, "layers.0.weight", array_noise(DTYPE_BF16, SHAPE(701, 499)));
    model_add(&model, "layers.1.weight", array_noise(DTYPE_F32, SHAPE(3, 37, 11)));
    model_add(&model, "a \"name\"/with [odd] `text` \xc3\xa9*", array_noise(DTYPE_U8, SHAPE(3, 1)));
    return model;
}

struct array model_find(struct model model, const char *name)
{
    for (size_t i = 0; i < model.count; i++)
        if (strcmp(model.entries[i].name, name) == 0)
            return model.entries[i].value;
    ck_abort_msg("there is no tensor \"%s\"", name);
}

void model_put(const struct group *group, struct model model)
{
    for (size_t i = 0; i < model.count; i++) {
        struct array value = model.entries[i].value;
        put(group, model.entries[i].name, value,
            layout_random(group, value.shape, REDUCTION_NONE).text);
    }
}

static FILE *file_open(const char *path, const char *mode)
{
    FILE *file = fopen(path, mode);
    ck_assert_msg(file, "cannot open %s", path);
    return file;
}

static void file_append(FILE *file, const void *data, size_t size)
{
    if (fwrite(data, 1, size, file) != size)
        ck_abort_msg("cannot write a test's file");
}

void file_write(const char *path, const void *data, size_t size)
{
    FILE *file = file_open(path, "w");
    file_append(file, data, size);
    ck_assert_int_eq(fclose(file), 0);
}

void file_write_text(const char *path, const char *text)
{
    file_write(path, text, strlen(text));
}

struct array file_read(const char *path)
{
    FILE *file = file_open(path, "r");
    struct stat status;
    ck_assert_int_eq(fstat(fileno(file), &status), 0);
    struct array bytes = array_zeros(DTYPE_U8, SHAPE(status.st_size));
    ck_assert_uint_eq(fread(bytes.data, 1, array_bytes(bytes), file), array_bytes(bytes));
    fclose(file);
    return bytes;
}

size_t folder_count(const char *path)
{
    DIR *folder = opendir(path);
    ck_assert_msg(folder, "cannot open %s", path);
    size_t count = 0;
    while (readdir(folder))
        count++;
    closedir(folder);
    return count - 2;
}

static FILE *header_write(const char *path, const char *header)
{
    uint64_t length = strlen(header);
    FILE *file = file_open(path, "w");
    file_append(file, &length, sizeof length);
    file_append(file, header, length);
    return file;
}

void safetensors_write_raw(const char *path, const char *header, const void *data, size_t size)
{
    FILE *file = header_write(path, header);
    file_append(file, data, size);
    ck_assert_int_eq(fclose(file), 0);
}

static const char *file_dtype(enum dtype dtype)
{
    char *name = TEXT("%s", dtype_name(dtype));
    for (char *letter = name; *letter; letter++)
        *letter = (char)toupper(*letter);
    return name;
}

/* Nothing is padded, so most tensors are not aligned, which the format allows. */
void safetensors_write(const char *path, struct model model)
{
    json_t *header = json_pack("{s{ss}}", "__metadata__", "format", "pt");
    json_int_t offset = 0;
    for (size_t i = 0; i < model.count; i++) {
        struct array value = model.entries[i].value;
        json_t *shape = json_loads(shape_text(&value.shape).text, 0, NULL);
        json_int_t end = offset + (json_int_t)array_bytes(value);
        json_object_set_new(header, model.entries[i].name,
                            json_pack("{ss so s[II]}", "dtype", file_dtype(value.dtype), "shape",
                                      shape, "data_offsets", offset, end));
        offset = end;
    }
    char *text = json_dumps(header, JSON_COMPACT | JSON_SORT_KEYS);
    FILE *file = header_write(path, text);
    free(text);
    json_decref(header);
    for (size_t i = 0; i < model.count; i++)
        file_append(file, model.entries[i].value.data, array_bytes(model.entries[i].value));
    ck_assert_int_eq(fclose(file), 0);
}

/* Marks the bytes of the data that it takes in `taken`. */
static struct array entry_read(json_t *entry, const char *data, struct array taken)
{
    const char *dtype_text = "";
    json_t *extents = NULL;
    json_int_t begin = 0, end = 0;
    ck_assert_int_eq(json_unpack(entry, "{ss so s[II]}", "dtype", &dtype_text, "shape", &extents,
                                 "data_offsets", &begin, &end),
                     0);
    enum dtype dtype = DTYPE_U8;
    ck_assert(dtype_parse(dtype_text, &dtype));
    ck_assert_str_eq(dtype_text, file_dtype(dtype));
    struct shape shape = {(int)json_array_size(extents)};
    for (int dim = 0; dim < shape.dims; dim++)
        shape.extent[dim] = json_integer_value(json_array_get(extents, (size_t)dim));

    struct array value = array_zeros(dtype, shape);
    size_t bytes = array_bytes(value);
    ck_assert(begin >= 0 && end == begin + (json_int_t)bytes && end <= taken.shape.extent[0]);
    ck_assert_msg(!memchr((char *)taken.data + begin, 1, bytes), "two tensors overlap");
    memset((char *)taken.data + begin, 1, bytes);
    memcpy(value.data, data + begin, bytes);
    return value;
}

struct model safetensors_read(const char *path)
{
    struct array file = file_read(path);
    uint64_t length;
    ck_assert_uint_ge(array_bytes(file), sizeof length);
    memcpy(&length, file.data, sizeof length);
    ck_assert_uint_le(length, array_bytes(file) - sizeof length);
    const char *text = (char *)file.data + sizeof length;
    json_t *header = json_loadb(text, length, JSON_REJECT_DUPLICATES, NULL), *entry;
    ck_assert_msg(json_is_object(header), "%s has no header", path);

    struct array taken =
        array_zeros(DTYPE_U8, SHAPE((int64_t)(array_bytes(file) - sizeof length - length)));
    struct model model = {0};
    const char *name;
    json_object_del(header, "__metadata__");
    json_object_foreach (header, name, entry)
        model_add(&model, TEXT("%s", name), entry_read(entry, text + length, taken));
    json_decref(header);
    ck_assert_msg(!memchr(taken.data, 0, array_bytes(taken)), "%s has a hole", path);
    return model;
}

void folder_write(const char *path, struct model model, int files)
{
    make_folder(path);
    json_t *map = json_object();
    for (int file = 0; file < files; file++) {
        const char *name = TEXT("model-%05d-of-%05d.safetensors", file + 1, files);
        struct model part = {0};
        for (size_t i = (size_t)file; i < model.count; i += (size_t)files) {
            model_add(&part, model.entries[i].name, model.entries[i].value);
            json_object_set_new(map, model.entries[i].name, json_string(name));
        }
        safetensors_write(TEXT("%s/%s", path, name), part);
    }
    /* Real indexes get total_size wrong too. */
    json_t *index = json_pack("{s{si} so}", "metadata", "total_size", 1, "weight_map", map);
    const char *index_path = TEXT("%s/model.safetensors.index.json", path);
    ck_assert_int_eq(json_dump_file(index, index_path, JSON_INDENT(2)), 0);
    json_decref(index);
    file_write_text(TEXT("%s/config.json", path), "{}");
}

struct model folder_read(const char *path)
{
    const char *index_path = TEXT("%s/model.safetensors.index.json", path);
    if (access(index_path, F_OK) != 0)
        return safetensors_read(TEXT("%s/model.safetensors", path));
    json_t *index = json_load_file(index_path, JSON_REJECT_DUPLICATES, NULL), *file;
    struct model model = {0};
    const char *name;
    json_object_foreach (json_object_get(index, "weight_map"), name, file) {
        struct model part = safetensors_read(TEXT("%s/%s", path, json_string_value(file)));
        model_add(&model, TEXT("%s", name), model_find(part, name));
    }
    json_decref(index);
    return model;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(((const struct entry *)a)->name, ((const struct entry *)b)->name);
}

static struct entry *sorted_entries(struct model model)
{
    struct entry *entries = arena_copy(&scratch, model.entries, model.count * sizeof *entries);
    qsort(entries, model.count, sizeof *entries, compare_names);
    return entries;
}

void expect_model(struct model actual, struct model expected)
{
    ck_assert_uint_eq(actual.count, expected.count);
    struct entry *got = sorted_entries(actual), *wanted = sorted_entries(expected);
    for (size_t i = 0; i < expected.count; i++) {
        ck_assert_str_eq(got[i].name, wanted[i].name);
        expect_bytes(got[i].name, got[i].value, wanted[i].value);
    }
}

void expect_stored(struct model expected)
{
    tshard_job *job;
    tshard_selection all = {sizeof all, STRINGS("*"), 1};
    tshard_get(client, &all, TSHARD_WHOLE, NULL, &job);
    MUST(tshard_wait(job, TSHARD_FOREVER));
    const tshard_job_info *info = tshard_job_outcome(job);
    struct model actual = {0};
    for (size_t i = 0; i < info->result_count; i++)
        model_add(&actual, TEXT("%s", info->results[i]->name), (struct array){0});
    struct outcome outcome = job_succeed(job);
    for (size_t i = 0; i < actual.count; i++)
        actual.entries[i].value = outcome.results[i];
    expect_model(actual, expected);
}

tshard_job *load(const char *path, const struct group *group, tshard_load_options options)
{
    tshard_job *job;
    tshard_job_options where = job_options(group);
    options.size = sizeof options;
    tshard_load(client, path, &options, &where, &job);
    return job;
}

tshard_job *save(const char *path, tshard_save_options options)
{
    tshard_job *job;
    options.size = sizeof options;
    tshard_save(client, path, &options, NULL, &job);
    return job;
}
