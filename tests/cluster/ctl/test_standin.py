"""dev and doctor on the CUDA back end, over the host stand-in. No GPU is involved."""

from pathlib import Path

from support import BUILD, TSHARDCTL, CommandTest, parse_json


class Standin(CommandTest):
    def setUp(self):
        super().setUp()
        self.env["TSHARD_MODULE_DIR"] = str(BUILD / "tests" / "standin")
        self.env["TSHARD_STANDIN_MEMORY"] = "32GiB"

    def problems(self):
        findings = self.json("doctor", status=1)["findings"]
        return [finding for finding in findings if finding["severity"] == "problem"]

    def test_auto_takes_one_agent_for_each_gpu(self):
        self.env["TSHARD_STANDIN_DEVICES"] = "3"
        output, errors = self.ctl("dev", TSHARDCTL, "status", "--json")
        devices = [rank["device"] for rank in parse_json(output)["ranks"]]
        self.assertEqual(devices, ["cuda:0", "cuda:1", "cuda:2"])
        self.assertIn("3 agents on 3 GPUs", errors)

    def test_four_ranks_share_one_gpu(self):
        self.start_cluster(4, device="cuda")
        settings = [Path(f"/proc/{pid}/environ").read_text().split("\0") for pid in self.pids]
        hosts = {entry for entries in settings for entry in entries if "NCCL_HOSTID=" in entry}
        self.assertEqual(len(hosts), 4)
        limits = [rank["memory_limit"] for rank in self.json("status")["ranks"]]
        self.assertLessEqual(sum(limits), 32 << 30)
        self.assertEqual(self.json("bench", "all_reduce", "-b", "4K", "-e", "4K")["wrong"], 0)
        self.assertRegex(self.ctl("doctor")[0], "warning +gpu +ranks 0-3: they share")

    def test_doctor_names_two_agents_that_were_given_one_gpu(self):
        self.env["TSHARD_STANDIN_DEVICES"] = "3"
        self.start_cluster(3, device="cuda")
        self.add_agent("twin", "--device", "cuda:1")
        shared = [finding for finding in self.problems() if finding["check"] == "gpu"]
        self.assertEqual([finding["ranks"] for finding in shared], [[1, 3]])

    def test_doctor_narrows_a_failure_to_the_faulty_rank(self):
        self.env["TSHARD_STANDIN_DEVICES"] = "4"
        self.start_cluster(3, device="cuda")
        self.add_agent("faulty", "--device", "cuda:3", TSHARD_STANDIN_FAULT="sticky")
        self.assertEqual([finding["ranks"] for finding in self.problems()], [[3]])

    def test_doctor_reports_a_failure_that_does_not_come_back(self):
        self.env["TSHARD_STANDIN_DEVICES"] = "3"
        self.start_cluster(2, device="cuda")
        self.add_agent("faulty", "--device", "cuda:2", TSHARD_STANDIN_FAULT="nccl")
        (problem,) = self.problems()
        self.assertRegex(problem["text"], "not at others.*rank 2.*Connection closed")
        self.assertTrue(self.json("doctor")["healthy"])
