#include <string.h>

#include "proto/base/arena.h"
#include "tests/suite.h"

START_TEST(a_reset_arena_gives_zeroed_memory_and_stops_growing)
{
    enum {
        ITEM_BYTES = 1000
    };
    static const char zeros[ITEM_BYTES];
    struct arena arena = {0};
    size_t bytes[8];
    for (size_t round = 0; round < COUNT_OF(bytes); round++) {
        for (int i = 0; i < 50; i++) {
            char *item = arena_allocate(&arena, 1, ITEM_BYTES);
            ck_assert_mem_eq(item, zeros, ITEM_BYTES);
            memset(item, 0xff, ITEM_BYTES);
        }
        bytes[round] = arena.bytes;
        arena_reset(&arena);
    }
    ck_assert_uint_eq(bytes[7], bytes[6]);
    arena_allocate(&arena, 1, 8 << 20);
    arena_reset(&arena);
    ck_assert_uint_eq(arena.bytes, 0);
}
END_TEST

Suite *suite_build(void)
{
    Suite *suite = suite_create("arena");
    tcase_add_test(suite_add_case(suite, "reset"),
                   a_reset_arena_gives_zeroed_memory_and_stops_growing);
    return suite;
}
