"""What planning costs a running cluster: jobs must not pay for it twice, nor for each other's."""

import contextlib
import itertools
import re
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import torch
import torch.nn.functional as F
import tshard
from bench.cluster import BUILD, RANKS, fresh_client
from bench.measure import Comparison, check_close, check_equal, random_tensor, seconds_of
from bench.runtime import launched, socket_endpoint

WIDTH = 32
# An input of up to this many rows travels with its job. A larger one is sent to the agents.
INLINE_ROWS = (256 << 10) // (4 * WIDTH)
BLOCK = """
y = layer_norm(x, [{width}])
y = gelu(linear(y, up))
y = linear(y, down)
x = x + y * {scale}"""
SERVED_BLOCKS, JOBS_IN_A_SAMPLE = 24, 10
TABLE_ROWS, INDICES = 10_000, 16
BATCHES, CLASSES, DROPOUT, STEPS = (8, 16), 100, 0.25, 40
TRAINING_STEP = f"""
loss = cross_entropy(linear(dropout(x, {DROPOUT}, seed=seed), w), y)
store w, m, v = adamw(w, grad(loss, w), m, v, step=step, lr=lr)
return loss
"""
START_SECONDS = 60


class Network:
    """Narrow residual blocks, which take longer to plan than to run. They all share two weights.
    A job pools its input, and gives a loss and its gradients for both weights."""

    def __init__(self, client):
        self.up = random_tensor(1, "f32", 4 * WIDTH, WIDTH) / 8
        self.down = random_tensor(2, "f32", WIDTH, 4 * WIDTH) / 8
        client.put("up", self.up, "shard(0)")
        client.put("down", self.down, "shard(1)")

    @staticmethod
    def text(blocks, scale):
        body = BLOCK.format(width=WIDTH, scale=scale) * blocks
        return f"""x = narrow(input, 0, 0, 1) * amax(input, 0, true){body}
            loss = sum(x * x)
            of_up, of_down = grad(loss, up, down)
            return loss, of_up, of_down"""

    def check(self, results, rows, blocks, scale):
        up, down = (weight.double().requires_grad_() for weight in (self.up, self.down))
        x = (rows[0] * rows.amax(0, True)).double()
        for _ in range(blocks):
            x = x + F.linear(F.gelu(F.linear(F.layer_norm(x, [WIDTH]), up)), down) * scale
        loss = (x * x).sum()
        expected = loss.detach(), *torch.autograd.grad(loss, [up, down])
        for pair in zip(results, expected, strict=True):
            check_close("tshard", *pair, 10)


def large_input(bench, target):
    scale = 1 / SERVED_BLOCKS
    with fresh_client() as client:
        network = Network(client)
        program = client.prepare(network.text(SERVED_BLOCKS, scale))

        def side(count):
            rows = random_tensor(count, "f32", count, WIDTH)

            def sample():
                # The first job is not timed, since the one before it had the other shape.
                results = [program(input=rows)]
                seconds = seconds_of(lambda: results.append(program(input=rows)), JOBS_IN_A_SAMPLE)
                network.check(results[-1], rows, SERVED_BLOCKS, scale)
                return seconds

            return sample

        over, under = bench.interleave(side(INLINE_ROWS + 1), side(INLINE_ROWS - 1), rounds=15)
    work = "A prepared job, input just over 256 KiB"
    yield Comparison(work, over, "just under", under, target, is_rival=False)


def status_while_planning(bench, lines, allowed):
    """A sample is the slowest `status` from a job's submission to its end."""
    blocks, rows = lines // BLOCK.count("\n"), random_tensor(3, "f32", 4, WIDTH)
    # No text is sent twice, so no plan comes from the cache.
    scales = (1 / (blocks + number) for number in itertools.count())
    with (
        fresh_client() as client,
        tshard.connect(client.endpoint) as watcher,
        ThreadPoolExecutor(1) as thread,
    ):
        network = Network(client)

        def sample():
            scale, slowest = next(scales), 0
            job = thread.submit(client.run, network.text(blocks, scale), input=rows)
            while not (slowest and job.done()):
                start, ranks = time.perf_counter(), watcher.status().ranks
                slowest = max(slowest, time.perf_counter() - start)
                if [rank.state for rank in ranks] != ["ready"] * RANKS:
                    raise RuntimeError("a rank was not ready while a job was planned")
                time.sleep(0.002)
            network.check(job.result(), rows, blocks, scale)
            return slowest

        (waits,) = bench.interleave(sample, rounds=5)
    work = f"The slowest status while {lines:,} lines are planned"
    yield Comparison(work, waits, "allowed", [allowed] * len(waits), 1, is_rival=False)


def outcome_of(job):
    try:
        return job.wait()
    except tshard.InvalidError as error:
        return error


