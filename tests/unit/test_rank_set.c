/* Sets of ranks. */
#include <string.h>

#include "daemon/cluster/core/rank_set.h"
#include "tests/suite.h"

START_TEST(sets_are_equal_by_their_ranks_alone)
{
    struct rank_set plain = {0}, other;
    /* An initializer need not clear the padding. */
    memset(&other, 0xa5, sizeof other);
    memset(other.words, 0, sizeof other.words);
    other.used = 0;
    ck_assert(rank_set_is_empty(&other));
    rank_set_add(&plain, 3);
    rank_set_add(&other, 3);
    ck_assert(rank_sets_equal(&plain, &other));
    ck_assert(!rank_set_is_empty(&other));
    rank_set_add(&other, MAX_RANKS - 1);
    ck_assert(!rank_sets_equal(&plain, &other));
}
END_TEST

Suite *suite_build(void)
{
    Suite *suite = suite_create("rank_set");
    tcase_add_test(suite_add_case(suite, "rank_set"), sets_are_equal_by_their_ranks_alone);
    return suite;
}
