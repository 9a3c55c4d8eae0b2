#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "agent/checkpoint/inspect.h"
#include "tests/unit/agent/folder.h"

#define INDEX "data/model.safetensors.index.json"

static const Wire__Manifest *inspect(const char *name, bool entries)
{
    static const struct abort_signal calm;
    Wire__Inspect request = WIRE__INSPECT__INIT;
    request.path = absolute(name);
    request.entries = entries;
    return inspect_checkpoint(&arena, &data_dirs, &calm, &request, &error);
}

/* "NAME:FILE ..." */
static const char *tensors_of(const char *name)
{
    const Wire__Manifest *manifest = inspect(name, true);
    ck_assert_msg(manifest, "%s", error.message);
    const char *text = "";
    for (size_t i = 0; i < manifest->n_entries; i++)
        text = arena_format(&arena, "%s%s%s:%u", text, i ? " " : "", manifest->entries[i]->name,
                            manifest->entries[i]->file);
    return text;
}

static void expect_refusal(const char *name, enum error_code code, const char *part)
{
    ck_assert_ptr_null(inspect(name, true));
    expect_error(code, part);
}

START_TEST(a_file_is_judged_by_its_content)
{
    int64_t offset = write_weights("data/weights.json", "w", 5, 'x');
    const Wire__Manifest *manifest = inspect("data/weights.json", true);
    ck_assert_int_eq(manifest->files[0]->bytes, offset + 5);
    ck_assert_int_eq(manifest->entries[0]->offset, offset);
    ck_assert_int_eq(manifest->entries[0]->type->shape[0], 5);
    ck_assert_uint_eq(inspect("data/weights.json", false)->n_entries, 0);
    write_text(INDEX, "version https://git-lfs.github.com/spec/v1\n");
    expect_refusal("data", ERROR_INVALID, "Git LFS pointer");
}
END_TEST

static uint64_t stamp_of(const char *name)
{
    return inspect(name, false)->files[0]->stamps[0];
}

START_TEST(a_stamp_names_one_version_of_one_file)
{
    struct stat status;
    write_weights("data/a", "w", 8, 'x');
    write_weights("data/copy", "w", 8, 'x');
    make_link("data/link", "a");
    ck_assert_uint_eq(stamp_of("data/link"), stamp_of("data/a"));
    ck_assert_uint_ne(stamp_of("data/copy"), stamp_of("data/a"));
    /* These rewrites come faster than the clock ticks, and put the time back as `cp -p` does. */
    ck_assert_int_eq(stat("data/a", &status), 0);
    for (int fill = 'a'; fill < 'k'; fill++) {
        uint64_t before = stamp_of("data/a");
        write_weights("data/a", "w", 8, (char)fill);
        const struct timespec times[] = {status.st_atim, status.st_mtim};
        ck_assert_int_eq(utimensat(AT_FDCWD, "data/a", times, 0), 0);
        ck_assert_uint_ne(stamp_of("data/a"), before);
    }
}
END_TEST

START_TEST(a_cached_model_is_read_through_its_links)
{
    make_folder("data/blobs");
    make_folder("data/snapshot");
    write_weights("data/blobs/1", "a", 4, 'x');
    write_weights("data/blobs/2", "b", 4, 'x');
    write_text("data/blobs/3", "\xef\xbb\xbf{\"metadata\":{\"loss\":NaN,\"tied\":\"a\"},\r\n"
                               "\"weight_map\":{\"b\":\"two\",\"a\":\"one\"}}\r\n");
    make_link("data/snapshot/one", "../blobs/1");
    make_link("data/snapshot/two", "../blobs/2");
    make_link("data/snapshot/model.safetensors.index.json", "../blobs/3");
    ck_assert_str_eq(tensors_of("data/snapshot/"), "a:0 tied:0 b:1");
    ck_assert_str_eq(tensors_of("data/snapshot/model.safetensors.index.json"), "a:0 tied:0 b:1");
    ck_assert_str_eq(inspect("data/snapshot", false)->files[1]->path,
                     absolute("data/snapshot/two"));
}
END_TEST

/* Makes the files of "NAME ...". A safetensors file holds one tensor, named as the file is. An
 * index is written "NAME>SHARD", and lists that one shard. */
static void make_files(const char *names)
{
    char *rest = arena_string(&arena, names);
    for (char *shard; (shard = strsep(&rest, " ")) && *shard;) {
        const char *name = strsep(&shard, ">"), *path = arena_format(&arena, "data/%s", name);
        if (strchr(name, '/'))
            make_folder(path_parent(&arena, path));
        if (shard)
            write_text(path,
                       arena_format(&arena, "{\"weight_map\":{\"%s\":\"%s\"}}", shard, shard));
        else if (path_has_suffix(name, ".safetensors"))
            write_weights(path, name, 1, 'x');
        else
            write_text(path, "{}");
    }
}

