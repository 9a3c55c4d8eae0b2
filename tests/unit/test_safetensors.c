#include <stdlib.h>
#include <string.h>

#include "proto/format/safetensors.h"
#include "tests/suite.h"

static struct arena arena;
static struct error error;
static struct safetensors_header header;

static void free_arena(void)
{
    arena_free(&arena);
}

/* Single quotes in `json` stand for double ones. */
static bool parse(const char *json, int64_t data_bytes)
{
    size_t length = strlen(json);
    unsigned char *head = arena_allocate(&arena, 1, 8 + length);
    for (size_t i = 0; i < 8; i++)
        head[i] = (unsigned char)(length >> 8 * i);
    for (size_t i = 0; i < length; i++)
        head[8 + i] = json[i] == '\'' ? '"' : json[i];
    return safetensors_parse(&arena, head, 8 + length, 8 + (int64_t)length + data_bytes, &header,
                             &error);
}

static void expect_cause(const char *cause)
{
    ck_assert_int_eq(error.code, ERROR_INVALID);
    ck_assert_msg(strstr(error.message, cause), "\"%s\" lacks \"%s\"", error.message, cause);
}

#define ENTRY(name, dtype, shape, range)                                                           \
    "'" name "':{'dtype':'" dtype "','shape':[" shape "],'data_offsets':[" range "]}"

START_TEST(entries_come_in_order_of_offset)
{
    const char *json = " {" ENTRY("late", "BF16", "2,3", "4,16") "," ENTRY(
        "scalar", "F32", "", "0,4") "," ENTRY("empty", "I64", "0,4", "4,4") "}  ";
    ck_assert_msg(parse(json, 16), "%s", error.message);
    ck_assert_uint_eq(header.count, 3);
    ck_assert_str_eq(header.entries[0].name, "scalar");
    ck_assert_int_eq(header.entries[0].shape.dims, 0);
    ck_assert_str_eq(header.entries[1].name, "empty");
    ck_assert_str_eq(header.entries[2].name, "late");
    ck_assert_int_eq(header.entries[2].dtype, DTYPE_BF16);
    ck_assert_str_eq(shape_text(&header.entries[2].shape).text, "[2, 3]");
    ck_assert_int_eq(header.entries[2].offset, 8 + strlen(json) + 4);
}
END_TEST

START_TEST(a_tied_weight_follows_its_entry)
{
    ck_assert(parse("{'__metadata__':{'b':'z','format':'z','c':'z','note':'hello','n':7}," ENTRY(
                        "z", "U8", "2", "0,2") "," ENTRY("c", "U8", "3", "2,5") "}",
                    5));
    ck_assert_uint_eq(header.count, 3);
    ck_assert_str_eq(header.entries[0].name, "z");
    ck_assert_str_eq(header.entries[1].name, "b");
    ck_assert_int_eq(header.entries[1].offset, header.entries[0].offset);
    ck_assert_int_eq(header.entries[1].shape.extent[0], 2);
    ck_assert_int_eq(header.entries[2].shape.extent[0], 3);
}
END_TEST

static const struct {
    const char *json;
    int64_t data_bytes;
    const char *cause;
} bad_headers[] = {
    {"{" ENTRY("a", "F32", "1000,1000", "0,4") "}", 4, "needs 4000000 bytes"},
    {"{" ENTRY("a", "F32", "4", "0,16") "}", 15, "cut off"},
    {"{" ENTRY("a", "F32", "4", "0,16") "}", -5, "cut off"},
    {"{" ENTRY("a", "F32", "4", "0,16") "}", 17, "1 stray bytes"},
    {"{" ENTRY("a", "U8", "4", "2,6") "}", 6, "hole of 2 bytes"},
    {"{" ENTRY("a", "U8", "4", "0,4") "," ENTRY("b", "U8", "4", "3,7") "}", 7, "overlap"},
    {"{" ENTRY("a", "U8", "4", "0,4") "," ENTRY("a", "U8", "4", "4,8") "}", 8, "twice"},
    {"{" ENTRY("a", "U8", "4294967296,4294967296", "0,0") "}", 0, "too large"},
    {"{" ENTRY("a", "U8", "1", "0,18446744073709551616") "}", 1, "too large"},
    {"{" ENTRY("a", "U8", "-1", "0,1") "}", 1, "negative"},
    {"{" ENTRY("a", "U8", "1.5", "0,1") "}", 1, "whole numbers"},
    {"{" ENTRY("a", "U8", "1", "1,0") "}", 1, "data_offsets"},
    {"{'a':3}", 0, "no dtype"},
    {"{'a':", 0, "not valid JSON"},
    {"{'\xff':1}", 0, "not UTF-8"},
};

