"""What every row uses: random data, checks, interleaved rounds, and the comparison it reports."""

import functools
import mmap
import statistics
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from bench.cluster import RANKS
from bench.torch_ranks import TorchRanks

MIB = 1 << 20
MEMORY_ALLOWANCE = 64 * MIB
# Ten times the work may take fifteen times as long.
LINEAR_TARGET = 1 / 1.5
TYPES = {"f32": torch.float32, "bf16": torch.bfloat16}
# An error may be this part of the largest value. The tolerance of f32 is far above its own
# rounding, and below the error that bf16 inputs would cause.
TOLERANCES = {torch.float32: 1e-5, torch.bfloat16: 1.5e-2}


@dataclass
class Bench:
    """What a row is given."""

    folder: Path
    quick: bool
    rounds: int | None  # in place of each row's own number
    skipped: list[str] = field(default_factory=list)

    def skip(self, reason):
        print(f"SKIPPED {reason}", file=sys.stderr)
        self.skipped.append(reason)

    @functools.cached_property
    def torch(self):
        return TorchRanks(RANKS, self.folder)

    def clear(self):
        """Frees what the last row left on PyTorch's ranks."""
        if "torch" in vars(self):
            self.torch.clear()

    def close(self):
        if "torch" in vars(self):
            self.torch.close()

    def interleave(self, *sides, rounds, warm_up=True):
        """Calls the sides in turn, each round in the opposite order. Gives each side's samples."""
        samples = [[] for _ in sides]
        for side in sides if warm_up else ():
            side()
        for number in range(self.rounds or rounds):
            for side, taken in list(zip(sides, samples, strict=True))[:: -1 if number % 2 else 1]:
                taken.append(side())
        return samples


@dataclass
class Comparison:
    """One line of a table. Less is better in both lists, so a ratio above 1 favours tshard."""

    work: str
    ours: list[float]
    against: str
    theirs: list[float]
    target: float | None = None
    unit: str = "seconds"
    is_rival: bool = True  # the other side is another program, and not a yardstick
    is_excused: bool = False  # the target is one of two, and the other is met

    @property
    def quartiles(self):
        """Each ratio is taken within one round, where both sides met the same noise."""
        ratios = [theirs / ours for ours, theirs in zip(self.ours, self.theirs, strict=True)]
        return [float(value) for value in np.percentile(ratios, [25, 50, 75])]

    @property
    def verdict(self):
        if self.target is None:
            return None
        low, median, high = self.quartiles
        doubt = ", within noise" if low < self.target < high else ""
        if median < self.target and self.is_excused:
            return "not needed"
        return ("met" if median >= self.target else "missed") + doubt

    def summary(self):
        low, median, high = self.quartiles
        return {
            "work": self.work,
            "unit": self.unit,
            "tshard": statistics.median(self.ours),
            "against": self.against,
            "rival": self.is_rival,
            "other": statistics.median(self.theirs),
            "ratio": median,
            "spread": [low, high],
            "target": self.target,
            "verdict": self.verdict,
            "samples": {"tshard": self.ours, "other": self.theirs},
        }


def memory_comparison(work, peak, shard_bytes, plan_bytes=0):
    against = "shards + plan's peak + 64 MiB" if plan_bytes else "shards + 64 MiB"
    allowed = shard_bytes + plan_bytes + MEMORY_ALLOWANCE
    return Comparison(f"{work}: peak RSS", [peak], against, [allowed], 1, "bytes", is_rival=False)


def share_comparison(work, shares, allowed):
    return Comparison(work, shares, "allowed", [allowed] * len(shares), 1, "cores", is_rival=False)


def seconds_of(function, repeats=1):
    start = time.perf_counter()
    for _ in range(repeats):
        function()
    return (time.perf_counter() - start) / repeats


def run_job(program, **inputs):
    """Gives the job's description."""
    job = program.submit(**inputs)
    job.wait()
    return job.info()


def rank_seconds(program):
    return run_job(program).rank_nanoseconds / 1e9


def touch_free_memory(size):
    """A virtual machine may hand idle pages back to its host, and then pay ten times as much for
    their first use. A small trip would live on pages that were just freed, and a large one not."""
    with mmap.mmap(-1, size, mmap.MAP_PRIVATE) as pages:
        pages.madvise(mmap.MADV_HUGEPAGE)
        pages[:: mmap.PAGESIZE] = bytes(len(range(0, len(pages), mmap.PAGESIZE)))


def random_tensor(seed, dtype, *shape):
    """Uniform in [-1, 1), and the same in every process. The memory is PyTorch's own."""
    tensor = torch.empty(shape)
    np.random.default_rng(seed).random(dtype=np.float32, out=tensor.numpy())
    return tensor.mul_(2).sub_(1).to(TYPES[dtype])


def check_close(who, actual, expected, slack=1):
    """`slack` is for results whose rounding errors have built up over many layers or steps."""
    tolerance = slack * TOLERANCES[actual.dtype] * expected.abs().max()
    if actual.shape != expected.shape or not (actual - expected).abs().max() <= tolerance:
        raise RuntimeError(f"{who} gave wrong values")


def check_equal(who, actual, expected):
    if actual.dtype != expected.dtype or not torch.equal(actual, expected):
        raise RuntimeError(f"{who} gave wrong values")
