"""Sharded layers, beside eager DTensor, hand-tuned PyTorch and bare oneDNN."""

import contextlib
import functools

import torch
import torch.distributed as dist
import torch.nn.functional as F
from bench.cluster import agent_pids, fresh_client
from bench.measure import (
    RANKS,
    Comparison,
    check_close,
    memory_comparison,
    random_tensor,
    run_job,
    seconds_of,
)
from bench.processes import peak_bytes
from bench.programs import Program, time_together
from bench.torch_ranks import Workload, distribute, has_fast_products
from torch.distributed.tensor import Replicate, Shard

BATCH, FEATURES, CLASSES, TOP = 64, 512, 85742, 5
MLP_BATCH, MLP_WIDTH, MLP_HIDDEN = 8, 768, 3072


class BareProducts(contextlib.ExitStack):
    """A bench-onednn for each rank. `shares` has each rank's list of (x, w)."""

    def __init__(self, folder, dtype, repeats, shares):
        super().__init__()
        self.products, self.programs = {}, []
        for rank, share in enumerate(shares):
            arguments = []
            for number, (x, w) in enumerate(share):
                prefix = folder / f"product-{rank}-{number}"
                for operand, suffix in (x, ".x"), (w, ".w"):
                    operand.contiguous().view(torch.uint8).numpy().tofile(f"{prefix}{suffix}")
                self.products[prefix] = x, w
                arguments += [*x.shape, len(w), prefix]
            self.programs.append(self.enter_context(Program("onednn", dtype, repeats, *arguments)))
        self.kernel = self.programs[0].greeting

    def time(self):
        return time_together(self.programs)

    def check(self):
        self.close()
        for prefix, (x, w) in self.products.items():
            y = torch.from_file(f"{prefix}.y", size=len(x) * len(w)).view(len(x), len(w))
            check_close("oneDNN", y, F.linear(x.double(), w.double()))


def compare_layer(bench, work, dtype, ours, workloads, shares, check, targets, repeats):
    """`workloads` are DTensor's and the hand-tuned one. `targets` are for those and for oneDNN."""
    sides, checks = {}, []

    def add_peer(name, workload, target):
        peer = bench.torch.start(workload, dtype)
        sides[name, target] = functools.partial(peer.time, repeats)
        checks.append(lambda: [check(name, result) for result in peer.results()])

    add_peer("DTensor", workloads[0], targets[0])
    if has_fast_products(dtype):
        add_peer("hand-tuned PyTorch", workloads[1], targets[1])
    else:
        bench.skip(f"{work}: PyTorch cannot pack {dtype} weights on this processor")
    with BareProducts(bench.folder, dtype, repeats, shares) as bare:
        if bare.kernel != "none":
            sides[f"bare oneDNN ({bare.kernel})", targets[2]] = bare.time
            checks.append(bare.check)
        else:
            bench.skip(f"{work}: oneDNN has no {dtype} product on this processor")
        samples = bench.interleave(lambda: seconds_of(ours, repeats), *sides.values(), rounds=15)
        check("tshard", ours())
        for check_side in checks:
            check_side()
    for (name, target), theirs in zip(sides, samples[1:], strict=True):
        yield Comparison(work, samples[0], name, theirs, target)


def packed_linear(weight, bias, rows, activation="none"):
    """What torch.compile makes of a frozen layer, with the activation in oneDNN's epilogue."""
    packed = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), rows)
    algorithm = "none" if activation == "gelu" else ""
    return lambda x: torch.ops.mkldnn._linear_pointwise(x, packed, bias, activation, [], algorithm)


def classifier_operands(dtype):
    return random_tensor(1, dtype, BATCH, FEATURES), random_tensor(2, dtype, CLASSES, FEATURES)


class Classifier(Workload):
    """Each rank picks its own best, and one gather brings those together."""

    def __init__(self, rank, dtype):
        x, w = classifier_operands(dtype)
        self.x, self.w = distribute(x, Replicate()), distribute(w, Shard(0))
        self.first_class = rank * len(w.chunk(RANKS)[0])

    def local_logits(self):
        return F.linear(self.x, self.w).to_local()

    def step(self):
        scores, classes = self.local_logits().topk(TOP)
        own = torch.stack([scores.float(), (classes + self.first_class).float()])
        everyone = torch.empty(RANKS, *own.shape)
        dist.all_gather(list(everyone), own)
        candidates, classes = torch.cat(list(everyone), -1)
        best, places = candidates.topk(TOP)
        return best.to(scores.dtype), classes.gather(1, places).long()


