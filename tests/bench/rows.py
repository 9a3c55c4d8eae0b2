"""The rows, by table. An entry is a function and its arguments after the Bench.

The function measures, raises if a result is wrong, and yields a Comparison for each line."""

from bench.checkpoints import many_tensors, scaling
from bench.compute import all_reduce, gathered_linear
from bench.explain import choice

TABLES = {
    "Products and collectives": {
        # batch, depth, width, target
        "linear": (gathered_linear, 64, 512, 85742, 2),
        # MiB, repeats in a sample, target
        "all-reduce-1": (all_reduce, 1, 50, 3),
        "all-reduce-64": (all_reduce, 64, 5, 3),
    },
    "Checkpoints": {
        "checkpoint-rows": (scaling, "shard(0)"),
        "checkpoint-columns": (scaling, "shard(1)"),
        "tensors-replicated": (many_tensors, "replicate"),
        "tensors-rows": (many_tensors, "shard(0)"),
    },
    "The choices of explain": {
        # op, x's shape and placement, W's shape
        "explain-classifier": (choice, "linear", (64, 512), "replicate", (32768, 512)),
        "explain-shallow": (choice, "linear", (512, 64), "replicate", (8192, 64)),
        "explain-token": (choice, "linear", (1, 768), "replicate", (50257, 768)),
        "explain-square": (choice, "linear", (256, 1024), "replicate", (1024, 1024)),
        "explain-projection": (choice, "linear", (64, 3072), "shard(1)", (768, 3072)),
        "explain-deep": (choice, "linear", (128, 32768), "shard(1)", (128, 32768)),
        "explain-matmul-wide": (choice, "matmul", (512, 64), "replicate", (64, 8192)),
        "explain-matmul-deep": (choice, "matmul", (128, 32768), "shard(1)", (32768, 128)),
    },
}
