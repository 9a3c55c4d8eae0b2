"""tshardctl dev: what it starts, and that all of it goes away."""

import contextlib
import os
import signal
from pathlib import Path

from support import PATIENCE, TSHARDCTL, CommandTest, parse_json, wait_until

DEV = ["dev", "--device", "cpu"]


class Dev(CommandTest):
    def setUp(self):
        super().setUp()
        self.env["TMPDIR"] = str(self.folder)

    def processes(self):
        """Those that this test started, however indirectly, have its TMPDIR."""
        found = []
        for path in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if f"TMPDIR={self.folder}\0".encode() in (path / "environ").read_bytes():
                    found.append(int(path.name))
        return found

    def leftovers(self):
        return self.processes() + list(self.folder.iterdir())

    def test_agent_i_is_rank_i_and_the_command_finds_the_cluster(self):
        self.env.update(TSHARD_NAME="other", TSHARD_MEMORY="1", TSHARD_LISTEN="nonsense")
        output, errors = self.ctl(*DEV, "-n", 8, "--memory=100MiB", TSHARDCTL, "status", "--json")
        ranks = [(r["rank"], r["name"], r["memory_limit"]) for r in parse_json(output)["ranks"]]
        self.assertEqual(ranks, [(i, f"rank-{i}", 100 << 20) for i in range(8)])
        self.assertEqual(errors, "")
        self.assertEqual(self.leftovers(), [])

    def test_agents_share_the_memory_of_the_host(self):
        ranks = parse_json(self.ctl(*DEV, "-n", 3, TSHARDCTL, "status", "--json")[0])["ranks"]
        host = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        self.assertLessEqual(sum(rank["memory_limit"] for rank in ranks), host)

    def test_the_command_has_the_streams_and_gives_the_status(self):
        output, _ = self.ctl(*DEV, "--", "sh", "-c", "cat; exit 7", feed="hello", status=7)
        self.assertEqual(output, "hello")
        self.ctl(*DEV, "--", "sh", "-c", "kill -9 $$", status=137)
        self.refused(*DEV, "--", "./missing", saying="cannot run ./missing", status=127)
        self.assertEqual(self.leftovers(), [])

    def test_without_a_command_it_prints_the_endpoint_and_ends_at_ctrl_c(self):
        dev, terminal = self.start_on_terminal(*DEV)
        screen = self.read_terminal(terminal, until=b"Ctrl-C").decode()
        self.assertRegex(screen, f"export TSHARD_DAEMON=ipc://{self.folder}/")
        (private,) = self.folder.iterdir()
        self.assertEqual(private.stat().st_mode & 0o777, 0o700)
        os.write(terminal, b"\x03")
        self.assertEqual(dev.wait(PATIENCE), 0)
        self.assertEqual(self.leftovers(), [])

    def test_ctrl_c_is_for_the_command_and_spares_the_cluster(self):
        script = f"trap '{TSHARDCTL} status; exit 5' INT; echo waiting; read line"
        dev, terminal = self.start_on_terminal(*DEV, "--", "sh", "-c", script)
        self.read_terminal(terminal, until=b"waiting")
        os.write(terminal, b"\x03")
        self.assertIn(b"2 of 2 ranks ready", self.read_terminal(terminal))
        self.assertEqual(dev.wait(PATIENCE), 5)

    def test_nothing_is_left_after_a_signal(self):
        script = "sleep 1000 & setsid sleep 1000 & echo started; wait"
        for kill, number in (os.kill, 9), (os.killpg, 9), (os.kill, 15), (os.kill, 1):
            with self.subTest(kill=kill.__name__, number=number):
                dev = self.start(*DEV, "--", "sh", "-c", script, start_new_session=True)
                self.assertEqual(dev.stdout.readline(), "started\n")
                (private,) = self.folder.iterdir()
                status = self.json("status", f"--daemon=ipc://{private}/tshardd.sock")
                self.assertIn(status["ranks"][0]["pid"], self.processes())
                os.kill(status["ranks"][0]["pid"], signal.SIGSTOP)
                kill(dev.pid, number)
                wait_until(lambda: not self.leftovers())

    def test_an_agent_that_cannot_start_fails_dev_with_its_message(self):
        self.env["TSHARD_MODULE_DIR"] = str(self.folder)
        for flags in [], ["--memory=1GiB"]:
            self.refused(*DEV, *flags, "echo", "ran", saying="cpu back end is not installed")
        self.assertEqual(self.leftovers(), [])

    def test_cuda_never_falls_back(self):
        self.env["CUDA_VISIBLE_DEVICES"] = ""
        self.refused("dev", "--device", "cuda", "echo", "ran", saying=r"no GPU can be used: \w")

    def test_a_killed_agent_is_reported_and_the_cluster_goes_on(self):
        self.start_cluster(3)
        os.kill(self.pids[1], signal.SIGKILL)
        next(line for line in self.dev.stderr if "rank 1 (cpu) was ended by signal 9" in line)
        wait_until(lambda: self.json("status")["ranks"][1]["state"] == "down")
        self.assertEqual(self.ctl("submit", "-e", "return arange(2)")[0], "[0.0, 1.0]\n")
