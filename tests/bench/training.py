"""A training step of a wide classifier, beside DTensor with loss_parallel."""

import contextlib

import torch
import torch.nn.functional as F
from bench.cluster import agent_pids, fresh_client
from bench.layers import CLASSES, FEATURES
from bench.measure import RANKS, Comparison, check_close, random_tensor, seconds_of
from bench.processes import peak_bytes, reset_peaks, resident_bytes
from bench.torch_ranks import TorchRanks, Workload, distribute, has_fast_products
from torch.distributed.tensor import Replicate, Shard
from torch.distributed.tensor.parallel import loss_parallel

BATCH, RATE, MOMENTUM = 256, 0.1, 0.9
STEP = f"""
loss = cross_entropy(linear(x, w), y)
dw, dx = grad(loss, w, x)
store w, m = sgd(w, dw, m, lr={RATE}, momentum={MOMENTUM})
return loss, dx
"""


def training_operands(dtype):
    targets = torch.randint(CLASSES, [BATCH], generator=torch.Generator().manual_seed(3))
    weight = random_tensor(2, dtype, CLASSES, FEATURES).div_(16)
    return random_tensor(1, dtype, BATCH, FEATURES), targets, weight


class Training(Workload):
    def __init__(self, _rank, dtype):
        x, y, w = training_operands(dtype)
        self.x, self.y = distribute(x, Replicate()).requires_grad_(), distribute(y, Replicate())
        self.w = distribute(w, Shard(0)).requires_grad_()
        self.optimizer = torch.optim.SGD([self.w], RATE, MOMENTUM)

    def step(self):
        with torch.enable_grad(), loss_parallel():
            loss = F.cross_entropy(F.linear(self.x, self.w), self.y)
            loss.backward()
        self.optimizer.step()
        results = loss.detach().full_tensor(), self.x.grad.full_tensor()
        self.w.grad = self.x.grad = None
        return results


class Idle(Workload):
    """Has a rank import what training needs, so that this does not count as the step's memory."""

    def __init__(self, _rank):
        torch.optim.SGD([distribute(torch.ones(RANKS), Shard(0))], RATE).step()


def training(bench, dtype, speed_target, memory_target):
    work = f"Training step, {dtype}"
    if not has_fast_products(dtype):
        return bench.skip(f"{work}: DTensor is too slow to time without {dtype} instructions")
    x, y, w = training_operands(dtype)
    # The ranks are new, since memory that earlier rows have freed would hide some of the peak.
    with contextlib.closing(TorchRanks(RANKS, bench.folder)) as ranks, fresh_client() as client:
        ranks.start(Idle)
        pids = agent_pids(client), ranks.pids
        idle = [resident_bytes(side) for side in pids]
        peer = ranks.start(Training, dtype)
        client.put("w", w, "shard(0)")
        client.run("store m = zeros_like(w)")
        program, results = client.prepare(STEP, donate=True), []
        barrier = client.prepare("barrier()")

        def step():
            results.append(program(x=x, y=y))
            # The ranks write a donated update after the job's answer, and before the next job.
            barrier()

        reset_peaks(pids[0] + pids[1])
        ours, theirs = bench.interleave(lambda: seconds_of(step), peer.time, rounds=7)
        grown = [[peak_bytes(side) - before] for side, before in zip(pids, idle, strict=True)]
        # The last loss and gradient depend on every update before them.
        for actual, expected in zip(results[-1], peer.results()[0], strict=True):
            check_close("tshard or DTensor", actual, expected, 10)
    check_close("tshard", results[0][0], F.cross_entropy(F.linear(x.float(), w.float()), y))
    yield Comparison(work, ours, "DTensor", theirs, speed_target)
    yield Comparison(f"{work}: memory", grown[0], "DTensor", grown[1], memory_target, "bytes")
