"""node, and dev --spares."""

import os
import re
import signal
import time

import numpy as np
from support import CommandTest, wait_until

W = np.arange(24, dtype=np.float32).reshape(6, 4)


class Nodes(CommandTest):
    def nodes(self):
        return {node["name"]: node for node in self.json("node", "list")["nodes"]}

    def holders(self):
        return [shard["rank"] for shard in self.json("tensor", "show", "w")["shards"]]

    def expect_w(self):
        self.assertEqual(self.json("submit", "-e", "return w")["results"][0]["data"], W.tolist())

    def test_a_spare_of_dev_takes_over(self):
        self.start_cluster(2, "--spares", 1)
        self.assertEqual([r["spare"] for r in self.json("status")["ranks"]], [False, False, True])
        self.assertNotIn("leaves out", self.ctl("status")[0])
        self.put("w", W, "--placement", "shard(0)")
        self.ctl("save", "w.safetensors")
        os.kill(self.pids[0], signal.SIGKILL)
        wait_until(lambda: self.holders() == [2, 1])
        self.expect_w()
        node = self.nodes()["localhost"]
        self.assertEqual((node["state"], node["down"], node["spares"]), ("degraded", [0], [0]))
        self.assertIn("rebuild", [job["kind"] for job in self.json("job", "list")["jobs"]])

    def test_a_tensor_that_a_spare_cannot_get_back_is_lost_since_the_death(self):
        self.start_cluster(2, "--spares", 1)
        self.put("w", W, "--placement", "shard(0)")
        killed = time.monotonic()
        os.kill(self.pids[0], signal.SIGKILL)
        wait_until(lambda: self.holders() == [2, 1])
        seconds = re.search(r'"w" lost for ([0-9.]+) s:', self.ctl("status")[0])
        self.assertIsNotNone(seconds)
        # The age is rounded to three digits.
        self.assertLessEqual(float(seconds[1]), (time.monotonic() - killed) * 1.01 + 0.01)

    def test_drain_undrain_and_remove(self):
        self.start_cluster(1)
        agent = self.add_agent("far", "--device", "cpu", "--node", "far host")
        self.put("w", W, "--placement", "shard(0)")
        self.assertIn("48 B", self.ctl("node", "drain", "far host")[1])
        self.assertEqual(self.holders(), [0])
        self.assertRegex(self.ctl("node", "list")[0], r"far host +drained +1 ")
        self.refused("node", "drain", "localhost", saying="no rank left")
        self.refused("node", "drain", "localhots", saying='no node "localhots".*localhost')
        self.refused("node", "remove", "far host", saying="stop its agents")
        self.assertEqual(self.json("node", "undrain", "far host")["state"], "done")
        self.assertEqual(self.holders(), [0, 1])
        for _ in range(2):
            self.ctl("node", "drain", "far host")
        agent.terminate()
        wait_until(lambda: self.nodes()["far host"]["down"])
        self.ctl("node", "remove", "far host")
        self.assertEqual(list(self.nodes()), ["localhost"])
        self.expect_w()
