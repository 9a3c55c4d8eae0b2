"""The daemon with a thousand ranks, whose agents are simulated but have real sockets."""

import contextlib
import itertools
import tempfile
import time

import tshard
from bench.cluster import BUILD
from bench.measure import LINEAR_TARGET, Comparison, share_comparison
from bench.processes import cpu_shares
from bench.programs import Program
from bench.runtime import launched, socket_endpoint

FEW, MANY, RANKS_FOR_TENSORS = 100, 1000, 8
# The planner has refusals of its own, which come before its end.
ADMISSION_REFUSAL = "the job does not fit in memory: it needs"


@contextlib.contextmanager
def simulated_cluster(bench, ranks):
    """Gives a client and the daemon's pid, and checks at the end that no rank was ever missed."""
    state = tempfile.mkdtemp(dir=bench.folder)
    with (
        socket_endpoint() as endpoint,
        launched(BUILD / "bin/tshardd", "--listen", endpoint, "--state-dir", state) as (daemon, _),
        Program("agents", endpoint, ranks),
        tshard.connect(endpoint) as client,
    ):
        start = time.perf_counter()
        yield client, daemon.pid
        elapsed_ms = 1000 * (time.perf_counter() - start)
        steady = [
            r.state == "ready" and r.state_age_ms >= elapsed_ms for r in client.status().ranks
        ]
        if sum(steady) != ranks:
            raise RuntimeError(f"only {sum(steady)} of {ranks} simulated ranks stayed ready")


def heartbeats(bench, ranks, allowed_share):
    with simulated_cluster(bench, ranks) as (_, daemon):
        (shares,) = bench.interleave(lambda: cpu_shares([daemon], 1)[0], rounds=5)
    yield share_comparison(f"{ranks:,} ranks beating: the daemon's CPU", shares, allowed_share)


def layers_program(ranks, number):
    """A split MLP and a split classifier's step, with the same work for each rank at any size."""
    return f"""
        x = full([64, 512], {number}, placement=replicate)
        w1 = zeros([{256 * ranks}, 512], placement=shard(0))
        w2 = zeros([512, {256 * ranks}], placement=shard(1))
        head = zeros([{1024 * ranks}, 512], placement=shard(0))
        logits = linear(linear(gelu(linear(x, w1)), w2), head)
        loss = cross_entropy(logits, zeros(64, dtype=i64, placement=replicate))
        keep head = sgd(head, grad(loss, head))
        scores, classes = topk(logits, 5)
        return loss, classes"""


def tensors_program(tensors, number):
    """Sharded data parallel: each tensor is gathered, used, and updated."""
    step = """
        w = full([512, 512], {number}, placement=shard(0))
        x = linear(x, all_gather(w))
        keep w{index} = w * 0.5"""
    steps = (step.format(number=number + index, index=index) for index in range(tensors))
    return f"x = ones([64, 512], placement=shard(0)){''.join(steps)}\nreturn sum(x)"


def planning(bench):
    """Times a job until it is refused for want of memory, which only its finished plan shows.
    No text is sent twice, so no plan comes from the cache."""
    numbers = itertools.count()
    with simulated_cluster(bench, MANY) as (client, _):
        for ranks in RANKS_FOR_TENSORS, FEW, MANY:
            client.create_group(f"of{ranks}", range(ranks))

        def side(make_text, size, ranks):
            def plan():
                text, start = make_text(size, next(numbers)), time.perf_counter()
                try:
                    client.run(text, group=f"of{ranks}", timeout=60)
                except tshard.NoMemoryError as error:
                    if ADMISSION_REFUSAL not in str(error):
                        raise
                    return (time.perf_counter() - start) * MANY / size
                raise RuntimeError("a simulated agent ran a job")

            return plan

        by_ranks = [side(layers_program, size, size) for size in (MANY, FEW)]
        by_tensors = [side(tensors_program, size, RANKS_FOR_TENSORS) for size in (MANY, FEW)]
        samples = [bench.interleave(*sides, rounds=9) for sides in (by_ranks, by_tensors)]
    for what, (many, few) in zip(("ranks", "tensors"), samples, strict=True):
        work, against = f"Planning for {MANY:,} {what}", f"{MANY // FEW} times {FEW}"
        yield Comparison(work, many, against, few, LINEAR_TARGET, is_rival=False)
