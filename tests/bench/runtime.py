"""What a job costs apart from its work: the round trip, bulk transfers, starting, and idling."""

import contextlib
import json
import subprocess
import sys
import tempfile
import time

import torch
from bench.cluster import TSHARDCTL, agent_pids, fresh_client, last_lines
from bench.measure import (
    RANKS,
    Comparison,
    check_equal,
    random_tensor,
    seconds_of,
    share_comparison,
    touch_free_memory,
)
from bench.processes import cpu_shares, resident_bytes
from bench.programs import ISOLATED, Program

JOBS_IN_A_SAMPLE, JOBS_IN_FLIGHT = 500, 64
FIRST_PROGRAM = f"return all_reduce(as_partial(ones({RANKS}), sum))"
TORCH_SCRIPT = """
import json, os, signal, torch, torch.distributed as dist
dist.init_process_group("gloo")
total = torch.ones(())
dist.all_reduce(total)
os.write(1, json.dumps([total.item(), os.getpid()]).encode() + b"\\n")
signal.pause()
"""


@contextlib.contextmanager
def socket_endpoint():
    """The build folder's path may be too long for a socket's."""
    with tempfile.TemporaryDirectory(prefix="tshard-bench-") as folder:
        yield f"ipc://{folder}/socket"


def empty_job(bench, serial_target, pipelined_target):
    with (
        fresh_client() as client,
        socket_endpoint() as endpoint,
        Program("jobs", client.endpoint, JOBS_IN_A_SAMPLE) as jobs,
        Program("relay", endpoint, JOBS_IN_A_SAMPLE) as relay,
    ):
        serial, bare, pipelined, bare_pipelined = bench.interleave(
            lambda: jobs.time(1),
            lambda: relay.time(1),
            lambda: jobs.time(JOBS_IN_FLIGHT),
            lambda: relay.time(JOBS_IN_FLIGHT),
            rounds=15,
        )
    yield Comparison("Empty job", serial, "bare ZeroMQ relay", bare, serial_target)
    work = f"Empty job, {JOBS_IN_FLIGHT} in flight"
    yield Comparison(work, pipelined, "the relay, one at a time", bare, pipelined_target)
    yield Comparison(work, pipelined, "the relay, pipelined too", bare_pipelined)


def transfers(bench, target):
    value = random_tensor(1, "f32", 25_000 if bench.quick else 250_000, 1000)

    def put_and_get():
        """A new cluster and a new array make both transfers land in untouched memory."""
        with fresh_client(framework="numpy") as client:
            touch_free_memory(value.nbytes)
            put = seconds_of(lambda: client.put("x", value, "shard(0)"))
            touch_free_memory(value.nbytes)
            copies = []
            get = seconds_of(lambda: copies.append(client.get("x")))
        check_equal("tshard", torch.from_numpy(copies[0]), value)
        return put, get

    def bare_time(verb):
        touch_free_memory(value.nbytes)
        return bare.time(verb)

    with socket_endpoint() as endpoint, Program("bulk", endpoint, value.nbytes) as bare:
        ours, theirs = bench.interleave(
            put_and_get, lambda: (bare_time("put"), bare_time("get")), rounds=5, warm_up=False
        )
    for index, verb in enumerate(("put", "get")):
        times = [[pair[index] for pair in side] for side in (ours, theirs)]
        work = f"{verb} of {value.nbytes / 1e9:g} GB"
        yield Comparison(work, times[0], "bare ZeroMQ", times[1], target)


@contextlib.contextmanager
def launched(*command, log=None):
    """Gives the process and the time at which it was launched. `log` is a path for its stderr."""
    start = time.perf_counter()
    with log.open("w+b") if log else tempfile.TemporaryFile() as errors:
        process = subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, stderr=errors)
        try:
            yield process, start
        except Exception:
            sys.stderr.write(last_lines(errors))
            raise
        finally:
            process.terminate()
            process.communicate()


def check_total(who, total):
    check_equal(who, torch.tensor(float(total)), torch.tensor(float(RANKS)))


def start_tshard():
    cluster = TSHARDCTL, "dev", "--device=cpu", "--threads=1", f"--agents={RANKS}"
    submit = TSHARDCTL, "submit", "--json", "-e", FIRST_PROGRAM
    with launched(*cluster, "--", *submit) as (process, start):
        answer = json.loads(process.stdout.readline())
        seconds = time.perf_counter() - start
        check_total("tshard", answer["results"][0]["data"])
    return seconds


@contextlib.contextmanager
def torchrun():
    """Gives the seconds to the first result, and the ranks, which are then idle."""
    launcher = sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={RANKS}"
    script = "--no-python", sys.executable, "-c", TORCH_SCRIPT
    with launched(*ISOLATED, *launcher, *script) as (process, start):
        answers = [json.loads(process.stdout.readline())]
        seconds = time.perf_counter() - start
        answers += [json.loads(process.stdout.readline()) for _ in range(RANKS - 1)]
        for total, _ in answers:
            check_total("torchrun", total)
        yield seconds, [pid for _, pid in answers]


def start_up(bench, speed_target, memory_target, allowed_share):
    idle = []

    def start_torch():
        with torchrun() as (seconds, their_pids):
            if not idle:
                measure_idle(their_pids)
        return seconds

    def measure_idle(their_pids):
        with fresh_client() as client:
            check_total("tshard", client.run(FIRST_PROGRAM))
            our_pids = agent_pids(client)
            time.sleep(1)
            idle.append(max(cpu_shares(our_pids, 3)))
            idle.extend([resident_bytes(pids)] for pids in (our_pids, their_pids))

    start_tshard()
    ours, theirs = bench.interleave(start_tshard, start_torch, rounds=3, warm_up=False)
    share, our_bytes, their_bytes = idle
    yield Comparison("Start to first result", ours, "torchrun", theirs, speed_target)
    yield Comparison("Idle rank: RSS", our_bytes, "torchrun", their_bytes, memory_target, "bytes")
    yield share_comparison("Idle rank: CPU", [share], allowed_share)
