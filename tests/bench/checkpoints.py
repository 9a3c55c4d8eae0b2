"""Loads and saves: how they scale with bytes and with tensors, beside the safetensors package."""

import functools
import mmap
import os
import statistics
from pathlib import Path
from typing import NamedTuple

from bench.client import fresh_client
from bench.measure import RANKS, Comparison, check_equal, memory_comparison, random_array
from bench.torch_ranks import Workload
from safetensors import safe_open
from safetensors.numpy import save_file

SPLIT_DIMS = {"shard(0)": 0, "shard(1)": 1, "replicate": None}
# Ten times the bytes may take fifteen times as long, and many tensors twice as long as few.
LINEAR_TARGET = 1 / 1.5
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
    """It is synced, so that no row competes with its write-back, and stays in the page cache."""
    path = folder / f"{count}x{shape[0]}x{shape[1]}.safetensors"
    values = random_array(count, count, *shape)
    save_file({f"layers.{i}.weight": value for i, value in enumerate(values)}, path)
    with path.open("rb") as file:
        os.fsync(file.fileno())
    return Checkpoint(path, values.nbytes)


def check_copy(copy, original):
    with safe_open(copy, "np") as actual, safe_open(original, "np") as expected:
        names = expected.keys()
        if actual.keys() != names:
            raise RuntimeError(f"tshard saved other tensors than those of {original.name}")
        for name in names:
            check_equal("tshard", actual.get_tensor(name), expected.get_tensor(name))


def touch_free_memory(checkpoint):
    """A virtual machine may hand idle pages back to its host, and then pay ten times as much for
    their first use. A small trip would live on pages that were just freed, and a large one not."""
    with mmap.mmap(-1, RANKS * checkpoint.bytes, mmap.MAP_PRIVATE) as pages:
        pages.madvise(mmap.MADV_HUGEPAGE)
        pages[:: mmap.PAGESIZE] = bytes(len(range(0, len(pages), mmap.PAGESIZE)))


def make_trip(checkpoint, placement, saves=True):
    """On a new cluster, since an agent that has held the tensors before has its pages ready."""
    copy = checkpoint.path.with_name("copy.safetensors")
    with fresh_client(RANKS) as client:
        touch_free_memory(checkpoint)
        load_seconds = client.load(checkpoint.path, placement).seconds
        save_seconds = client.save(copy).seconds if saves else None
        peak = client.cluster.peak_memory()
    if saves:
        check_copy(copy, checkpoint.path)
        copy.unlink()
    return Trip(load_seconds, save_seconds, peak)


class PackageLoad(Workload):
    """Each rank copies its part of each tensor out of the mapped file, into memory of its own."""

    def __init__(self, rank, path, placement):
        self.rank, self.path, self.dim = rank, path, SPLIT_DIMS[placement]

    def step(self):
        self.shards = {}
        with safe_open(self.path, "pt") as file:
            for name in file.offset_keys():
                whole = file.get_tensor(name)
                part = whole if self.dim is None else whole.chunk(RANKS, self.dim)[self.rank]
                self.shards[name] = part.clone()


def time_package_load(bench, checkpoint, placement):
    bench.torch.start(PackageLoad, checkpoint.path, placement)
    touch_free_memory(checkpoint)
    seconds = bench.torch.time()
    bench.torch.start(PackageLoad, checkpoint.path, placement)  # frees the shards
    return seconds


def shard_bytes(checkpoint, placement):
    return checkpoint.bytes // (1 if SPLIT_DIMS[placement] is None else RANKS)


def size_text(checkpoint):
    size = checkpoint.bytes
    return f"{size / 1e9:.0f} GB" if size >= 1e9 else f"{size / 1e6:.0f} MB"


def scaling(bench, placement):
    shape = (1220 if bench.quick else 12208, 1024)
    large, small = (make_checkpoint(bench.folder, count, shape) for count in (40, 4))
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
        yield Comparison(f"{verb} {work}", ours, tenfold, scaled, LINEAR_TARGET)
    yield Comparison(f"Load {work}", [t.load_seconds for t in larges], "safetensors", package)
    for checkpoint, trips in (large, larges), (small, smalls):
        yield memory_comparison(
            f"Load and save {size_text(checkpoint)} as {placement}",
            max(trip.peak_memory for trip in trips),
            shard_bytes(checkpoint, placement),
        )


def time_round_trips(count, timed=200):
    """Scaled up from a few jobs that do next to nothing."""
    with fresh_client(RANKS) as client:
        job = client.prepare("barrier()")
        return count * statistics.median(job().seconds for _ in range(timed))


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
    yield Comparison(f"Load {what}", ours, "20 tensors, same bytes", with_few, MANY_TENSORS_TARGET)
    yield Comparison(f"Load {what}", ours, "a round trip for each", round_trips)
    yield Comparison(f"Load {what}", ours, "safetensors", package)
    yield memory_comparison(
        f"Load and save {what}", checked.peak_memory, shard_bytes(many, placement)
    )
