"""submit, explain and job."""

import os
import signal

import numpy as np
from support import PATIENCE, CommandTest, wait_until

STORE = "store w = ones([4], placement=shard(0))"


class Jobs(CommandTest):
    def setUp(self):
        super().setUp()
        # The tests hold a job up by stopping an agent, which must not be given up meanwhile.
        self.env["TSHARD_HEARTBEAT_TIMEOUT"] = "10m"
        self.start_cluster(2)

    def test_inputs_numbers_and_tensors_are_bound(self):
        x, w = np.arange(6.0).reshape(2, 3), np.arange(12.0).reshape(4, 3)
        np.save(self.folder / "x=1.npy", x)
        self.put("odd `name`", w, "--placement", "shard(0)")
        line = [
            "submit",
            "-e",
            "y = linear(x, w) * half",
            "-e",
            "return y, ones([], dtype=i64) * n",
        ]
        line += ["--in=x=x=1.npy", "--bind=w=odd `name`", "--set=half=.5", f"--set=n={2**53 + 1}"]
        job = self.json(*line)
        self.assertEqual((type(job["job"]), job["state"]), (int, "done"))
        self.assertEqual(
            [(result["dtype"], result["shape"], result["data"]) for result in job["results"]],
            [("f64", [2, 4], (x @ w.T / 2).tolist()), ("i64", [], 2**53 + 1)],
        )
        self.assertEqual(self.ctl(*line, "--out", "y.npy", "--out", "n.npy"), ("", ""))
        np.testing.assert_array_equal(np.load(self.folder / "y.npy"), x @ w.T / 2)
        self.assertEqual(np.load(self.folder / "n.npy"), 2**53 + 1)

    def test_a_program_may_be_a_windows_file_or_a_pipe(self):
        (self.folder / "job.ts").write_bytes(b"\xef\xbb\xbfx = ones([])\r\n\r\nreturn x + 1\r\n")
        self.assertEqual(self.ctl("submit", "job.ts")[0], "2.0\n")
        self.assertEqual(self.ctl("submit", "-", feed="return ones([])")[0], "1.0\n")

    def test_a_bound_number_decides_how_many_files_are_needed(self):
        line = ["submit", "-e", "return batch_norm(ones(4, 2), zeros(2), ones(2), training=t)"]
        self.ctl(*line, "--set", "t=0", "--out", "y.npy")
        self.refused(*line, "--set", "t=1", "--out", "z.npy", saying="1 --out file for 3 results")
        self.assertEqual([path.name for path in self.folder.iterdir()], ["y.npy"])

    def test_nothing_is_stored_if_the_results_have_nowhere_to_go(self):
        line = ["submit", "--json", "-e", f"{STORE}; return w, w", "--out", "a.npy"]
        self.refused(*line, saying="1 --out file for 2 results")
        self.refused(*line, "--out", "missing/b.npy", saying="missing/b.npy: No such file")
        self.refused(*line, "--out", ".", saying="Is a directory")
        self.refused("submit", "-e", f"{STORE}; return w + nothing", saying="^error: 1:.*nothing")
        self.assertEqual((self.names(), list(self.folder.iterdir())), ([], []))

    def test_a_job_that_donates_needs_no_room_for_what_it_replaces(self):
        self.put("w", np.arange(8.0), "--placement", "shard(0)")
        line = ["--donate", "-e", "store w = w * 2"]
        self.assertEqual(
            {rank["peak_bytes"] for rank in self.json("explain", *line)["memory"]}, {0}
        )
        self.ctl("submit", *line)
        self.assertEqual(self.json("get", "w")["results"][0]["data"], list(range(0, 16, 2)))

    def test_a_wait_that_times_out_cancels_nothing(self):
        os.kill(self.pids[1], signal.SIGSTOP)
        job = int(self.ctl("submit", "--detach", "-e", f"{STORE}; return arange(1000000)")[0])
        self.refused("job", "wait", job, "--timeout", "50ms", saying="goes on", status=4)
        self.assertRegex(self.ctl("status")[0], rf"\n +{job} +program ")
        os.kill(self.pids[1], signal.SIGCONT)
        self.ctl("job", "wait", job, "--out", "y.npy")
        np.testing.assert_array_equal(np.load(self.folder / "y.npy"), np.arange(1000000))
        wait_until(lambda: self.memory_used() == 16)
        self.refused("job", "wait", job, "--out", "y.npy", saying="already fetched")
        self.assertRegex(self.ctl("job", "show", job)[0], r"state +done")
        self.assertIn(job, [entry["job"] for entry in self.json("job", "list")["jobs"]])
        self.refused("job", "show", job + 100, saying=str(job + 100))

    def test_a_deadline_a_cancel_and_ctrl_c_each_store_nothing(self):
        os.kill(self.pids[1], signal.SIGSTOP)
        self.refused("submit", "-e", STORE, "--timeout", "50ms", saying="^error: ", status=4)

        job = self.json("submit", "-e", STORE, "--detach")["job"]
        self.assertEqual(self.json("job", "cancel", job)["state"], "cancelled")
        self.refused("job", "wait", job, saying="cancelled")

        submit = self.start("submit", "-e", STORE)
        (active,) = wait_until(lambda: self.json("status")["jobs"])
        submit.send_signal(signal.SIGINT)
        self.assertEqual(submit.wait(PATIENCE), -signal.SIGINT)
        wait_until(lambda: self.json("job", "show", active["job"])["state"] == "cancelled")

        os.kill(self.pids[1], signal.SIGCONT)
        self.ctl("submit", "-e", "store after = ones([4], placement=shard(0))")
        self.assertEqual(self.names(), ["after"])

    def test_explain_compares_placements_and_runs_nothing(self):
        self.put("w", np.ones((512, 256), np.float32), "--placement", "shard(1)")
        np.save(self.folder / "x.npy", np.ones((8, 256), np.float32))
        line = ["explain", "-e", "store y = all_gather(linear(x, w))", "--in", "x=x.npy"]
        plan = self.json(*line)
        self.assertIn("gemm", [step["primitive"] for step in plan["steps"]])
        self.assertEqual([memory["rank"] for memory in plan["memory"]], [0, 1])
        self.assertGreater(min(plan["collectives"], plan["bytes_moved"], plan["seconds"]), 0)
        current = [way["placement"] for way in plan["alternatives"] if way["current"]]
        self.assertEqual(current, ["shard(1)"])
        self.assertRegex(self.ctl(*line)[0], r"(?s)estimated time.*gemm.*PEAK.*shard\(0\).*rates")
        self.assertEqual(self.names(), ["w"])

    def test_explain_prints_the_result_of_each_pass(self):
        self.put("w", np.ones((512, 256), np.float32), "--placement", "shard(1)")
        line = ["explain", "-e", "return relu(linear(ones(8, 256), w))"]
        listings = set()
        for name in "syntax", "graph", "placement", "steps", "fusion":
            with self.subTest(name):
                text = self.ctl(*line, "--pass", name)[0]
                self.assertEqual(self.json(*line, "--pass", name), {"listing": text})
                listings.add(text)
        self.assertEqual(len(listings - {""}), 5)
        self.refused(*line, "--pass", "lower", saying="lower.*syntax.*fusion")

    def test_a_pass_is_listed_though_a_later_one_refuses_the_program(self):
        line = ["explain", "-e", "return ones(2) @ ones(3)", "--pass"]
        self.assertIn("@", self.ctl(*line, "syntax")[0])
        self.refused(*line, "graph", saying=r"\[2\].*\[3\]")
        line = ["explain", "-e", "return ones(1000000, 1000000)", "--pass"]
        self.assertIn("f32[1000000, 1000000]", self.ctl(*line, "graph")[0])

    def test_a_name_in_a_listing_cannot_drive_the_terminal(self):
        name = "w\x1b[2J\u202e"
        self.put(name, np.ones(4, np.float32))
        line = ["explain", "-e", "return w + 1", "--bind", f"w={name}", "--pass", "graph"]
        self.assertIn(r"w\x1b[2J\u202e", self.ctl(*line)[0])
        self.assertTrue(self.ctl(*line, "--json")[0].removesuffix("\n").isprintable())
