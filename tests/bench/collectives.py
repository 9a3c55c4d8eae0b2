"""Collectives of f32, timed on the ranks, beside gloo and Open MPI."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.distributed as dist
from bench.cluster import agent_pids, fresh_client
from bench.measure import (
    MIB,
    RANKS,
    Comparison,
    check_equal,
    memory_comparison,
    random_tensor,
    rank_seconds,
    run_job,
)
from bench.processes import peak_bytes
from bench.programs import ISOLATED, Program
from bench.torch_ranks import Workload

MPIRUN = (*ISOLATED, "mpirun", "--allow-run-as-root", "-np", RANKS)


class Collective(NamedTuple):
    """A rank's input is [parts, n]. `terms` has those of all ranks."""

    title: str
    parts: int
    source: str  # tshard's argument, from `terms`
    gloo: Callable  # of the output and the input
    expected: Callable  # a rank's output, from `terms`


PARTIAL = "as_partial(terms, sum)"
COLLECTIVES = {
    "all_reduce": Collective(
        "All-reduce", RANKS, PARTIAL, lambda output, _: dist.all_reduce(output), lambda t, _: sum(t)
    ),
    "all_gather": Collective(
        "All-gather", 1, "terms", dist.all_gather_into_tensor, lambda t, _: t.flatten(0, 1)
    ),
    "reduce_scatter": Collective(
        "Reduce-scatter", RANKS, PARTIAL, dist.reduce_scatter_tensor, lambda t, r: sum(t)[r, None]
    ),
    "all_to_all": Collective(
        "All-to-all", RANKS, "terms", dist.all_to_all_single, lambda t, r: t[:, r]
    ),
}


def make_terms(name, mebibytes):
    return random_tensor(3, "f32", RANKS, COLLECTIVES[name].parts, mebibytes * MIB // 4 // RANKS)


class Gloo(Workload):
    def __init__(self, rank, name, mebibytes):
        terms, self.name = make_terms(name, mebibytes), name
        self.input = terms[rank].clone()
        self.output = torch.empty(COLLECTIVES[name].expected(terms, rank).shape)

    def reset(self):
        """gloo's all-reduce works in place, so its repeats reduce their own sums."""
        if self.name == "all_reduce":
            self.output.copy_(self.input)

    def step(self):
        COLLECTIVES[self.name].gloo(self.output, self.input)
        return self.output


def collective(bench, name, mebibytes, repeats, target):
    kind, terms, prefix = COLLECTIVES[name], make_terms(name, mebibytes), bench.folder / "mpi"
    gloo = bench.torch.start(Gloo, name, mebibytes)
    for rank in range(RANKS):
        terms[rank].numpy().tofile(f"{prefix}.in.{rank}")
    with fresh_client() as client:
        client.put("terms", terms, "shard(0)")
        client.run(f"keep x = {kind.source}")
        client.delete("terms")
        program = client.prepare(f"{name}(x)\n" * (repeats - 1) + f"keep y = {name}(x)")
        first = run_job(program)
        if first.collectives != repeats:
            raise RuntimeError(f"{repeats} collectives were planned as {first.collectives}")
        with Program("mpi", name, mebibytes * MIB, repeats, prefix, launcher=MPIRUN) as mpi:
            ours, with_gloo, with_mpi = bench.interleave(
                lambda: rank_seconds(program) / repeats,
                lambda: gloo.time(repeats),
                mpi.time,
                rounds=11,
            )
        peak = peak_bytes(agent_pids(client))
        gloo.time()
        for rank, gloo_output in enumerate(gloo.results()):
            expected = kind.expected(terms, rank).flatten()
            check_equal("tshard", client.get("y", member=rank).flatten(), expected)
            check_equal("gloo", gloo_output.flatten(), expected)
            check_equal(
                "MPI", torch.from_file(f"{prefix}.out.{rank}", size=len(expected)), expected
            )
    work = f"{kind.title}, {mebibytes} MiB"
    yield Comparison(work, ours, "gloo", with_gloo, target)
    yield Comparison(work, ours, "Open MPI", with_mpi, 1)
    if name == "all_reduce":
        yield memory_comparison(work, peak, 2 * expected.nbytes, first.peak_bytes)
