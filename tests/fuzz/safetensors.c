/* An input is a byte that gives the size of a file's data, then the file's JSON. It is also tried
 * as the raw start of a file. Every entry that is accepted must lie within the data. */
#include <endian.h>
#include <string.h>

#include "proto/format/safetensors.h"
#include "tests/fuzz/fuzz.h"

static void try_file(const uint8_t *start, size_t size, int64_t file_bytes)
{
    struct arena arena = {0};
    struct error error = {0};
    struct safetensors_header header;
    size_t head_size;
    if (!safetensors_head_size(start, size, file_bytes, &head_size, &error)) {
        REQUIRE(error.code && error.message[0], "a refusal has a cause");
        return;
    }
    REQUIRE((int64_t)head_size <= file_bytes, "the header is within the file");
    if (head_size <= size &&
        safetensors_parse(&arena, start, head_size, file_bytes, &header, &error)) {
        int64_t previous = (int64_t)head_size;
        for (size_t i = 0; i < header.count; i++) {
            const struct safetensors_entry *entry = &header.entries[i];
            int64_t bytes = shape_volume(&entry->shape) * dtype_size(entry->dtype);
            REQUIRE(entry->offset >= previous && entry->offset + bytes <= file_bytes, entry->name);
            previous = entry->offset;
        }
    }
    arena_free(&arena);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    try_file(data, size, (int64_t)size);
    if (size == 0)
        return 0;
    uint64_t length = htole64(size - 1);
    size_t head_size = sizeof length + size - 1;
    uint8_t *head = heap_allocate(head_size, 1);
    memcpy(head, &length, sizeof length);
    memcpy(head + sizeof length, data + 1, size - 1);
    try_file(head, head_size, (int64_t)head_size + data[0]);
    free(head);
    return 0;
}

void fuzz_make_seeds(struct arena *arena, void (*add)(const void *data, size_t size))
{
    static const char tied[] =
        "\x20{\"__metadata__\":{\"format\":\"pt\",\"head\":\"w\"},"
        "\"w\":{\"dtype\":\"F32\",\"shape\":[2,3],\"data_offsets\":[0,24]},"
        "\"s\":{\"dtype\":\"I64\",\"shape\":[],\"data_offsets\":[24,32]},"
        "\"\\u00e9\":{\"dtype\":\"BF16\",\"shape\":[0,4294967296],\"data_offsets\":[32,32]}}  ";
    add(tied, sizeof tied - 1);
    for (int dtype = 0; dtype < DTYPE_COUNT; dtype += 3) {
        struct safetensors_entry entries[] = {{"a", dtype, {2, {2, 3}}}, {"b", DTYPE_U8, {1, {5}}}};
        struct safetensors_header header = {entries, COUNT_OF(entries)};
        struct error error;
        void *head;
        size_t size;
        int64_t file_bytes;
        REQUIRE(safetensors_build(arena, &header, &head, &size, &file_bytes, &error),
                error.message);
        /* The last byte of the length field makes way for the size of the data. */
        uint8_t *input = (uint8_t *)head + sizeof(uint64_t) - 1;
        input[0] = file_bytes - size;
        add(input, size - sizeof(uint64_t) + 1);
    }
}