START_TEST(a_bad_header_is_refused_by_cause)
{
    ck_assert(!parse(bad_headers[_i].json, bad_headers[_i].data_bytes));
    expect_cause(bad_headers[_i].cause);
}
END_TEST

static const char *const unusable_entries[][2] = {
    {ENTRY("a", "F4", "2,3", "0,3"), "\"F4\" is smaller than a byte"},
    {ENTRY("a", "F6_E2M3", "4", "0,3"), "smaller than a byte"},
    {ENTRY("a", "I24", "1", "0,3"), "\"I24\" is unknown"},
    {ENTRY("a", "U8", "1,1,1,1,1,1,1,1,3", "0,3"), "9 dims"},
};

START_TEST(a_tensor_that_cannot_be_held_spoils_no_other)
{
    const char *json =
        arena_format(&arena, "{%s," ENTRY("b", "F32", "1", "3,7") "}", unusable_entries[_i][0]);
    ck_assert_msg(parse(json, 7), "%s", error.message);
    ck_assert_ptr_nonnull(strstr(header.entries[0].obstacle, unusable_entries[_i][1]));
    ck_assert_ptr_null(header.entries[1].obstacle);
    ck_assert_int_eq(header.entries[1].offset, 8 + strlen(json) + 3);
    ck_assert(!parse(json, 6));
}
END_TEST

#define START(text) text, sizeof(text) - 1

static const struct {
    const char *start;
    size_t size;
    const char *cause;
} other_files[] = {
    {START(""), "empty"},
    {START("\x10\0\0"), "cut off"},
    {START("version https://git-lfs.github.com/spec/v1\noid sha256:"), "Git LFS pointer"},
    {START("PK\3\4\0\0\10\10\0\0\0\0"), "zip archive"},
    {START("\x80\2\x8a\nl\xfc\x9c\x46\xf9 j\xa8P\x19."), "pickle"},
    {START("\xef\xbb\xbf\r\n<!DOCTYPE html><html>"), "HTML"},
    {START("\x93NUMPY\1\0v\0{'descr'"), ".npy"},
    {START("\0\0\0\x10\0\0\0\0{\"a\""), "the limit is"},
    {START("\0\0\0\0\0\0\0\0\0\0\0\0"), "not a safetensors file"},
};

START_TEST(another_kind_of_file_is_named)
{
    size_t head_size, size = other_files[_i].size;
    ck_assert(
        !safetensors_head_size(other_files[_i].start, size, (int64_t)size, &head_size, &error));
    expect_cause(other_files[_i].cause);
}
END_TEST

START_TEST(a_length_may_look_like_a_pickle)
{
    size_t head_size;
    ck_assert(safetensors_head_size(START("\x80\2\0\0\0\0\0\0{\"a\""), 1000, &head_size, &error));
    ck_assert_uint_eq(head_size, 8 + 0x280);
}
END_TEST

