"""As much of libtshard as the rows time, for f32 tensors. The structures follow tshard.h."""

import contextlib
import ctypes
import time
from ctypes import POINTER, Structure, byref, c_char_p, c_int64, c_size_t, c_uint32, c_void_p
from typing import NamedTuple

import numpy as np
from bench.cluster import BUILD, Cluster

F32 = 1
FOREVER = c_int64(-1)


class ConnectOptions(Structure):
    _fields_ = [("size", c_size_t), ("endpoint", c_char_p)]


class Selection(Structure):
    _fields_ = [("size", c_size_t), ("patterns", POINTER(c_char_p)), ("pattern_count", c_size_t)]


class LoadOptions(Structure):
    _fields_ = [
        ("size", c_size_t),
        ("prefix", c_char_p),
        ("only", POINTER(c_char_p)),
        ("only_count", c_size_t),
        ("place_patterns", POINTER(c_char_p)),
        ("placements", POINTER(c_char_p)),
        ("place_count", c_size_t),
    ]


class JobInfo(Structure):
    _fields_ = [
        ("id", ctypes.c_uint64),
        *((name, c_char_p) for name in ("state", "kind", "summary", "group")),
        ("status", ctypes.c_int),
        *((name, c_char_p) for name in ("message", "reason")),
        *((name, c_int64) for name in ("age_ms", "duration_ms", "rank_nanoseconds")),
        *((name, c_uint32) for name in ("steps_done", "steps", "collectives")),
        *((name, c_int64) for name in ("bytes_moved", "peak_bytes")),
    ]


class Outcome(NamedTuple):
    seconds: float  # as the client saw it, round trip included
    rank_seconds: float
    collectives: int
    peak_bytes: int


library = ctypes.CDLL(BUILD / "lib/libtshard.so")
library.tshard_message.restype = library.tshard_version.restype = c_char_p
library.tshard_job_outcome.restype = POINTER(JobInfo)


def call(name, *arguments):
    if getattr(library, f"tshard_{name}")(*arguments) != 0:
        raise RuntimeError(f"tshard_{name}: {library.tshard_message().decode()}")


def sized(structure, **fields):
    return byref(structure(size=ctypes.sizeof(structure), **fields))


def one_string(text):
    return (c_char_p * 1)(text.encode())


def tensor_arguments(array):
    assert array.dtype == np.float32 and array.flags.c_contiguous
    return F32, c_size_t(array.ndim), array.ctypes.shape_as(c_int64), c_void_p(array.ctypes.data)


def run_job(name, *arguments):
    """Makes a call that starts a job, and waits for the job's end."""
    job = c_void_p()
    start = time.perf_counter()
    call(name, *arguments, None, byref(job))
    call("wait", job, FOREVER)
    seconds = time.perf_counter() - start
    info = library.tshard_job_outcome(job).contents
    outcome = Outcome(seconds, info.rank_nanoseconds / 1e9, info.collectives, info.peak_bytes)
    library.tshard_job_free(job)
    return outcome


class Client:
    def __init__(self, cluster):
        self.cluster = cluster
        self.handle = c_void_p()
        self.borrowed = []
        options = sized(ConnectOptions, endpoint=cluster.endpoint.encode())
        call("connect", options, byref(self.handle))

    def prepare(self, text, **inputs):
        """Gives a function that sends the inputs, runs the program and gives its Outcome."""
        program = c_void_p()
        call("prepare", self.handle, text.encode(), byref(program))
        for name, array in inputs.items():
            call("bind_data", program, name.encode(), *tensor_arguments(array))
            self.borrowed.append(array)
        return lambda: run_job("submit", program)

    def put(self, name, array, placement):
        run_job("put", self.handle, name.encode(), *tensor_arguments(array), placement.encode())

    def get(self, name, shape, member):
        """What one member holds."""
        array, job = np.full(shape, np.nan, np.float32), c_void_p()
        selection = sized(Selection, patterns=one_string(name), pattern_count=1)
        call("get", self.handle, selection, member, None, byref(job))
        call("read", job, c_size_t(0), c_void_p(array.ctypes.data), c_size_t(array.nbytes), FOREVER)
        library.tshard_job_free(job)
        return array

    def load(self, path, placement):
        patterns, placements = one_string("*"), one_string(placement)
        options = sized(LoadOptions, place_patterns=patterns, placements=placements, place_count=1)
        return run_job("load", self.handle, bytes(path), options)

    def save(self, path):
        return run_job("save", self.handle, bytes(path), None)


@contextlib.contextmanager
def fresh_client(agents):
    """A client of a new cluster, whose communicator has been formed."""
    with Cluster(agents) as cluster:
        client = Client(cluster)
        try:
            client.prepare("barrier()")()
            yield client
        finally:
            library.tshard_close(client.handle)
