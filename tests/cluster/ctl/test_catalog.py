"""status, group and tensor."""

import os
import signal

import numpy as np
from support import PATIENCE, CommandTest, parse_json, wait_until

MESH = """
            0:3                3:5
    +------------------+------------------+
0:3 |     member 0     |     member 1     |
    +------------------+------------------+
3:5 |     member 2     |     member 3     |
    +------------------+------------------+
"""


class Catalog(CommandTest):
    def setUp(self):
        super().setUp()
        self.start_cluster(4)

    def drawing(self, shape, placement, group="default"):
        self.put(f"t{len(self.names())}", np.zeros(shape), "-p", placement, "--group", group)
        return self.ctl("tensor", "show", self.names()[-1])[0]

    def test_status_folds_alike_ranks_and_names_the_odd_one_out(self):
        status = self.json("status", "--wait-ranks", 4)
        keys = {"rank", "name", "node", "device", "state", "pid", "memory_used", "memory_limit"}
        self.assertLessEqual(keys, status["ranks"][0].keys())
        groups = [(group["name"], group["ranks"], group["state"]) for group in status["groups"]]
        self.assertEqual(groups, [("default", [0, 1, 2, 3], "ready")])
        self.assertRegex(self.ctl("status")[0], r"\n0-3 +localhost +cpu +ready ")
        self.assertRegex(self.ctl("status", "--all")[0], rf"\n3 +rank-3 .* {self.pids[3]} ")
        self.refused("status", "--wait-ranks=5", "--timeout=50ms", saying="4 of 5", status=4)

        os.kill(self.pids[2], signal.SIGKILL)
        wait_until(lambda: self.json("status")["ranks"][2]["state"] == "down")
        self.assertRegex(self.ctl("status")[0], r"(?s)\n0-1,3 .* ready .*\n2 +localhost +cpu +down")

    def test_watch_prints_a_document_a_line(self):
        watch = self.start("status", "--watch", "--json")
        self.assertEqual(parse_json(watch.stdout.readline())["tensor_count"], 0)
        self.put("w", np.ones(2))
        wait_until(lambda: parse_json(watch.stdout.readline())["tensor_count"] == 1)
        watch.terminate()
        self.assertEqual(watch.wait(PATIENCE), -signal.SIGTERM)

    def test_groups(self):
        created = self.json("group", "create", "g", "--ranks", "3,2,0-1", "--mesh", "2x2")
        self.assertEqual((created["ranks"], created["mesh"]), ([3, 2, 0, 1], [2, 2]))
        self.assertEqual(self.json("group", "show", "g"), created)
        self.assertRegex(self.ctl("group", "show", "g")[0], r"\n +2 +\[1, 0\] +0 +rank-0")
        self.assertRegex(self.ctl("group", "list")[0], r"\ng +3,2,0-1 +2x2 +ready")
        self.assertEqual(len(self.json("group", "create", "pair", "--size", 2)["ranks"]), 2)
        self.ctl("group", "delete", "g")
        self.refused("group", "show", "g", saying='no group "g"')
        names = {group["name"] for group in self.json("group", "list")["groups"]}
        self.assertEqual(names, {"default", "pair"})

    def test_tensors_are_listed_shown_and_deleted(self):
        self.put("a.w", np.zeros((5, 10), np.float32), "--placement", "shard(0)")
        self.put("b", np.zeros(1))
        tensor = self.json("tensor", "show", "a.w")
        self.assertEqual(
            [tensor[key] for key in ("name", "dtype", "shape", "group", "placement", "state")],
            ["a.w", "f32", [5, 10], "default", "shard(0)", "ready"],
        )
        self.assertEqual(
            [(s["member"], s["rank"], s["offset"][0], s["shape"]) for s in tensor["shards"]],
            [(0, 0, 0, [2, 10]), (1, 1, 2, [2, 10]), (2, 2, 4, [1, 10]), (3, 3, 5, [0, 10])],
        )
        self.assertEqual(self.json("tensor", "list", "a.*"), {"tensors": [tensor]})
        self.refused("tensor", "delete", "b", "c", saying='"c"')
        self.ctl("tensor", "delete", "a.*")
        self.assertEqual(self.names(), ["b"])

    def test_the_grid(self):
        self.ctl("group", "create", "mesh", "--size", 4, "--mesh", "2x2")
        self.assertIn(MESH, self.drawing((5, 5), "[shard(0), shard(1)]", "mesh"))
        self.assertRegex(
            self.drawing(6, "[partial(sum), shard(0)]", "mesh"),
            r"members 0,2 +\| +members 1,3 +\|\n\| +partial\(sum\) +\| +partial\(sum\)",
        )
        self.assertRegex(self.drawing((), "on(2)"), r"\| +member 2 +\|")
        self.assertRegex(self.drawing((2, 3), "replicate"), r"\| +members 0-3 +\|")
        self.assertRegex(self.drawing(2, "shard(0)"), r"(?s)member 1 +\|\n.*\n2-3 .*empty")
        self.assertNotIn("+-", self.drawing((0, 3), "shard(1)"))
        boxes = "boxes(offsets=[[0,0,0],[1,0,0],[1,1,0],[1,1,1]], "
        boxes += "sizes=[[1,2,2],[1,1,2],[1,1,1],[1,1,1]])"
        self.assertRegex(
            self.drawing((2, 2, 2), boxes),
            r"(?s)at 0:1 of dim 0.*\| +member 0 +\|.*at 1:2 of dim 0.*member 2 +\| +member 3",
        )

    def test_only_our_own_escapes_reach_a_terminal(self):
        self.ctl("submit", "-e", "store w = ones([2]) # \x1b]0;title\x07")
        for line in ["job", "list"], ["tensor", "show", "\x1b]0;title\x07"], ["status"]:
            screen = self.read_terminal(self.start_on_terminal(*line)[1])
            self.assertRegex(screen, rb"\x1b\[[\d;]+m")
            self.assertNotRegex(screen, rb"\x1b[^\[]|\x07")
        self.assertNotIn("\x1b", self.ctl("status")[0] + self.ctl("job", "list")[0])

    def test_a_shard_has_the_size_that_its_rank_holds(self):
        x, w = (f"ones([{rows}, 256], dtype=bf16, placement=shard(1))" for rows in (16, 32))
        self.ctl("submit", "-e", f"store p = linear({x}, {w})")
        tensor = self.json("tensor", "show", "p")
        self.assertEqual((tensor["placement"], tensor["bytes"]), ("partial(sum)", 16 * 32 * 2))
        self.assertEqual({shard["bytes"] for shard in tensor["shards"]}, {16 * 32 * 4})
        self.assertRegex(self.ctl("tensor", "show", "p")[0], r"\[16, 32\] +2\.0 KiB\n")
