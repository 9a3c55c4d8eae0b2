"""PyTorch's side: one process for each rank, joined by gloo, and asleep between requests.

A workload is a class that each rank makes an instance of. Its `step` is timed, after its `reset`
and a barrier, and what its last step gave is checked."""

import functools
import itertools
import multiprocessing
import pickle
import tempfile
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import distribute_tensor


def has_fast_products(dtype):
    return dtype == "f32" or torch.ops.mkldnn._is_mkldnn_bf16_supported()


@functools.cache
def mesh():
    return init_device_mesh("cpu", (dist.get_world_size(),))


def distribute(whole, placement):
    """Every rank has the same `whole`, and keeps only its shard of it."""
    return distribute_tensor(whole, mesh(), [placement], src_data_rank=None).clone()


class Workload:
    def reset(self):
        pass

    def time(self, repeats):
        self.reset()
        dist.barrier()
        start = time.perf_counter()
        for _ in range(repeats):
            self.last = self.step()
        return (time.perf_counter() - start) / repeats

    def result(self):
        """The result is pickled here, or the pipe would move its tensors to shared memory."""
        return pickle.dumps(self.last)


def serve(rank, size, rendezvous, pipe):
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    dist.init_process_group("gloo", init_method=rendezvous.as_uri(), rank=rank, world_size=size)
    workloads = {}
    for verb, key, *arguments in iter(pipe.recv, None):
        if verb == "start":
            workloads[key] = arguments[0](rank, *arguments[1:])
            pipe.send(None)
        elif verb == "clear":
            pipe.send(workloads.clear())
        else:
            pipe.send(getattr(workloads[key], verb)(*arguments))
    dist.destroy_process_group()


class Peer:
    """A workload that has been started on every rank."""

    def __init__(self, ranks, key):
        self.ranks, self.key = ranks, key

    def ask(self, method, *arguments):
        return self.ranks.ask(method, self.key, *arguments)

    def time(self, repeats=1):
        """The slowest rank's seconds for one step."""
        return max(self.ask("time", repeats))

    def results(self):
        return list(map(pickle.loads, self.ask("result")))


class TorchRanks:
    def __init__(self, size, folder):
        context = multiprocessing.get_context("spawn")
        rendezvous = Path(tempfile.mkdtemp(dir=folder)) / "rendezvous"
        self.pipes, self.processes, self.keys = [], [], itertools.count()
        for rank in range(size):
            ours, theirs = context.Pipe()
            arguments = (rank, size, rendezvous, theirs)
            self.processes.append(context.Process(target=serve, args=arguments, daemon=True))
            self.processes[-1].start()
            theirs.close()
            self.pipes.append(ours)
        self.pids = [process.pid for process in self.processes]
        self.clear()  # waits for them, so that their imports disturb no sample

    def ask(self, *request):
        for pipe in self.pipes:
            pipe.send(request)
        return [pipe.recv() for pipe in self.pipes]

    def start(self, workload, *arguments):
        """Makes workload(rank, *arguments), which lasts until clear()."""
        key = next(self.keys)
        self.ask("start", key, workload, *arguments)
        return Peer(self, key)

    def clear(self):
        self.ask("clear", None)

    def close(self):
        for pipe in self.pipes:
            pipe.send(None)
        for process in self.processes:
            process.join()