#define ONE "model.safetensors"
#define SHARD "model-00001-of-00002.safetensors"
#define HALF_SHARD "model.fp16-00001-of-00002.safetensors"
#define SHARDED ONE ".index.json>" SHARD " " SHARD
#define HALF_SHARDED ONE ".index.fp16.json>" HALF_SHARD " " HALF_SHARD
#define UNET "diffusion_pytorch_model.safetensors"
#define UNET_SHARD "diffusion_pytorch_model-00001-of-00002.safetensors"

static const struct {
    const char *files, *config;
    const char *taken, *refusal;
} folders[] = {
    {ONE " " ONE ".index.json>" SHARD, .taken = ONE},
    {ONE " " ONE ".index.json", .taken = ONE},
    {ONE " " SHARD, .taken = ONE},
    {ONE " " SHARDED, .refusal = ONE " and " ONE ".index.json, which differ"},
    {ONE " " ONE ".index.json>" ONE, .taken = ONE},
    {SHARDED " model-00001-of-00003.safetensors consolidated.safetensors", .taken = SHARD},
    {ONE " adapter_model.safetensors model.fp16.safetensors pytorch_model.bin", .taken = ONE},
    {ONE " " HALF_SHARDED, .taken = ONE},
    {HALF_SHARDED, .taken = HALF_SHARD},
    {HALF_SHARDED " model.fp32.safetensors", .refusal = "fp16.json, model.fp32.safetensors"},
    {"adapter_model.safetensors adapter_config.json", .taken = "adapter_model.safetensors"},
    {UNET " diffusion_pytorch_model.fp16.safetensors sdxl_vae.safetensors", .taken = UNET},
    {UNET ".index.json>" UNET_SHARD " " UNET_SHARD " flux.safetensors", .taken = UNET_SHARD},
    {UNET " " UNET ".index.json>" UNET_SHARD " " UNET_SHARD, .refusal = "two checkpoints"},
    {UNET " " ONE, .refusal = "both " ONE " and " UNET},
    {UNET " " ONE, "{\"_class_name\":\"AutoencoderKL\"}", UNET},
    {UNET " " ONE, "{\"model_type\":\"gpt2\"}", ONE},
    {ONE " NaN.safetensors",
     "{\"limit\":[-Infinity,NaN],\"transformers_weights\":\"NaN.safetensors\"}", "NaN.safetensors"},
    {ONE " " SHARDED, "{\"transformers_weights\":\"" ONE ".index.json\"}", SHARD},
    {ONE, "{\"transformers_weights\":\"w.safetensors\"}", .refusal = "no such file"},
    {ONE, "{\"transformers_weights\":\"../data/" ONE "\"}", .refusal = "within the folder"},
    {ONE, "version https://git-lfs", ONE},
    {"model_index.json unet/config.json vae/config.json all.safetensors", .refusal = "(unet, vae)"},
    {"pytorch_model.bin", .refusal = "pytorch_model.bin; a pickled"},
    {"pytorch_model.bin.index.json adapter_model.safetensors",
     .refusal = "a file beside it (adapter_model.safetensors)"},
    {"open_clip_model.safetensors a.safetensors open_clip_pytorch_model.bin",
     .taken = "open_clip_model.safetensors"},
    {"", .refusal = "it holds nothing"},
    {SHARD, .refusal = "no " ONE ".index.json"},
    {"A.SAFETENSORS ._A.safetensors", .taken = "A.SAFETENSORS"},
    {"A.SAFETENSORS b.safetensors", .refusal = "A.SAFETENSORS, b.safetensors"},
    {"w.index.json>part.safetensors part.safetensors", .taken = "part.safetensors"},
};

START_TEST(a_folder_gives_what_its_library_takes_or_names_the_ambiguity)
{
    make_files(folders[_i].files);
    if (folders[_i].config)
        write_text("data/config.json", folders[_i].config);
    if (folders[_i].taken)
        ck_assert_str_eq(tensors_of("data"), arena_format(&arena, "%s:0", folders[_i].taken));
    else
        expect_refusal("data", ERROR_INVALID, folders[_i].refusal);
}
END_TEST

