"""Drives the C programs of programs/, each of which is one side of a row."""

import subprocess

from bench.cluster import BUILD

# mpirun and torchrun listen on every interface, so each gets a network with only a loopback.
ISOLATED = ("unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "")


class Program:
    """Lives for the length of a `with` block, and has written its results once that ends."""

    def __init__(self, name, *arguments, launcher=()):
        self.name = f"bench-{name}"
        command = map(str, (*launcher, BUILD / "tests/bin" / self.name, *arguments))
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen(list(command), text=True, bufsize=1, **pipes)
        self.greeting = self.read_line()

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        if failure:
            self.process.terminate()
        self.process.communicate()
        if self.process.returncode != 0 and not failure:
            raise RuntimeError(f"{self.name} ended with status {self.process.returncode}")

    def read_line(self):
        line = self.process.stdout.readline()
        if not line:
            raise RuntimeError(f"{self.name} ended early, with status {self.process.wait()}")
        return line.strip()

    def time(self, request=""):
        return time_together([self], request)


def time_together(programs, request=""):
    """Asks all the programs for a sample at once, and gives the slowest."""
    for program in programs:
        print(request, file=program.process.stdin)
    return max(float(program.read_line()) for program in programs)
