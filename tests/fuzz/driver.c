/* Runs a fuzz target without libFuzzer: on its seeds, then on seeded mutations of them.
 *
 *   fuzz_NAME COUNT           TSHARD_TEST_SEED chooses other mutations
 *   fuzz_NAME --seeds FOLDER  only writes the seeds there, as a corpus to start from */
#include <string.h>

#include "tests/fuzz/fuzz.h"

enum {
    MAX_EDITS = 3,
    MAX_SPAN = 24
};

static struct arena arena;
static struct seed {
    const uint8_t *data;
    size_t size;
} * seeds;
static size_t seed_count;
static unsigned short generator[3];

static void add_seed(const void *data, size_t size)
{
    *ARENA_APPEND(&arena, seeds, seed_count) = (struct seed){data, size};
}

static size_t below(size_t limit)
{
    return limit ? (size_t)nrand48(generator) % limit : 0;
}

/* Changes a byte, cuts a span, or inserts one from any seed. Gives the new size. */
static size_t edit(uint8_t *data, size_t size)
{
    const struct seed *donor = &seeds[below(seed_count)];
    size_t at = below(size);
    size_t from = below(donor->size);
    size_t span = 1 + below(MAX_SPAN);
    switch (below(5)) {
    case 0:
        span = span < size - at ? span : size - at;
        memmove(data + at, data + at + span, size - at - span);
        return size - span;
    case 1:
        span = span < donor->size - from ? span : donor->size - from;
        memmove(data + at + span, data + at, size - at);
        memcpy(data + at, donor->data + from, span);
        return size + span;
    case 2:
        data[at] = below(256);
        return size;
    default:
        data[at] ^= 1 << below(3);
        return size;
    }
}

static void try_seed(const struct seed *seed, size_t edits)
{
    size_t size = seed->size;
    uint8_t *data = heap_allocate(size + edits * MAX_SPAN, 1);
    memcpy(data, seed->data, size);
    while (edits-- > 0)
        size = edit(data, size);
    /* With no room after it, so that a sanitizer sees a read past its end. */
    uint8_t *input = memcpy(heap_allocate(size, 1), data, size);
    LLVMFuzzerTestOneInput(input, size);
    free(input);
    free(data);
}

static void write_seeds(const char *folder)
{
    for (size_t i = 0; i < seed_count; i++) {
        const char *path = arena_format(&arena, "%s/seed-%zu", folder, i);
        FILE *file = fopen(path, "wb");
        REQUIRE(file, path);
        REQUIRE(fwrite(seeds[i].data, 1, seeds[i].size, file) == seeds[i].size, path);
        REQUIRE(fclose(file) == 0, path);
    }
}

int main(int count, char **arguments)
{
    fuzz_make_seeds(&arena, add_seed);
    if (count == 3 && strcmp(arguments[1], "--seeds") == 0) {
        write_seeds(arguments[2]);
        return 0;
    }
    long inputs = count == 2 ? strtol(arguments[1], NULL, 10) : 0;
    if (inputs <= 0) {
        fprintf(stderr, "usage: %s COUNT | --seeds FOLDER\n", arguments[0]);
        return 2;
    }
    const char *shift = getenv("TSHARD_TEST_SEED");
    generator[2] = shift ? strtoul(shift, NULL, 10) : 0;
    for (size_t i = 0; i < seed_count; i++)
        try_seed(&seeds[i], 0);
    for (long i = 0; i < inputs; i++) {
        const struct seed *seed = &seeds[below(seed_count)];
        try_seed(seed, 1 + below(MAX_EDITS));
    }
    printf("%zu seeds and %ld mutations passed\n", seed_count, inputs);
    return 0;
}
