"""`job trace`, and the slowest rank of `job show`."""

from itertools import pairwise

from model import DaemonTest
from support import CommandTest, parse_json

SUM = "p = rand([64], placement=partial(sum), seed=1)\nstore y = all_reduce(p)"


def tracks(timeline):
    """The slices of each (rank's name, track's name), in the order that they were written."""
    events = parse_json(timeline)["traceEvents"]
    names = {e["tid"]: e["args"]["name"] for e in events if e["ph"] == "M"}
    assert len(names) == sum(e["ph"] == "M" for e in events) and 0 not in names
    slices = {}
    for event in events:
        if event["ph"] == "X":
            slices.setdefault((names[event["pid"]], names[event["tid"]]), []).append(event)
    return slices


class RealRanks(CommandTest):
    def test_any_job_that_ran_has_a_timeline(self):
        self.start_cluster(2)
        job = self.json("submit", "-e", SUM)
        timeline, notes = self.ctl("job", "trace", job["job"])
        self.assertEqual(notes, "")
        slices = tracks(timeline)
        self.assertEqual(len(slices), 4)
        for rank in "rank 0 (localhost, cpu)", "rank 1 (localhost, cpu)":
            (collective,) = slices[rank, "collectives"]
            self.assertEqual(collective["name"], "all_reduce, line 2: all_reduce")
            self.assertRegex(slices[rank, "compute"][0]["name"], r"^\w+, line \d: ")
            steps = sorted([collective, *slices[rank, "compute"]], key=lambda step: step["ts"])
            for before, after in pairwise(steps):
                self.assertAlmostEqual(before["ts"] + before["dur"], after["ts"], delta=0.002)
            self.assertLessEqual(sum(step["dur"] for step in steps), job["rank_seconds"] * 1e6)
        self.assertTrue(self.json("job", "trace", job["job"], "--out", "t.json")["exact"])
        self.assertEqual((self.folder / "t.json").read_text(), timeline)

        self.refused("job", "trace", job["job"], "-o", "no/t.json", saying="cannot write no/t.json")
        self.refused("job", "trace", 10**9, saying="there is no job")
        self.ctl("submit", "-e", "return absent", status=1)
        self.refused("job", "trace", job["job"] + 1, saying="only a job that succeeds")
        self.assertIn("job trace", self.ctl("submit", "--trace", "-e", SUM)[1])


class ModelRanks(DaemonTest):
    def start_ranks(self, *nodes, device="cpu"):
        self.start_daemon()
        self.agents = [self.model(rank, node, device) for rank, node in enumerate(nodes)]
        self.job = self.detach(SUM)
        self.refused("job", "trace", self.job, saying="has not ended")
        for agent in self.agents:
            agent.open_communicator()
        self.finish(*[()] * len(nodes))

    def finish(self, *times):
        for agent, own in zip(self.agents, times, strict=True):
            agent.run(*own)
        job = self.json("job", "wait", self.job)
        return job["slowest_rank"], round(job["delay_seconds"] * 1000)

    def slowest(self, *times, flags=()):
        """Each rank's times are when it started, computed for, and stayed in the collective."""
        self.job = self.detach(SUM, *flags)
        return self.finish(*times)

    def test_the_slowest_rank_is_the_one_that_was_waited_for(self):
        self.start_ranks("a", "a", "b")
        self.assertEqual(self.slowest((0, 1, 1), (0, 1, 1), (0, 1, 1)), (None, 0))
        self.assertEqual(self.slowest((0, 1, 50), (0, 1, 50), (0, 50, 1)), (2, 49))
        # It started late, and so has the shortest time of all.
        self.assertEqual(self.slowest((0, 5, 81), (80, 5, 1), (0, 5, 81)), (1, 80))
        self.assertRegex(
            self.ctl("job", "show", self.job)[0], r"slowest +rank 1 \(a, cpu\).* 80 ms"
        )
        # The clock of node b is half a second ahead.
        self.assertEqual(self.slowest((0, 1, 21), (0, 21, 1), (500, 1, 21)), (1, 20))

    def test_gpus_need_to_be_asked_for_exact_times(self):
        node = 'a "node"\\\n\N{GREEK SMALL LETTER ALPHA}'
        self.start_ranks(node, node, device="cuda:0")
        self.assertEqual(self.slowest((0, 1, 50), (0, 50, 1)), (None, 0))
        self.assertIn("submit --trace", self.ctl("job", "trace", self.job)[1])
        self.assertEqual(self.slowest((0, 1, 50), (2, 48, 1), flags=["--trace"]), (1, 49))
        timeline, notes = self.ctl("job", "trace", self.job)
        self.assertEqual(notes, "")
        (collective,) = tracks(timeline)[f"rank 1 ({node}, cuda:0)", "collectives"]
        self.assertEqual((collective["ts"], round(collective["dur"])), (50000, 1000))
