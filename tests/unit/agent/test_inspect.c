#include <stdio.h>
#include <string.h>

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

START_TEST(copies_share_a_fingerprint_and_fine_tunes_do_not)
{
    write_weights("data/a", "w", 100000, 'x');
    write_weights("data/copy", "w", 100000, 'x');
    write_weights("data/tuned", "w", 100000, 'y');
    uint64_t original = inspect("data/a", true)->files[0]->fingerprint;
    ck_assert_uint_eq(inspect("data/copy", false)->files[0]->fingerprint, original);
    ck_assert_uint_ne(inspect("data/tuned", false)->files[0]->fingerprint, original);
}
END_TEST

START_TEST(a_cached_model_is_read_through_its_links)
{
    make_folder("data/blobs");
    make_folder("data/snapshot");
    write_weights("data/blobs/1", "a", 4, 'x');
    write_weights("data/blobs/2", "b", 4, 'x');
    write_text("data/blobs/3", "\xef\xbb\xbf{\"metadata\":{\"total_size\":1,\"tied\":\"a\"},\r\n"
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

START_TEST(a_folder_says_what_it_holds)
{
    expect_refusal("data", ERROR_INVALID, "it holds nothing");
    write_text("data/pytorch_model.bin", "");
    expect_refusal("data", ERROR_INVALID, "pytorch_model.bin; a pickled");
    write_weights("data/model-00001-of-00002.safetensors", "half", 1, 'x');
    expect_refusal("data", ERROR_INVALID, "no model.safetensors.index.json");
    ck_assert_int_eq(rename("data/model-00001-of-00002.safetensors", "data/A.SAFETENSORS"), 0);
    write_text("data/._A.safetensors", "");
    ck_assert_str_eq(tensors_of("data"), "half:0");
    write_weights("data/b.safetensors", "b", 1, 'x');
    expect_refusal("data", ERROR_INVALID, "A.SAFETENSORS, b.safetensors");
    write_weights("data/model.safetensors", "usual", 1, 'x');
    ck_assert_str_eq(tensors_of("data"), "usual:0");
}
END_TEST

static const char *const bad_indexes[][2] = {
    {"{\"weight_map\":{\"a\":\"one\",\"z\":\"one\"}}", "\"z\" is missing from its file"},
    {"{\"weight_map\":{\"a\":\"two\",\"b\":\"one\"}}", "\"a\" is missing from its file"},
    {"{\"weight_map\":{\"a\":\"one\",\"z\":\"again\"}}", "\"a\" is in both"},
    {"{\"weight_map\":{\"a\":\"absent\"}}", "incomplete"},
    {"{\"weight_map\":{\"a\":\"../data/one\"}}", "within the index's folder"},
    {"{\"weight_map\":{\"a\":\"/one\"}}", "within the index's folder"},
    {"{\"weight_map\":{\"a\":1}}", "within the index's folder"},
    {"{\"weight_map\":{\"a\":\"pipe\"}}", "not a regular file"},
    {"{\"weight_map\":{\"a\":\"one\",\"a\":\"one\"}}", "duplicate"},
    {"{\"model_type\":\"gpt2\"}", "not an index"},
    {"{\"weight_map\":{", "not valid JSON"},
};

START_TEST(an_index_is_not_trusted)
{
    write_weights("data/one", "a", 1, 'x');
    write_weights("data/again", "a", 1, 'x');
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
    tcase_add_test(tests, copies_share_a_fingerprint_and_fine_tunes_do_not);
    tcase_add_test(tests, a_cached_model_is_read_through_its_links);
    tcase_add_test(tests, a_folder_says_what_it_holds);
    tcase_add_loop_test(tests, an_index_is_not_trusted, 0, COUNT_OF(bad_indexes));
    tcase_add_test(tests, only_the_data_folders_are_reached);
    return suite;
}
