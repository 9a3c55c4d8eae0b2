"""Runs tshardctl as a user would, in a scratch folder, against a cluster of its own `dev`."""

import contextlib
import json
import os
import pty
import subprocess
import tempfile
import unittest
from pathlib import Path

import numpy as np
from patience import PATIENCE, wait_until  # noqa: F401 (the tests take both from here)

BUILD = Path(os.environ["TSHARD_TEST_BUILD"])
TSHARDCTL = str(BUILD / "bin" / "tshardctl")


def parse_json(text):
    def refuse(constant):
        raise ValueError(f"{constant} is not JSON")

    return json.loads(text, parse_constant=refuse)


def end(process):
    process.kill()
    process.wait()
    for pipe in process.stdin, process.stdout, process.stderr:
        if pipe:
            pipe.close()


class CommandTest(unittest.TestCase):
    """Until start_cluster(), the daemon's endpoint is a socket that does not exist."""

    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory(dir="/tmp")))
        self.env = {k: v for k, v in os.environ.items() if not k.startswith("TSHARD_")}
        self.env.pop("NO_COLOR", None)
        self.env.update(TSHARD_DAEMON=f"ipc://{self.folder}/absent", TERM="xterm")

    def start(self, *arguments, program=TSHARDCTL, **options):
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        options = {"env": self.env, "cwd": self.folder, "text": True, **streams, **options}
        process = subprocess.Popen([program, *map(str, arguments)], **options)
        self.addCleanup(end, process)
        return process

    def ctl(self, *arguments, status=0, feed=None, **options):
        """Gives (stdout, stderr)."""
        process = self.start(*arguments, **options)
        output, errors = process.communicate(feed, timeout=PATIENCE)
        self.assertEqual(process.returncode, status, errors)
        return output, errors

    def json(self, *arguments, **options):
        return parse_json(self.ctl(*arguments, "--json", **options)[0])

    def refused(self, *arguments, saying, status=1, **options):
        output, errors = self.ctl(*arguments, status=status, **options)
        self.assertFalse(output)
        self.assertRegex(errors, saying)

    def skip(self, reason):
        print(f"\nSKIPPED {self.id()}: {reason}")
        self.skipTest(reason)

    def private_host(self, script, *namespaces):
        """Runs a shell script in new namespaces, and gives the command that runs another in them.
        They last until the test ends, and nothing else sees their mounts."""
        namespaces = "--mount", *namespaces
        if subprocess.run(["unshare", *namespaces, "true"], capture_output=True).returncode:
            self.skip("cannot make a namespace")
        holder = self.start(*namespaces, "sh", "-ec", f"{script}\necho; cat", program="unshare")
        if not holder.stdout.readline():
            self.fail(holder.stderr.read())
        return ["nsenter", *namespaces, "--wd", "--target", str(holder.pid)]

    def run_on(self, host, *command, **options):
        """Gives (stdout, stderr) of a command on a private_host()."""
        return self.ctl(*host[1:], *command, program=host[0], **options)

    def start_on_terminal(self, *arguments):
        """Gives the process and the terminal's other side, where its keys are typed."""
        outside, inside = pty.openpty()
        self.addCleanup(os.close, outside)
        streams = dict.fromkeys(["stdin", "stdout", "stderr"], inside)
        process = self.start("--ctty", TSHARDCTL, *arguments, program="setsid", **streams)
        os.close(inside)
        return process, outside

    @staticmethod
    def read_terminal(terminal, until=None):
        screen = b""
        with contextlib.suppress(OSError):  # nobody has it open any more
            while not (until and until in screen) and (more := os.read(terminal, 4096)):
                screen += more
        return screen

    def start_cluster(self, agents, *flags, device="cpu"):
        self.dev = self.start("dev", "--json", "--agents", agents, "--device", device, *flags)
        line = self.dev.stdout.readline()
        self.assertTrue(line, None if line else self.dev.stderr.read())
        self.addCleanup(self.stop_cluster, self.dev)
        cluster = parse_json(line)
        self.env["TSHARD_DAEMON"] = cluster["daemon"]
        self.pids = [rank["pid"] for rank in cluster["ranks"]]

    def stop_cluster(self, dev):
        dev.terminate()
        errors = dev.communicate(timeout=PATIENCE)[1]
        self.assertNotRegex(errors, "Sanitizer|runtime error|standin: violation")
        self.assertEqual(dev.returncode, 0, errors)

    def add_agent(self, name, *flags, **settings):
        """Starts one more rank, and waits for it."""
        ranks = len(self.json("status")["ranks"])
        agent = str(BUILD / "bin" / "tshard-agent")
        flags = ["--name", name, "--node", "localhost", "--threads", 1, *flags]
        process = self.start(*flags, program=agent, env=self.env | settings)
        self.ctl("status", "--wait-ranks", ranks + 1)
        return process

    def put(self, name, array, *flags):
        np.save(self.folder / "put.npy", array)
        self.ctl("put", name, "put.npy", *flags)

    def names(self):
        return [tensor["name"] for tensor in self.json("tensor", "list")["tensors"]]

    def memory_used(self):
        return sum(rank["memory_used"] for rank in self.json("status")["ranks"])
