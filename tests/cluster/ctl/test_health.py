"""bench and doctor."""

import os
import signal

from support import CommandTest

# For 3 members and 12000 bytes of f32: nccl-tests' count, and its ratio of busbw to algbw.
COLLECTIVES = {
    "all_reduce": (3000, 4 / 3),
    "reduce_scatter": (1000, 2 / 3),
    "reduce": (3000, 1),
    "all_gather": (1000, 2 / 3),
    "gather": (1000, 2 / 3),
    "scatter": (1000, 2 / 3),
    "broadcast": (3000, 1),
    "all_to_all": (1000, 2 / 3),
}
BRIEFLY = ["-n", 2, "-w", 1]


class Bench(CommandTest):
    def setUp(self):
        super().setUp()
        self.start_cluster(3)

    def test_every_collective_has_the_columns_of_nccl_tests(self):
        for name, (count, factor) in COLLECTIVES.items():
            with self.subTest(name):
                (row,) = self.json("bench", name, "-b", 12000, "-e", 12000, *BRIEFLY)["rows"]
                self.assertEqual((row["size"], row["count"], row["wrong"]), (12000, count, 0))
                self.assertAlmostEqual(row["algbw"] * row["time_us"], 12, places=4)
                self.assertAlmostEqual(row["busbw"] / row["algbw"], factor, places=4)

    def test_the_timed_job_does_every_iteration(self):
        self.json("bench", "broadcast", "-b", 12000, "-e", 12000, "-n", 7, "-w", 1)
        moved = [job["bytes_moved"] for job in self.json("job", "list")["jobs"]]
        self.assertEqual(max(moved), 7 * 2 * 12000)

    def test_every_type_and_reduction_is_right(self):
        line = ["bench", "all_reduce", "-b", "4K", "-e", "4K", "-d", "all", "-o", "all", *BRIEFLY]
        rows = self.json(*line)["rows"]
        self.assertEqual(len({(row["type"], row["redop"]) for row in rows if not row["wrong"]}), 30)

    def test_a_sweep_on_a_group_leaves_nothing(self):
        self.ctl("group", "create", "pair", "--ranks", "2,0")
        line = ["bench", "matmul", "-g", "pair", "-b", 1, "-e", "1M", "-f", 32, "-d", "half"]
        lines = self.ctl(*line, *BRIEFLY)[0].splitlines()
        rows = [line.split() for line in lines if not line.startswith("#")]
        self.assertEqual(
            [(row[1], row[2], row[-1]) for row in rows],
            [(side, "f16", "0") for side in ("4", "22", "128", "724")],
        )
        self.assertEqual((self.names(), self.memory_used()), ([], 0))


class Doctor(CommandTest):
    @staticmethod
    def ranks_with(report, severity, check):
        return [
            finding["ranks"]
            for finding in report["findings"]
            if (finding["severity"], finding["check"]) == (severity, check)
        ]

    def test_a_full_cluster_is_not_a_faulty_one(self):
        self.start_cluster(2, "--memory", "1B")
        self.assertEqual(self.ranks_with(self.json("doctor"), "warning", "collective"), [[0, 1]])

    def test_a_healthy_cluster_passes(self):
        self.start_cluster(3)
        self.ctl("group", "create", "pair", "--ranks", "2,0")
        report = self.json("doctor")
        self.assertTrue(report["healthy"])
        self.assertCountEqual(self.ranks_with(report, "ok", "collective"), [[0, 1, 2], [2, 0]])
        self.assertRegex(self.ctl("doctor")[0], r"(?s)ok +libraries +ranks 0-2: .*\n0 problems")

    def test_a_stopped_rank_is_named_and_hides_no_other(self):
        self.start_cluster(4)
        os.kill(self.pids[2], signal.SIGSTOP)
        report = self.json("doctor", status=1)
        self.assertFalse(report["healthy"])
        self.assertEqual(self.ranks_with(report, "problem", "agents"), [[2]])
        self.assertEqual(self.ranks_with(report, "ok", "libraries"), [[0, 1, 3]])
        self.assertEqual(self.ranks_with(report, "ok", "collective"), [[0, 1, 3]])
        for finding in report["findings"]:
            self.assertEqual(finding["severity"] == "ok", not finding["fix"])
