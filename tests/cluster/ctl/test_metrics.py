"""The daemon's metrics, health page and log, and the alert rules."""

import http.client
import os
import re
import resource
import shutil
import socket
import subprocess
from pathlib import Path

from model import GOODBYE, DaemonTest
from support import BUILD, PATIENCE, wait_until

ROOT = Path(__file__).parents[3]
RULES = ROOT / "deploy" / "alerts.yml"
PROMTOOL = shutil.which("promtool")
ODD_NODE = 'a"b\\c\n<0>forged\x1b[2J\N{LINE SEPARATOR}\x9b\N{GREEK SMALL LETTER ALPHA}'


class Metrics(DaemonTest):
    def serve(self):
        self.start_daemon("--metrics", "127.0.0.1:0")
        self.port = int(self.await_log(r"metrics at http://127.0.0.1:(\d+)/metrics")[1])

    def get(self, path, method="GET"):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        self.addCleanup(connection.close)
        connection.request(method, path)
        response = connection.getresponse()
        return response.status, response.read().decode()

    def values(self):
        lines = self.get("/metrics")[1].split("\n")
        pairs = (line.rsplit(" ", 1) for line in lines if line.startswith("tshard_"))
        return {name.removeprefix("tshard_"): float(value) for name, value in pairs}

    def promtool(self, *arguments, feed=""):
        if not PROMTOOL:
            print(f"SKIPPED {self.id()}: promtool is not in PATH")
            self.skipTest("no promtool")
        result = subprocess.run([PROMTOOL, *arguments], input=feed.encode(), capture_output=True)
        self.assertEqual(result.returncode, 0, result.stdout + result.stderr)

    def test_the_metrics_follow_the_cluster(self):
        self.serve()
        agents = [self.model(0, "a"), self.model(1, ODD_NODE)]
        job = self.detach("store w = ones([6], placement=shard(0))")
        self.assertEqual(self.values()['jobs{state="running"}'], 1)
        agents[0].run(compute=250)
        agents[1].run(compute=1000)
        self.ctl("job", "wait", job)
        self.ctl("submit", "-e", "return absent", status=1)
        self.ctl("submit", "-e", "store v = w + 1", "--timeout=1ms", status=4)
        agents[1].send(GOODBYE, {})
        self.await_down(1)
        node = ODD_NODE.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
        expected = {
            f'rank_info{{rank="1",name="rank-1",node="{node}",device="cpu"}}': 1,
            'rank_up{rank="0"}': 1,
            'rank_up{rank="1"}': 0,
            'rank_outages_total{rank="1"}': 1,
            'rank_memory_used_bytes{rank="0"}': 12,
            'rank_memory_limit_bytes{rank="0"}': 80 << 30,
            'rank_busy_seconds_total{rank="0"}': 0.25,
            'rank_delay_seconds_total{rank="1"}': 0.75,
            'groups{state="unavailable"}': 1,
            'tensors{state="ready"}': 0,
            'tensors{state="lost"}': 1,
            'jobs{state="running"}': 0,
            'jobs_ended_total{state="done"}': 1,
            'jobs_ended_total{state="failed"}': 1,
            'jobs_ended_total{state="timed_out"}': 1,
            'job_duration_seconds_bucket{le="600"}': 3,
            "job_duration_seconds_count": 3,
            "plans_total": 2,
            "plan_reuses_total": 0,
        }
        values = self.values()
        self.assertEqual({name: values.get(name) for name in expected}, expected)
        self.promtool("check", "metrics", feed=self.get("/metrics")[1])

    def test_the_rules_and_the_manual_name_the_metrics_that_exist(self):
        self.serve()
        served = set(re.findall(r"# TYPE (\w+)", self.get("/metrics")[1]))
        self.assertLess(set(re.findall(r"tshard_\w+", RULES.read_text())), served)
        manual = (ROOT / "docs" / "monitoring.md").read_text()
        self.assertEqual(set(re.findall(r"`(tshard_\w+)[`{]", manual)), served)
        self.promtool("check", "rules", "--lint-fatal", RULES)

    def test_health_follows_the_disk(self):
        self.serve()
        self.model(0, "a")
        self.assertEqual(self.get("/health"), (200, "ok\n"))
        limits = resource.prlimit(self.daemon.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(self.daemon.pid, resource.RLIMIT_FSIZE, (4096, limits[1]))
        self.ctl("group", "create", "g", "--size", 1, status=1)
        self.assertEqual(self.get("/health")[0], 503)
        self.assertEqual(self.values()["state_writable"], 0)
        self.assertRegex(self.ctl("status")[0], r"disk has been failing for \d")
        resource.prlimit(self.daemon.pid, resource.RLIMIT_FSIZE, limits)
        wait_until(lambda: self.get("/health")[0] == 200)
        self.await_log("can be written again")

    def test_idle_and_wrong_requests_hold_nothing_up(self):
        self.serve()
        address = "127.0.0.1", self.port
        idle = [self.enterContext(socket.create_connection(address)) for _ in range(100)]
        idle[0].sendall(b"GET /metr")
        self.ctl("status")
        for connection in idle:
            connection.close()
        self.assertEqual(self.get("/")[0], 404)
        self.assertEqual(self.get("/metrics", "DELETE")[0], 405)
        self.assertEqual(self.get("/health", "HEAD"), (200, ""))

    def test_an_address_that_cannot_be_served_is_refused(self):
        def refused(address, **expected):
            line = self.daemon_line("--metrics", address)
            self.refused(*line, program=BUILD / "bin" / "tshardd", **expected)

        for address in "7401", ":7401", "127.0.0.1:", "127.0.0.1:65536", "http://127.0.0.1:1":
            refused(address, saying="not HOST:PORT", status=2)
        taken = self.enterContext(socket.create_server(("127.0.0.1", 0)))
        refused(f"127.0.0.1:{taken.getsockname()[1]}", saying="cannot serve metrics at .* in use")

    def test_the_journal_gets_one_line_an_event_with_its_priority(self):
        status = os.stat(self.log)
        self.env["JOURNAL_STREAM"] = f"{status.st_dev}:{status.st_ino}"
        self.start_daemon()
        agent = self.model(0, ODD_NODE)
        self.ctl("group", "create", "g", "--size", 1)
        self.ctl("submit", "-e", "store w = ones([2])", "--timeout=1ms", status=4)
        agent.close()
        self.await_log(r'(?s)<6>group "g" was created.*<4>job \d+ timed out.*<4>rank 0 .*disconn')
        for line in self.log.read_text().splitlines():
            self.assertRegex(line, "^<[346]>")
            self.assertTrue(line.isprintable(), line)

    def test_a_log_that_is_not_the_journal_has_words_for_priorities(self):
        self.env["JOURNAL_STREAM"] = "1:1"
        self.start_daemon()
        self.assertRegex(self.log.read_text(), "^tshardd: info: ")
