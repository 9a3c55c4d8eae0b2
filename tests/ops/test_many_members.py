"""Exchanges that only a group of more than 16 members uses."""

import unittest

import numpy as np
from python.support import start_cluster


class ManyMembers(unittest.TestCase):
    def test_small_values_are_collected_by_one_member_and_16_bit_sums_run_in_f32(self):
        x = np.random.default_rng(0).normal(size=(5, 50)).astype(np.float32)
        x[1, 33] = np.nan
        with start_cluster(17) as cluster:
            cluster.put("x", x, placement="shard(1)")
            cluster.run("store whole, top = all_gather(x), all_reduce(amax(x, 1))")
            for member in 0, 9, 16:
                np.testing.assert_array_equal(cluster.get("whole", member=member), x)
                np.testing.assert_array_equal(cluster.get("top", member=member), x.max(1))
            np.testing.assert_array_equal(cluster.run("return argmax(x, 1)"), x.argmax(1))
            # Exact in f32, but a step of the sum in bf16 would lose the ones.
            terms = np.float32([[512] * 17] * 2 + [[1] * 17] * 13 + [[-512] * 17] * 2)
            text = """t = reshard(cast(terms, bf16), shard(0)); p = as_partial(t)
                      q = ones(17, dtype=bf16) @ t
                      return all_reduce(p), reduce_scatter(p), all_reduce(q)"""
            for total in cluster.run(text, terms=terms):
                np.testing.assert_array_equal(total, np.full(17, 13))