START_TEST(a_built_header_is_the_known_text)
{
    struct safetensors_entry entries[] = {{"a\"", DTYPE_BOOL, {1, {3}}}, {"b", DTYPE_F32, {0}}};
    const char *json = "{\"__metadata__\":{\"format\":\"pt\"},"
                       "\"b\":{\"dtype\":\"F32\",\"shape\":[],\"data_offsets\":[0,4]},"
                       "\"a\\\"\":{\"dtype\":\"BOOL\",\"shape\":[3],\"data_offsets\":[4,7]}}    ";
    header = (struct safetensors_header){entries, 2};
    void *head;
    size_t size;
    int64_t file_bytes;
    ck_assert(safetensors_build(&arena, &header, &head, &size, &file_bytes, &error));
    ck_assert_uint_eq(size, 8 + strlen(json));
    ck_assert_mem_eq(head, "\x90\0\0\0\0\0\0\0", 8);
    ck_assert_mem_eq((char *)head + 8, json, strlen(json));
    ck_assert_int_eq(entries[0].offset, size + 4);
    ck_assert_int_eq(file_bytes, size + 7);
}
END_TEST

START_TEST(many_built_entries_are_aligned_and_read_back)
{
    size_t count = 100000, size;
    struct safetensors_header built = {ARENA_ARRAY(&arena, struct safetensors_entry, count), count};
    random_seed(1);
    for (size_t i = 0; i < count; i++)
        built.entries[i] = (struct safetensors_entry){arena_format(&arena, "%zu", i),
                                                      random_between(0, DTYPE_COUNT - 1),
                                                      {2, {random_between(0, 3), 3}}};
    void *head;
    int64_t file_bytes;
    ck_assert(safetensors_build(&arena, &built, &head, &size, &file_bytes, &error));
    ck_assert(safetensors_parse(&arena, head, size, file_bytes, &header, &error));
    ck_assert_uint_eq(header.count, count);
    size_t wrong = 0;
    for (size_t i = 0; i < count; i++) {
        const struct safetensors_entry *read = &header.entries[i];
        const struct safetensors_entry *given = &built.entries[strtoul(read->name, NULL, 10)];
        wrong += read->offset != given->offset || read->dtype != given->dtype ||
                 !shape_equal(&read->shape, &given->shape) ||
                 read->offset % dtype_size(read->dtype) != 0;
    }
    ck_assert_uint_eq(wrong, 0);
}
END_TEST

static const char *const bad_names[][2] = {
    {"a", "two tensors"}, {"__metadata__", "reserves"}, {"\xff", "not UTF-8"}};

START_TEST(a_name_that_cannot_be_written_is_refused)
{
    struct safetensors_entry entries[] = {{"a"}, {bad_names[_i][0]}};
    header = (struct safetensors_header){entries, 2};
    void *head;
    size_t size;
    int64_t file_bytes;
    ck_assert(!safetensors_build(&arena, &header, &head, &size, &file_bytes, &error));
    expect_cause(bad_names[_i][1]);
}
END_TEST

START_TEST(the_extension_has_any_letter_case)
{
    ck_assert(safetensors_is_path("/a/model.SafeTensors"));
    ck_assert(!safetensors_is_path("/a/model.safetensors.index.json"));
    ck_assert(!safetensors_is_path("safetensors"));
}
END_TEST

Suite *suite_build(void)
{
    Suite *suite = suite_create("safetensors");
    TCase *tests = suite_add_case(suite, "headers");
    tcase_add_checked_fixture(tests, NULL, free_arena);
    tcase_add_test(tests, entries_come_in_order_of_offset);
    tcase_add_test(tests, a_tied_weight_follows_its_entry);
    tcase_add_loop_test(tests, a_bad_header_is_refused_by_cause, 0, COUNT_OF(bad_headers));
    tcase_add_loop_test(tests, a_tensor_that_cannot_be_held_spoils_no_other, 0,
                        COUNT_OF(unusable_entries));
    tcase_add_loop_test(tests, another_kind_of_file_is_named, 0, COUNT_OF(other_files));
    tcase_add_test(tests, a_length_may_look_like_a_pickle);
    tcase_add_test(tests, a_built_header_is_the_known_text);
    tcase_add_test(tests, many_built_entries_are_aligned_and_read_back);
    tcase_add_loop_test(tests, a_name_that_cannot_be_written_is_refused, 0, COUNT_OF(bad_names));
    tcase_add_test(tests, the_extension_has_any_letter_case);
    return suite;
}
