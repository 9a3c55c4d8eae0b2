"""What every row uses: random data, checks, interleaved rounds, and the comparison it reports."""

import functools
import statistics
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from bench.torch_ranks import TorchRanks

RANKS = 2
MIB = 1 << 20
MEMORY_ALLOWANCE = 64 * MIB


@dataclass
class Bench:
    """What a row is given."""

    folder: Path
    quick: bool

    @functools.cached_property
    def torch(self):
        return TorchRanks(RANKS, self.folder)

    def close(self):
        if "torch" in vars(self):
            self.torch.close()

    def interleave(self, *sides, rounds, warm_up=True):
        """Calls the sides in turn, each round in the opposite order. Gives each side's samples."""
        samples = [[] for _ in sides]
        for side in sides if warm_up else ():
            side()
        for number in range(2 if self.quick else rounds):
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

    @property
    def quartiles(self):
        """Of the ratios within each round, where both sides met the same noise."""
        ratios = [theirs / ours for ours, theirs in zip(self.ours, self.theirs, strict=True)]
        return [float(value) for value in np.percentile(ratios, [25, 50, 75])]

    @property
    def verdict(self):
        if self.target is None:
            return None
        low, median, high = self.quartiles
        doubt = ", within noise" if low < self.target < high else ""
        return ("met" if median >= self.target else "missed") + doubt

    def summary(self):
        low, median, high = self.quartiles
        return {
            "work": self.work,
            "unit": self.unit,
            "tshard": statistics.median(self.ours),
            "against": self.against,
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
    return Comparison(f"{work}: an agent's peak RSS", [peak], against, [allowed], 1, "bytes")


def random_array(seed, *shape):
    """Uniform in [-1, 1), and the same in every process."""
    array = np.random.default_rng(seed).random(shape, np.float32)
    array *= 2
    array -= 1
    return array


def check_product(who, actual, left, right):
    """Against f64. The tolerance is far above f32's rounding, and below that of bf16 inputs."""
    expected = left.astype(np.float64) @ right.astype(np.float64)
    tolerance = 1e-5 * np.abs(expected).max()
    if actual.shape != expected.shape or not np.abs(actual - expected).max() <= tolerance:
        raise RuntimeError(f"{who} gave a wrong product")


def check_equal(who, actual, expected):
    if actual.dtype != expected.dtype or not np.array_equal(actual, expected):
        raise RuntimeError(f"{who} gave wrong values")