START_TEST(an_old_file_does_not_stand_in_for_damaged_shards_that_diffusers_would_take)
{
    make_files(UNET " " UNET ".index.json>" UNET_SHARD);
    ck_assert_str_eq(tensors_of("data"), UNET ":0");
    write_text("data/" UNET_SHARD, "cut short");
    expect_refusal("data", ERROR_INVALID, "diffusers takes " UNET ".index.json before " UNET);
}
END_TEST

START_TEST(a_file_and_an_index_are_compared_to_the_last_byte)
{
    int64_t end = write_weights("data/" ONE, "w", 600000, 'x') + 600000;
    write_weights("data/" SHARD, "w", 600000, 'x');
    write_text(INDEX, "{\"weight_map\":{\"w\":\"" SHARD "\"}}");
    ck_assert_str_eq(tensors_of("data"), "w:0");
    int file = open("data/" SHARD, O_WRONLY);
    ck_assert(pwrite(file, "y", 1, end - 1) == 1 && close(file) == 0);
    expect_refusal("data", ERROR_INVALID, "differ in tensor \"w\"");
    ck_assert_str_eq(tensors_of(INDEX), "w:0");
    ck_assert_str_eq(tensors_of("data/" ONE), "w:0");
}
END_TEST

static const char *const bad_indexes[][2] = {
    {"{\"weight_map\":{\"a\":\"one\",\"z\":\"one\"}}", "\"z\" is missing from its file"},
    {"{\"weight_map\":{\"a\":\"two\",\"b\":\"one\"}}", "\"a\" is missing from its file"},
    {"{\"weight_map\":{\"a\":\"absent\"}}", "incomplete"},
    {"{\"weight_map\":{\"a\":\"../data/one\"}}", "within the index's folder"},
    {"{\"weight_map\":{\"a\":\"/one\"}}", "within the index's folder"},
    {"{\"weight_map\":{\"a\":1}}", "within the index's folder"},
    {"{\"weight_map\":{\"a\":\"pipe\"}}", "not a regular file"},
    {"{\"weight_map\":{\"a\":\"one\",\"a\":\"one\"}}", "duplicate"},
    {"{\"model_type\":\"gpt2\"}", "not an index"},
    {"{\"weight_map\":{", "not valid JSON"},
    {"// edited\n{}", "not valid JSON, at line 1"},
};

START_TEST(an_index_is_not_trusted)
{
    write_weights("data/one", "a", 1, 'x');
    write_weights("data/two", "b", 1, 'x');
    ck_assert_int_eq(mkfifo("data/pipe", 0600), 0);
    write_text(INDEX, bad_indexes[_i][0]);
    expect_refusal(INDEX, ERROR_INVALID, bad_indexes[_i][1]);
}
END_TEST

START_TEST(only_the_data_folders_are_reached)
{
    write_weights("data2/w", "w", 1, 'x');
    make_link("data/out", "../data2");
    make_link("data/broken", "nothing");
    expect_refusal("data2/w", ERROR_DENIED, "--data-dir");
    expect_refusal("data2/absent", ERROR_DENIED, "--data-dir");
    expect_refusal("data/../data2/w", ERROR_DENIED, "--data-dir");
    expect_refusal("data/out/w", ERROR_DENIED, "--data-dir");
    expect_refusal("data/absent/w", ERROR_NOT_FOUND, "no such file");
    expect_refusal("data/broken", ERROR_NOT_FOUND, "link to nothing");
    data_dirs.paths[0] = "/";
    ck_assert_str_eq(tensors_of("data/out/w"), "w:0");
    data_dirs.count = 0;
    expect_refusal("data2/w", ERROR_DENIED, "start it with --data-dir");
}
END_TEST

Suite *suite_build(void)
{
    Suite *suite = suite_create("agent inspect");
    TCase *tests = suite_add_case(suite, "checkpoints");
    tcase_add_checked_fixture(tests, folder_setup, folder_teardown);
    tcase_add_test(tests, a_file_is_judged_by_its_content);
    tcase_add_test(tests, a_stamp_names_one_version_of_one_file);
    tcase_add_test(tests, a_cached_model_is_read_through_its_links);
    tcase_add_loop_test(tests, a_folder_gives_what_its_library_takes_or_names_the_ambiguity, 0,
                        COUNT_OF(folders));
    tcase_add_test(tests,
                   an_old_file_does_not_stand_in_for_damaged_shards_that_diffusers_would_take);
    tcase_add_test(tests, a_file_and_an_index_are_compared_to_the_last_byte);
    tcase_add_loop_test(tests, an_index_is_not_trusted, 0, COUNT_OF(bad_indexes));
    tcase_add_test(tests, only_the_data_folders_are_reached);
    return suite;
}
