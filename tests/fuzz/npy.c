/* An input is the start of a .npy file. A header that is accepted must survive being rewritten. */
#include "proto/format/npy.h"
#include "tests/fuzz/fuzz.h"

static void check_rewritten(const struct npy_header *header)
{
    struct arena arena = {0};
    struct error error = {0};
    struct npy_header again;
    void *head;
    size_t size;
    REQUIRE(npy_build(&arena, header->dtype, &header->shape, &head, &size, &error), error.message);
    REQUIRE(npy_parse(head, size, &again, &error), error.message);
    REQUIRE(again.dtype == header->dtype && shape_equal(&again.shape, &header->shape), "rewritten");
    arena_free(&arena);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct error error = {0};
    struct npy_header header;
    size_t head_size;
    if (!npy_parse(data, size, &header, &error)) {
        REQUIRE(error.code && error.message[0], "a refusal has a cause");
        return 0;
    }
    REQUIRE(npy_head_size(data, size, &head_size, &error), error.message);
    REQUIRE(head_size <= size && header.offset == (int64_t)head_size, "the data follows the head");
    REQUIRE(!npy_check_size(&header, npy_file_bytes(&header) - 1, &error), "a file is cut off");
    check_rewritten(&header);
    return 0;
}

void fuzz_make_seeds(struct arena *arena, void (*add)(const void *data, size_t size))
{
    static const char foreign[] = "\x93NUMPY\2\0\x3c\0\0\0"
                                  "{\"shape\": (2L, 3L), 'fortran_order': True, 'descr': '>i4', }";
    add(foreign, sizeof foreign - 1);
    for (int dtype = 0; dtype < DTYPE_COUNT; dtype++) {
        const struct shape shape = {dtype % 5, {3, 70000, 1, 0}};
        struct error error;
        void *head;
        size_t size;
        if (npy_build(arena, dtype, &shape, &head, &size, &error))
            add(head, size);
    }
}
