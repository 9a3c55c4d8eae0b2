"""Loads and saves: how they scale with bytes and with tensors, beside packages and bare reads."""

import functools
import os
import statistics
from pathlib import Path
from typing import NamedTuple

from bench.cluster import agent_pids, fresh_client
from bench.measure import (
    LINEAR_TARGET,
    RANKS,
    Comparison,
    check_equal,
    memory_comparison,
    random_tensor,
    seconds_of,
    touch_free_memory,
)
from bench.processes import peak_bytes
from bench.programs import Program
from bench.torch_ranks import Workload
from fastsafetensors import SafeTensorsFileLoader
from safetensors import safe_open
from safetensors.torch import save_file

SPLIT_DIMS = {"shard(0)": 0, "shard(1)": 1, "replicate": None}
# Many tensors may take twice as long as few.
MANY_TENSORS_TARGET = 1 / 2


class Checkpoint(NamedTuple):
    path: Path
    bytes: int


class Trip(NamedTuple):
    load_seconds: float
    save_seconds: float | None
    peak_memory: int


@functools.cache
def make_checkpoint(folder, count, shape):
    """The file stays in the page cache. It is synced, so no row competes with its write-back."""
    path = folder / f"{count}x{shape[0]}x{shape[1]}.safetensors"
    values = random_tensor(count, "f32", count, *shape)
    save_file({f"layers.{i}.weight": value for i, value in enumerate(values)}, path)
    with path.open("rb") as file:
        os.fsync(file.fileno())
    return Checkpoint(path, values.nbytes)


def check_copy(copy, original):
    with safe_open(copy, "pt") as actual, safe_open(original, "pt") as expected:
        names = expected.keys()
        if actual.keys() != names:
            raise RuntimeError(f"tshard saved other tensors than those of {original.name}")
        for name in names:
            check_equal("tshard", actual.get_tensor(name), expected.get_tensor(name))


def check_loaded(client, checkpoint):
    with safe_open(checkpoint.path, "pt") as file:
        for name in file.offset_keys():
            check_equal("tshard", client.get(name), file.get_tensor(name))


def time_load(client, checkpoint, placement):
    touch_free_memory(RANKS * checkpoint.bytes)
    return seconds_of(lambda: client.load(checkpoint.path, place={"*": placement}))


def make_trip(checkpoint, placement, saves=True):
    """A trip takes a new cluster, since an agent that has held the tensors has its pages ready."""
    copy = checkpoint.path.with_name("copy.safetensors")
    with fresh_client() as client:
        load_seconds = time_load(client, checkpoint, placement)
        save_seconds = seconds_of(lambda: client.save(copy)) if saves else None
        peak = peak_bytes(agent_pids(client))
    if saves:
        check_copy(copy, checkpoint.path)
        copy.unlink()
    return Trip(load_seconds, save_seconds, peak)


class PackageLoad(Workload):
    """Each rank copies its part of each tensor out of the mapped file, into memory of its own."""

    def __init__(self, rank, path, placement):
        self.rank, self.path, self.dim = rank, path, SPLIT_DIMS[placement]

    def own_part(self, whole):
        return whole if self.dim is None else whole.chunk(RANKS, self.dim)[self.rank]

    def step(self):
        with safe_open(self.path, "pt") as file:
            return {n: self.own_part(file.get_tensor(n)).clone() for n in file.offset_keys()}

    def check(self):
        with safe_open(self.path, "pt") as file:
            for name, part in self.last.items():
                check_equal(type(self).__name__, part, self.own_part(file.get_tensor(name)))


class FastLoad(PackageLoad):
    """fastsafetensors gives each file to one rank. Here that rank reads with a thread for each
    rank and keeps everything, which spares the package its scatter over gloo."""

    def own_part(self, whole):
        return whole

    def step(self):
        if self.rank > 0:
            return {}
        loader = SafeTensorsFileLoader(None, "cpu", max_threads=RANKS, nogds=True)
        loader.add_filenames({0: [str(self.path)]})
        self.buffers = loader.copy_files_to_device(max_copy_block_size=64 << 20)
        return {name: self.buffers.get_tensor(name) for name in loader.get_keys()}

    def __del__(self):
        if self.rank == 0:
            self.buffers.close()


