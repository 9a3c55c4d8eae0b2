/* The catalog knows in which type a partial value's terms are held, whatever happens to its ranks.
 */
#include <signal.h>

#include "tests/cluster/support/checkpoint.h"

/* The value of each is 3, and rounding a term of the first two to bf16 makes that 1. The terms of
 * `exact` are held in bf16, so its record names no rounding, like those that older daemons wrote.
 */
static const char terms[] =
    "x = tensor([[512], [1], [-512], [1], [0], [1]], dtype=bf16, placement=[shard(0), replicate])\n"
    "g = ones_like(x); w = zeros(1, 1)\n"
    "store product = transpose(g) @ x\n"
    "store gradient = grad(linear(x, cast(w, bf16)), w, grad_output=g)\n"
    "store exact = as_partial(tensor([[[512]], [[3]], [[-512]]], dtype=bf16), axis=0)";

static void expect_threes(void)
{
    expect_equal("product", get("product"), ARRAY(DTYPE_BF16, SHAPE(1, 1), 3));
    expect_equal("gradient", get("gradient"), ARRAY(DTYPE_F32, SHAPE(1, 1), 3));
    expect_equal("exact", get("exact"), ARRAY(DTYPE_BF16, SHAPE(1, 1), 3));
}

START_TEST(terms_keep_their_type_through_a_restart_a_rebuild_and_a_drain)
{
    CLUSTER_START(6, .nodes = "aaaaab", .communicators = 3);
    RUN(terms, GROUP("mesh", SHAPE(3, 2), 0, 1, 2, 3, 4, 5));
    expect_threes();

    daemon_stop(SIGKILL);
    daemon_start("state");
    for (int rank = 0; rank < 6; rank++)
        await_rank(rank, "ready");
    expect_threes();

    /* The second time, the shards that were rebuilt first are the only ones of their terms. */
    for (int rank = 0; rank < 2; rank++) {
        agent_kill(rank);
        await_rank(rank, "down");
        agent_restart(rank);
        expect_threes();
    }

    MUST(tshard_node_drain(client, "node-b", NULL, NULL));
    expect_threes();
}
END_TEST

Suite *suite_build(void)
{
    Suite *suite = suite_create("terms");
    TCase *tests = cluster_add_case(suite, "terms");
    tcase_add_test(tests, terms_keep_their_type_through_a_restart_a_rebuild_and_a_drain);
    return suite;
}
