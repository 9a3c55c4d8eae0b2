"""A private local cluster of CPU agents, and tshardctl aimed at it."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import tshard

BUILD = Path(os.environ["TSHARD_BUILD_DIR"])
TSHARDCTL = BUILD / "bin/tshardctl"
RANKS = 2
LOG_LINES = 30


def last_lines(log):
    log.seek(0)
    return b"".join(log.readlines()[-LOG_LINES:]).decode(errors="replace")


class Cluster:
    """Lives for the length of a `with` block. Each agent has one thread."""

    def __init__(self, agents):
        command = [TSHARDCTL, "dev", "--json", "--device=cpu", "--threads=1", f"--agents={agents}"]
        # A pipe would fill up with the warnings of failed jobs, and then stop the agents.
        self.log = tempfile.TemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=self.log)
        greeting = self.process.stdout.readline()
        if not greeting:
            raise RuntimeError(f"no cluster started: {self.end()}")
        self.endpoint = json.loads(greeting)["daemon"]

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        log = self.end()
        if failure:
            sys.stderr.write(log)

    def end(self):
        """Gives the log's last lines."""
        self.process.terminate()
        self.process.communicate()
        with self.log:
            return last_lines(self.log)

    def run(self, *command):
        """Gives the standard output of a client of this cluster."""
        environment = os.environ | {"TSHARD_DAEMON": self.endpoint}
        ended = subprocess.run(command, env=environment, capture_output=True, text=True)
        if ended.returncode != 0:
            raise RuntimeError(f"{' '.join(map(str, command))}: {ended.stderr}")
        return ended.stdout

    def ctl(self, *arguments):
        return json.loads(self.run(TSHARDCTL, "--json", *arguments))


@contextlib.contextmanager
def fresh_client(framework="torch"):
    """A client of a new cluster, whose communicator has been formed."""
    with Cluster(RANKS) as cluster, tshard.connect(cluster.endpoint, framework=framework) as client:
        client.run("barrier()")
        yield client


def agent_pids(client):
    return [rank.pid for rank in client.status().ranks]