def time_package_load(bench, checkpoint, placement, workload=PackageLoad):
    peer = bench.torch.start(workload, checkpoint.path, placement)
    touch_free_memory(RANKS * checkpoint.bytes)
    seconds = peer.time()
    peer.ask("check")
    bench.clear()
    return seconds


def shard_bytes(checkpoint, placement):
    return checkpoint.bytes // (1 if SPLIT_DIMS[placement] is None else RANKS)


def size_text(checkpoint):
    size = checkpoint.bytes
    return f"{size / 1e9:.0f} GB" if size >= 1e9 else f"{size / 1e6:.0f} MB"


def make_weights(bench, count):
    return make_checkpoint(bench.folder, count, (1220 if bench.quick else 12208, 1024))


def load(bench, package_target, pread_target):
    checkpoint, placement = make_weights(bench, 40), "shard(0)"

    def time_pread():
        touch_free_memory(RANKS * checkpoint.bytes)
        return pread.time()

    with fresh_client() as client:
        time_load(client, checkpoint, placement)
        check_loaded(client, checkpoint)
    with Program("pread", checkpoint.path) as pread:
        ours, plain, fast, bare = bench.interleave(
            lambda: make_trip(checkpoint, placement, saves=False).load_seconds,
            lambda: time_package_load(bench, checkpoint, placement),
            lambda: time_package_load(bench, checkpoint, placement, FastLoad),
            time_pread,
            rounds=5,
            warm_up=False,
        )
    work = f"Load {size_text(checkpoint)}"
    faster, slower = sorted(
        [
            Comparison(work, ours, "safetensors", plain),
            Comparison(work, ours, "fastsafetensors", fast),
        ],
        key=lambda line: statistics.median(line.theirs),
    )
    faster.target = package_target
    floor = Comparison(work, ours, "parallel pread", bare, pread_target)
    faster.is_excused = floor.is_excused = any(c.verdict.startswith("met") for c in (faster, floor))
    yield from (faster, slower, floor)


def scaling(bench, placement):
    large, small = make_weights(bench, 40), make_weights(bench, 4)
    larges, smalls, package = bench.interleave(
        lambda: make_trip(large, placement),
        lambda: make_trip(small, placement),
        lambda: time_package_load(bench, large, placement),
        rounds=3,
        warm_up=False,
    )
    work, tenfold = f"{size_text(large)} as {placement}", f"10 times {size_text(small)}"
    for verb, field in ("Load", "load_seconds"), ("Save", "save_seconds"):
        ours = [getattr(trip, field) for trip in larges]
        scaled = [10 * getattr(trip, field) for trip in smalls]
        yield Comparison(f"{verb} {work}", ours, tenfold, scaled, LINEAR_TARGET, is_rival=False)
    yield Comparison(f"Load {work}", [t.load_seconds for t in larges], "safetensors", package)
    for checkpoint, trips in (large, larges), (small, smalls):
        yield memory_comparison(
            f"Load and save {size_text(checkpoint)} as {placement}",
            max(trip.peak_memory for trip in trips),
            shard_bytes(checkpoint, placement),
        )


def time_round_trips(count, timed=200):
    """Estimates the seconds of `count` round trips from a few jobs that do next to nothing."""
    with fresh_client() as client:
        job = client.prepare("barrier()")
        return count * statistics.median(seconds_of(job) for _ in range(timed))


def many_tensors(bench, placement):
    many = make_checkpoint(bench.folder, 20_000, (10, 256))
    few = make_checkpoint(bench.folder, 20, (10_000, 256))
    checked = make_trip(many, placement)
    make_trip(few, placement)
    ours, with_few, round_trips, package = bench.interleave(
        lambda: make_trip(many, placement, saves=False).load_seconds,
        lambda: make_trip(few, placement, saves=False).load_seconds,
        lambda: time_round_trips(20_000),
        lambda: time_package_load(bench, many, placement),
        rounds=3,
        warm_up=False,
    )
    what = f"20,000 tensors ({size_text(many)}) as {placement}"
    yield Comparison(
        f"Load {what}",
        ours,
        "20 tensors, same bytes",
        with_few,
        MANY_TENSORS_TARGET,
        is_rival=False,
    )
    yield Comparison(f"Load {what}", ours, "a round trip for each", round_trips, is_rival=False)
    yield Comparison(f"Load {what}", ours, "safetensors", package)
    yield memory_comparison(
        f"Load and save {what}", checked.peak_memory, shard_bytes(many, placement)
    )