def bad_indices(bench, jobs, target):
    table = random_tensor(1, "f32", TABLE_ROWS, WIDTH)
    good = torch.randint(TABLE_ROWS, [jobs, INDICES], generator=torch.Generator().manual_seed(2))
    bad = good.clone()
    bad[:, -1] = TABLE_ROWS + 1 + torch.arange(jobs)
    with fresh_client() as client:
        client.put("table", table, "shard(0)")
        program = client.prepare("return embedding(indices, table)")

        def look_up(batches):
            start = time.perf_counter()
            queued = [program.submit(indices=indices) for indices in batches]
            outcomes = [outcome_of(job) for job in queued]
            return time.perf_counter() - start, outcomes

        def failing():
            seconds, errors = look_up(bad)
            for error, index in zip(errors, bad[:, -1].tolist(), strict=True):
                if not isinstance(error, tshard.Error) or str(index) not in str(error):
                    raise RuntimeError(f"a look-up of row {index} gave: {error}")
            return seconds

        def succeeding():
            seconds, results = look_up(good)
            check_equal("tshard", torch.stack(results), table[good])
            return seconds

        failures, successes = bench.interleave(failing, succeeding, rounds=9)
    work = f"{jobs} queued look-ups with an index out of range"
    yield Comparison(work, failures, f"{jobs} good ones", successes, target, is_rival=False)


def await_value(what, function):
    deadline = time.monotonic() + START_SECONDS
    while not (value := function()):
        if time.monotonic() > deadline:
            raise RuntimeError(f"{what} did not start")
        time.sleep(0.01)
    return value


@contextlib.contextmanager
def counting_client(bench):
    """Gives a client, and a function that reads how many plans its daemon has made. The servers
    are started one by one, since those of `tshardctl dev` serve no metrics."""
    log = bench.folder / "tshardd.log"
    with socket_endpoint() as endpoint, contextlib.ExitStack() as stack:
        flags = f"--listen={endpoint}", f"--state-dir={bench.folder}/state", "--metrics=127.0.0.1:0"
        stack.enter_context(launched(BUILD / "bin/tshardd", *flags, log=log))
        url = await_value("the daemon", lambda: re.search(r"http://\S+/metrics", log.read_text()))
        for rank in range(RANKS):
            flags = f"--daemon={endpoint}", f"--name=agent{rank}", "--device=cpu", "--threads=1"
            stack.enter_context(launched(BUILD / "bin/tshard-agent", *flags))
        client = stack.enter_context(tshard.connect(endpoint, framework="torch"))
        await_value("an agent", lambda: len(client.status().ranks) == RANKS)
        client.create_group("trainers", range(RANKS))

        def plans_made():
            without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with without_proxy.open(url[0]) as page:
                count = re.search(rb"\ntshard_plans_total (\d+)", page.read())
            if not count:
                raise RuntimeError("the daemon has no metric tshard_plans_total")
            return int(count[1])

        yield client, plans_made


def training_inputs(step):
    batch = BATCHES[step % len(BATCHES)]
    y = torch.randint(CLASSES, [batch], generator=torch.Generator().manual_seed(step))
    x = random_tensor(step, "f32", batch, WIDTH)
    return {"x": x, "y": y, "step": step, "lr": 0.1 / (step + 1), "seed": 1000 + step}


def check_training(client, start, steps, losses):
    """PyTorch repeats the loop. Each mask comes from a program with its seed in its text."""
    w = start.clone().requires_grad_()
    optimizer = torch.optim.AdamW([w])
    for inputs, actual in zip(steps, losses, strict=True):
        text = f"return dropout(ones({list(inputs['x'].shape)}), {DROPOUT}, seed={inputs['seed']})"
        mask = client.run(text, group="trainers")
        loss = F.cross_entropy(F.linear(inputs["x"] * mask, w), inputs["y"])
        check_close("tshard", actual, loss.detach(), 10)
        optimizer.param_groups[0]["lr"] = inputs["lr"]
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    check_close("tshard", client.get("w"), w.detach(), 10)


def changing_numbers(bench):
    start = random_tensor(0, "f32", CLASSES, WIDTH)
    steps = [training_inputs(step) for step in range(1, STEPS + 1)]
    with counting_client(bench) as (client, plans_made):
        client.put("w", start, "shard(0)", group="trainers")
        client.run("store m, v = zeros_like(w), zeros_like(w)", group="trainers")
        before = plans_made()
        program = client.prepare(TRAINING_STEP)
        losses = [program(group="trainers", **inputs) for inputs in steps]
        plans = plans_made() - before
        check_training(client, start, steps, losses)
    work = f"{STEPS} training steps of {len(BATCHES)} shapes, each with its own lr, step and seed"
    against = "one for each shape"
    yield Comparison(work, [plans], against, [len(BATCHES)], 1, "plans", is_rival=False)
