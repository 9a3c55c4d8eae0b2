"""A private local cluster, by `tshardctl dev`."""

import os
import subprocess
import weakref
from collections.abc import Callable
from typing import Literal

from tshard import _library as library
from tshard._client import Client
from tshard._connection import Connection
from tshard._errors import NotFoundError, SystemFailureError
from tshard._values import Framework, allocator

# The cluster lasts as long as this command. That ends with its input, even if Python is killed.
HOLDER = ("/bin/sh", "-c", 'printf "%s\\n" "$TSHARD_DAEMON"; read -r line')


class _DevClient(Client):
    stop_cluster: Callable[[], object]

    def close(self) -> None:
        super().close()
        self.stop_cluster()


def _start(options: dict[str, object]) -> subprocess.Popen[bytes]:
    program = library.PATH.parent.parent / "bin/tshardctl" if library.NAMED_PATH else "tshardctl"
    flags = [f"--{name}={value}" for name, value in options.items() if value is not None]
    try:
        # It gets a session of its own, so that Ctrl-C ends a job and not the cluster.
        return subprocess.Popen(
            [program, "dev", *flags, "--", *HOLDER],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
    except FileNotFoundError as error:
        raise NotFoundError(
            f"tshard.dev() needs {program}: the Python package is only the client, "
            "so install the servers or put a build's bin folder on PATH"
        ) from error


def _stop(process: subprocess.Popen[bytes], parent: int) -> None:
    if os.getpid() == parent:
        process.communicate(b"\n")


def dev(
    agents: int | None = None,
    *,
    device: Literal["auto", "cpu", "cuda"] = "auto",
    memory: int | str | None = None,
    threads: int | None = None,
    framework: Framework = "numpy",
) -> Client:
    """Starts a cluster and gives a client of it. Closing that stops the cluster.

    The options are those of `tshardctl dev`. More clients can connect to the client's `endpoint`.
    """
    allocator(framework)
    process = _start({"agents": agents, "device": device, "memory": memory, "threads": threads})
    try:
        assert process.stdout
        endpoint = process.stdout.readline().removesuffix(b"\n")
        if not endpoint:
            raise SystemFailureError(
                f"tshardctl dev exited with status {process.wait()}; it gave the cause on stderr"
            )
        connection = Connection(endpoint=endpoint)
    except BaseException:
        process.terminate()
        process.communicate()
        raise
    client = _DevClient(connection, os.fsdecode(endpoint), framework)
    # Programs and jobs hold the connection, and may outlive the client.
    client.stop_cluster = weakref.finalize(connection, _stop, process, os.getpid())
    return client
