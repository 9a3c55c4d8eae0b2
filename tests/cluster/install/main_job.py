"""The files of a product with a weight of GPT-2's size, and the check of its results.

main_job.py make FOLDER     writes model.safetensors, x.npy and expected.npy
main_job.py check FILE...   compares each with the expected.npy beside it
"""

import json
import sys
from pathlib import Path

import numpy as np


def make(folder):
    random = np.random.default_rng(1)
    weight = random.standard_normal((50257, 768), np.float32)
    x = random.standard_normal((4, 768), np.float32)
    entry = {"dtype": "F32", "shape": weight.shape, "data_offsets": [0, weight.nbytes]}
    header = json.dumps({"wte.weight": entry}).encode()
    with open(folder / "model.safetensors", "wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        weight.tofile(file)
    np.save(folder / "x.npy", x)
    np.save(folder / "expected.npy", x.astype(np.float64) @ weight.T)


def check(*files):
    for file in files:
        expected = np.load(file.with_name("expected.npy"))
        np.testing.assert_allclose(np.load(file), expected, atol=1e-3, err_msg=str(file))
        print(f"{file.name} matches NumPy")


{"make": make, "check": check}[sys.argv[1]](*map(Path, sys.argv[2:]))