class TunedClassifier(Classifier):
    def __init__(self, rank, dtype):
        super().__init__(rank, dtype)
        self.x, self.w = self.x.to_local(), packed_linear(self.w.to_local(), None, BATCH)

    def local_logits(self):
        return self.w(self.x)


def classifier(bench, dtype, *targets):
    x, w = classifier_operands(dtype)
    logits = F.linear(x.double(), w.double())

    def check(who, result):
        """Rounding may swap close classes, so they are judged by their true scores."""
        scores, classes = result
        check_close(who, scores, logits.topk(TOP).values)
        check_close(who, scores, logits.gather(1, classes))

    with fresh_client() as client:
        client.put("w", w, "shard(0)")
        ours = functools.partial(client.prepare(f"return topk(linear(x, w), {TOP})"), x=x)
        work, workloads = f"Classifier, {dtype}", (Classifier, TunedClassifier)
        shares = [[(x, part)] for part in w.chunk(RANKS)]
        yield from compare_layer(bench, work, dtype, ours, workloads, shares, check, targets, 2)


def mlp_operands(dtype):
    shapes = {
        "x": (MLP_BATCH, MLP_WIDTH),
        "w1": (MLP_HIDDEN, MLP_WIDTH),
        "b1": (MLP_HIDDEN,),
        "w2": (MLP_WIDTH, MLP_HIDDEN),
        "b2": (MLP_WIDTH,),
    }
    return [random_tensor(seed, dtype, *shape) / 4 for seed, shape in enumerate(shapes.values())]


class Mlp(Workload):
    def __init__(self, _rank, dtype):
        placements = Replicate(), Shard(0), Shard(0), Shard(1), Replicate()
        self.operands = list(map(distribute, mlp_operands(dtype), placements))

    def step(self):
        x, w1, b1, w2, b2 = self.operands
        return F.linear(F.gelu(F.linear(x, w1, b1)), w2, b2).full_tensor()


class TunedMlp(Mlp):
    def __init__(self, rank, dtype):
        super().__init__(rank, dtype)
        self.x, w1, b1, w2, b2 = (operand.to_local() for operand in self.operands)
        self.first = packed_linear(w1, b1, MLP_BATCH, "gelu")
        self.second = packed_linear(w2, b2 if rank == 0 else None, MLP_BATCH)

    def step(self):
        y = self.second(self.first(self.x))
        dist.all_reduce(y)
        return y


def mlp(bench, dtype, *targets):
    x, w1, b1, w2, b2 = mlp_operands(dtype)
    hidden = F.gelu(F.linear(x.double(), w1.double(), b1.double()))
    check = functools.partial(check_close, expected=F.linear(hidden, w2.double(), b2.double()))
    parts = zip(
        w1.chunk(RANKS), hidden.to(x.dtype).chunk(RANKS, 1), w2.chunk(RANKS, 1), strict=True
    )
    shares = [[(x, first), (middle, second)] for first, middle, second in parts]
    with fresh_client() as client:
        client.put("w1", w1, "shard(0)")
        client.put("b1", b1, "shard(0)")
        client.put("w2", w2, "shard(1)")
        client.put("b2", b2, "replicate")
        program = client.prepare("return linear(gelu(linear(x, w1, b1)), w2, b2)")
        work, ours = f"MLP, {dtype}", functools.partial(program, x=x)
        yield from compare_layer(
            bench, work, dtype, ours, (Mlp, TunedMlp), shares, check, targets, 20
        )


class GatheredLinear(Classifier):
    def step(self):
        return F.linear(self.x, self.w).full_tensor()


def gathered_linear(bench, target):
    x, w = classifier_operands("f32")
    expected = F.linear(x.double(), w.double())
    peer = bench.torch.start(GatheredLinear, "f32")
    with fresh_client() as client:
        client.put("w", w, "shard(0)")
        program = client.prepare("keep y = all_gather(linear(x, w))")
        # The old y is held until the new one is whole, so the second job also needs new pages.
        first = run_job(program, x=x)
        ours, theirs = bench.interleave(
            lambda: seconds_of(lambda: program(x=x)), peer.time, rounds=21
        )
        peak, plan_bytes = peak_bytes(agent_pids(client)), first.peak_bytes
        for member, their_y in enumerate(peer.results()):
            y = client.get("y", member=member)
            check_close("tshard", y, expected)
            check_close("DTensor", their_y, expected)
    work = "Classifier's logits, gathered, f32"
    yield Comparison(work, ours, "DTensor", theirs, target)
    yield memory_comparison(work, peak, w.nbytes // RANKS + y.nbytes, plan_bytes)
