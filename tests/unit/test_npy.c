#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proto/format/npy.h"
#include "tests/suite.h"

#define DICT(type, order, shape)                                                                   \
    "{'descr': " type ", 'fortran_order': " order ", 'shape': " shape ", }"

struct file {
    char bytes[512];
    size_t size;
};

static struct file make_file(int version, const char *dict)
{
    struct file file = {"\x93NUMPY"};
    size_t offset = version == 1 ? 10 : 12;
    file.bytes[6] = (char)version;
    file.size = offset + sprintf(file.bytes + offset, "%s   \n", dict);
    file.bytes[8] = (char)(file.size - offset);
    return file;
}

/* From a block of exactly `size` bytes, so that a sanitizer sees any read past the end. */
static bool parse(const void *bytes, size_t size, struct npy_header *header, struct error *error)
{
    void *exact = memcpy(heap_allocate(size, 1), bytes, size);
    bool parsed = npy_parse(exact, size, header, error);
    free(exact);
    return parsed;
}

static void assert_refused(const void *bytes, size_t size, const char *cause)
{
    struct npy_header header;
    struct error error;
    ck_assert(!parse(bytes, size, &header, &error));
    ck_assert_int_eq(error.code, ERROR_INVALID);
    ck_assert_msg(strstr(error.message, cause), "\"%s\" lacks \"%s\"", error.message, cause);
}

static const struct {
    const char *dict, *dtype, *shape;
    bool big_endian, fortran_order;
} accepted[] = {
    {DICT("'<f8'", "False", "(2, 3)"), "f64", "[2, 3]"},
    {DICT("'>f4'", "True", "(2, 3, 4)"), "f32", "[2, 3, 4]", true, true},
    {DICT("'<f2'", "False", "()"), "f16", "[]"},
    {DICT("'<i8'", "False", "(2L, 3L)"), "i64", "[2, 3]"},
    {DICT("'=i4'", "False", "(7,)"), "i32", "[7]"},
    {DICT("'>i2'", "False", "(0, 4)"), "i16", "[0, 4]", true},
    {DICT("'>i1'", "False", "(1,)"), "i8", "[1]"},
    {DICT("'<u8'", "False", "(1,)"), "u64", "[1]"},
    {DICT("'<u4'", "False", "(1,)"), "u32", "[1]"},
    {DICT("u'<u2'", "False", "(1,)"), "u16", "[1]"},
    {DICT("'|u1'", "False", "(65536, 32769)"), "u8", "[65536, 32769]"},
    {DICT("'|b1'", "False", "(1, 1, 1, 1, 1, 1, 1, 2)"), "bool", "[1, 1, 1, 1, 1, 1, 1, 2]"},
    {"{\"shape\":(5,6,),\"fortran_order\":True,\"descr\":\">c8\"}", "c64", "[5, 6]", true, true},
};

START_TEST(every_version_type_and_order_is_read)
{
    for (int version = 1; version <= 3; version++) {
        struct file file = make_file(version, accepted[_i].dict);
        struct npy_header header;
        struct error error;
        ck_assert_msg(parse(file.bytes, file.size, &header, &error), "%s", error.message);
        struct shape_text shape = shape_text(&header.shape);
        ck_assert_str_eq(dtype_name(header.dtype), accepted[_i].dtype);
        ck_assert_str_eq(shape.text, accepted[_i].shape);
        ck_assert_int_eq(header.big_endian, accepted[_i].big_endian);
        ck_assert_int_eq(header.fortran_order, accepted[_i].fortran_order);
        ck_assert_int_eq(header.offset, file.size);
    }
}

static const struct {
    const char *dict, *cause;
} refused[] = {
    {DICT("'|O'", "False", "(2,)"), "pickle"},
    {DICT("'<U12'", "False", "(2,)"), "strings"},
    {DICT("'|S3'", "False", "(2,)"), "strings"},
    {DICT("[('a', '<i4')]", "False", "(2,)"), "structured"},
    {DICT("'<M8[ns]'", "False", "(2,)"), "dates"},
    {DICT("'<V2'", "False", "(2,)"), "bfloat16"},
    {DICT("'<c16'", "False", "(2,)"), "complex64"},
    {DICT("'<f16'", "False", "(2,)"), "float64"},
    {DICT("''", "False", "(2,)"), "unknown"},
    {DICT("'<f4'", "False", "(-2,)"), "negative"},
    {DICT("'<f4'", "False", "(1, 1, 1, 1, 1, 1, 1, 1, 1)"), "9 dims"},
    {DICT("'<f4'", "False", "(4294967296, 4294967296)"), "too large"},
    {DICT("'<f4'", "False", "(18446744073709551617,)"), "too large"},
    {DICT("'<f4'", "False", "(2.5,)"), "malformed"},
    {DICT("'<f4'", "0", "(2,)"), "malformed"},
    {DICT("'<f4\033'", "False", "(2,)"), "malformed"},
    {DICT("'<f4'", "False", "(2,), 'shape': (3,)"), "malformed"},
    {DICT("'<f4'", "False", "(2,)") " x", "malformed"},
    {"{'descr': '<f4', 'shape': (2,)}", "lacks"},
};

