"""Exchanges that only a group of more than 16 members uses."""

import unittest

import numpy as np
from python.support import start_cluster


class ManyMembers(unittest.TestCase):
    def test_one_member_collects_and_broadcasts_what_is_small(self):
        x = np.random.default_rng(0).normal(size=(5, 50)).astype(np.float32)
        x[1, 33] = np.nan
        with start_cluster(17) as cluster:
            cluster.put("x", x, placement="shard(1)")
            cluster.run("store whole, top = all_gather(x), all_reduce(amax(x, 1))")
            for member in 0, 9, 16:
                np.testing.assert_array_equal(cluster.get("whole", member=member), x)
                np.testing.assert_array_equal(cluster.get("top", member=member), x.max(1))
            np.testing.assert_array_equal(cluster.run("return argmax(x, 1)"), x.argmax(1))
