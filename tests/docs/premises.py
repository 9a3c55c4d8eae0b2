"""What a page's examples take for granted, made up: files, stored tensors and downloads."""

import json
import math
import struct

import numpy as np

# Stored before the page's first block.
TENSORS = {
    "language": """
        store x, y = ones(2, 3), tensor([0, 4], dtype=i64)
        store w1, w2 = rand(4, 3), rand(5, 4)
    """,
    "ops": """
        store x, y, t = rand(6, 3, placement=shard(0)), zeros(6, dtype=i64), tensor(1)
        store bn.running_mean, bn.running_var = zeros(3), ones(3)
        store bn.weight, bn.bias = ones(3), zeros(3)
        store w = rand(5, 3, placement=replicate)
        store m, v = zeros(5, 3, placement=shard(0)), zeros(5, 3, placement=shard(0))
    """,
    "monitoring": "store traced = ones(4)",
}


def write_checkpoint(path, shapes):
    """Of f32 zeros, which take no room on the disk."""
    header, end = {}, 0
    for name, shape in shapes.items():
        start, end = end, end + 4 * math.prod(shape)
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        file.truncate(file.tell() + end)


def make_files(name, folder):
    if name == "README":
        write_checkpoint(folder / "downloads/model.safetensors", {"wte.weight": [50257, 768]})
    elif name == "checkpoints":
        shapes = {"wte.weight": [50, 8], "h.0.mlp.c_fc.weight": [8, 32]}
        write_checkpoint(folder / "models/gpt2/model.safetensors", shapes)
    elif name == "troubleshooting":
        np.save(folder / "x.npy", np.ones((4, 3)))


# Defined in every shell. No block may reach the network.
SHELL_PRELUDE = 'curl() { cp "downloads/${2##*/}" .; }\n'