START_TEST(a_header_is_refused_by_cause)
{
    struct file file = make_file(1, refused[_i].dict);
    assert_refused(file.bytes, file.size, refused[_i].cause);
}

START_TEST(another_kind_of_file_is_named)
{
    assert_refused("", 0, "empty");
    assert_refused("PK\3\4", 4, ".npz");
    assert_refused("\x80\4\x95", 3, "pickle");
    assert_refused("version https://git-lfs.github.com", 34, "Git LFS");
    assert_refused("\x80\0\0\0\0\0\0\0{\"a\":", 13, "safetensors");
    assert_refused("1,2,3\n", 6, "not a .npy file");
    assert_refused("\x93NUMPY\4\0\0\0\0\0", 12, "version 4.0");
    assert_refused("\x93NUMPY\2\0\xff\xff\xff\xff", 12, "limit");
}

START_TEST(a_file_must_end_with_its_data)
{
    struct file file = make_file(2, DICT("'<f4'", "False", "(65536, 32769)"));
    for (size_t size = 1; size < file.size; size++)
        assert_refused(file.bytes, size, "cut off");
    struct npy_header header;
    struct error error;
    ck_assert(parse(file.bytes, file.size, &header, &error));
    int64_t whole = (int64_t)file.size + 8590196736;
    ck_assert(npy_check_size(&header, whole, &error));
    ck_assert(!npy_check_size(&header, whole - 1, &error));
    ck_assert_ptr_nonnull(strstr(error.message, "cut off"));
    ck_assert(!npy_check_size(&header, whole + 1, &error));
    ck_assert_ptr_nonnull(strstr(error.message, "trailing"));
}

static const struct {
    enum dtype dtype;
    struct shape shape;
    const char *dict;
} written[] = {
    {DTYPE_F32, {2, {64, 512}}, DICT("'<f4'", "False", "(64, 512)")},
    {DTYPE_BOOL, {1, {0}}, DICT("'|b1'", "False", "(0,)")},
    {DTYPE_C64, {0}, DICT("'<c8'", "False", "()")},
};

START_TEST(a_header_is_written_as_numpy_writes_it)
{
    struct arena arena = {0};
    struct error error;
    void *head;
    size_t size;
    ck_assert(npy_build(&arena, written[_i].dtype, &written[_i].shape, &head, &size, &error));
    char expected[129] = "\x93NUMPY\1\0v";
    sprintf(expected + 10, "%-117s\n", written[_i].dict);
    ck_assert_uint_eq(size, 128);
    ck_assert_mem_eq(head, expected, size);
    arena_free(&arena);
}

START_TEST(a_type_that_numpy_lacks_is_sent_to_safetensors)
{
    struct arena arena = {0};
    struct error error;
    void *head;
    size_t size;
    ck_assert(!npy_build(&arena, DTYPE_F8_E4M3, &(struct shape){0}, &head, &size, &error));
    ck_assert_ptr_nonnull(strstr(error.message, ".safetensors"));
}

Suite *suite_build(void)
{
    Suite *suite = suite_create("npy");
    TCase *reading = suite_add_case(suite, "reading");
    tcase_add_loop_test(reading, every_version_type_and_order_is_read, 0, COUNT_OF(accepted));
    tcase_add_loop_test(reading, a_header_is_refused_by_cause, 0, COUNT_OF(refused));
    tcase_add_test(reading, another_kind_of_file_is_named);
    tcase_add_test(reading, a_file_must_end_with_its_data);
    TCase *writing = suite_add_case(suite, "writing");
    tcase_add_loop_test(writing, a_header_is_written_as_numpy_writes_it, 0, COUNT_OF(written));
    tcase_add_test(writing, a_type_that_numpy_lacks_is_sent_to_safetensors);
    return suite;
}
