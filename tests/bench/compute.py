"""Sharded products and collectives, beside eager DTensor and gloo."""

import torch
import torch.distributed as dist
from bench.client import fresh_client
from bench.measure import (
    MIB,
    RANKS,
    Comparison,
    check_equal,
    check_product,
    memory_comparison,
    random_array,
)
from bench.torch_ranks import Workload
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Replicate, Shard, distribute_tensor


def linear_operands(batch, depth, width):
    return random_array(1, batch, depth), random_array(2, width, depth)


class GatheredLinear(Workload):
    def __init__(self, _rank, *sizes):
        mesh = init_device_mesh("cpu", (RANKS,))
        x, w = map(torch.from_numpy, linear_operands(*sizes))
        self.x = distribute_tensor(x, mesh, [Replicate()])
        self.w = distribute_tensor(w, mesh, [Shard(0)])

    def step(self):
        self.y = torch.nn.functional.linear(self.x, self.w).full_tensor()

    def result(self):
        return self.y.numpy()


def gathered_linear(bench, batch, depth, width, target):
    x, w = linear_operands(batch, depth, width)
    bench.torch.start(GatheredLinear, batch, depth, width)
    with fresh_client(RANKS) as client:
        client.put("w", w, "shard(0)")
        job = client.prepare("keep y = all_gather(linear(x, w))", x=x)
        # The old y is held until the new one is whole, so the second job also needs new pages.
        plan_bytes = job().peak_bytes
        ours, theirs = bench.interleave(lambda: job().seconds, bench.torch.time, rounds=31)
        peak = client.cluster.peak_memory()
        for member, their_y in enumerate(bench.torch.results()):
            y = client.get("y", (batch, width), member)
            check_product("tshard", y, x, w.T)
            check_product("DTensor", their_y, x, w.T)
    work = f"x[{batch},{depth}] by W[{width},{depth}], gathered"
    yield Comparison(work, ours, "DTensor", theirs, target)
    yield memory_comparison(work, peak, w.nbytes // RANKS + y.nbytes, plan_bytes)


def contributions(mebibytes):
    return random_array(3, RANKS, mebibytes * MIB // 4)


class AllReduce(Workload):
    def __init__(self, rank, mebibytes, repeats):
        self.contribution = torch.from_numpy(contributions(mebibytes)[rank])
        self.value = torch.empty_like(self.contribution)
        self.repeats = repeats

    def reset(self):
        self.value.copy_(self.contribution)

    def step(self):
        for _ in range(self.repeats):
            dist.all_reduce(self.value)

    def result(self):
        """gloo works in place, so each repeat after the first multiplied the sum by RANKS."""
        return (self.value / float(RANKS ** (self.repeats - 1))).numpy()


def all_reduce(bench, mebibytes, repeats, target):
    terms = contributions(mebibytes)
    expected = terms.sum(axis=0)
    bench.torch.start(AllReduce, mebibytes, repeats)
    with fresh_client(RANKS) as client:
        client.put("terms", terms, "shard(0)")
        client.prepare("keep p = as_partial(terms, sum)")()
        client.cluster.ctl("tensor", "delete", "terms")
        job = client.prepare("y = all_reduce(p)\n" * (repeats - 1) + "keep y = all_reduce(p)")
        first = job()
        if first.collectives != repeats:
            raise RuntimeError(f"{repeats} all-reduces were planned as {first.collectives}")
        ours, theirs = bench.interleave(
            lambda: job().rank_seconds / repeats, lambda: bench.torch.time() / repeats, rounds=21
        )
        peak = client.cluster.peak_memory()
        for member, their_sum in enumerate(bench.torch.results()):
            check_equal("tshard", client.get("y", expected.shape, member), expected)
            check_equal("gloo", their_sum, expected)
    work = f"All-reduce of {mebibytes} MiB"
    yield Comparison(f"{work}, on the ranks", ours, "gloo", theirs, target)
    yield memory_comparison(work, peak, 2 * expected.nbytes, first.peak_bytes)
