"""PyTorch's side: one process for each rank, joined by gloo, and asleep between requests.

A workload is a class that each rank makes an instance of. Its `step` is timed, after its `reset`
and a barrier, and its `result` is what gets checked."""

import multiprocessing
import time

import torch
import torch.distributed as dist


class Workload:
    def reset(self):
        pass


def serve(rank, size, rendezvous, pipe):
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    dist.init_process_group("gloo", init_method=rendezvous.as_uri(), rank=rank, world_size=size)
    for verb, *arguments in iter(pipe.recv, None):
        if verb == "start":
            workload = arguments[0](rank, *arguments[1:])
            pipe.send(None)
        elif verb == "time":
            workload.reset()
            dist.barrier()
            start = time.perf_counter()
            workload.step()
            pipe.send(time.perf_counter() - start)
        else:
            pipe.send(workload.result())
    dist.destroy_process_group()


class TorchRanks:
    def __init__(self, size, folder):
        context = multiprocessing.get_context("spawn")
        self.pipes, self.processes = [], []
        for rank in range(size):
            ours, theirs = context.Pipe()
            arguments = (rank, size, folder / "rendezvous", theirs)
            self.processes.append(context.Process(target=serve, args=arguments, daemon=True))
            self.processes[-1].start()
            theirs.close()
            self.pipes.append(ours)

    def ask(self, *request):
        for pipe in self.pipes:
            pipe.send(request)
        return [pipe.recv() for pipe in self.pipes]

    def start(self, workload, *arguments):
        """Replaces the workload by workload(rank, *arguments)."""
        self.ask("start", workload, *arguments)

    def time(self):
        """The slowest rank's seconds for one step."""
        return max(self.ask("time"))

    def results(self):
        return self.ask("result")

    def close(self):
        for pipe in self.pipes:
            pipe.send(None)
        for process in self.processes:
            process.join()
