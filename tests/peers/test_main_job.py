"""The README's main job: GPT-2's output layer from the published weights, against PyTorch.

It prints the errors that it measures.
"""

import itertools
import os
import unittest
from pathlib import Path
from unittest import mock

import torch
import tshard
from bench.cluster import BUILD
from huggingface_hub import hf_hub_download
from safetensors import safe_open
from torch.nn.functional import linear

STANDIN = BUILD / "tests/standin"
TYPES = {"f32": torch.float32, "bf16": torch.bfloat16}
ROWS = 16, 130  # few enough for the CPU back end's own kernel, and enough for oneDNN's
# The most that the order of a sum in f32 may change one of these logits.
F32_ERROR = 1e-4
# At most this part of the bf16 results lies so near a tie that the order of a sum decides it.
MOST_DIFFERING = 1e-3


def excess(actual, exact):
    """The largest error beyond that of rounding the exact value once, to the type of `actual`."""
    half_step = torch.finfo(actual.dtype).eps / 4 * 2.0 ** torch.frexp(exact).exponent
    return ((actual.double() - exact).abs() - half_step).max().item()


def differing(actual, expected):
    return (actual != expected).double().mean().item()


class MainJob(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.file = Path(hf_hub_download("openai-community/gpt2", "model.safetensors"))
        with safe_open(cls.file, "pt") as tensors:
            cls.weight = tensors.get_tensor("wte.weight")
        cls.answers = {}
        for (name, dtype), rows in itertools.product(TYPES.items(), ROWS):
            x = torch.randn(rows, 768, generator=torch.Generator().manual_seed(rows)).to(dtype)
            weight = cls.weight.to(dtype)
            cls.answers[name, rows] = x, linear(x, weight), linear(x.double(), weight.double())

    def check(self, cluster, dtype, rows, title):
        x, expected, exact = self.answers[dtype, rows]
        actual = cluster.run("return linear(x, wte.weight)", x=x)
        self.assertEqual((actual.dtype, actual.shape), (expected.dtype, expected.shape))
        apart = (actual.double() - expected.double()).abs().max().item()
        share, beyond = differing(actual, expected), excess(actual, exact)
        print(
            f"{title}: {apart:.2g} from PyTorch, {share:.3%} differ, {beyond:.2g} past a rounding"
        )
        self.assertLess(beyond, F32_ERROR)
        if dtype == "f32":
            self.assertLess(apart, F32_ERROR)
        else:
            self.assertLess(share, MOST_DIFFERING)
            torch.testing.assert_close(actual, expected, rtol=2**-7, atol=F32_ERROR)

    def check_device(self, device):
        for ranks, dtype in itertools.product((3, 8), TYPES):
            with tshard.dev(ranks, device=device, threads=2, framework="torch") as cluster:
                cluster.load(self.file, only="wte.weight", dtype=dtype, place={"*": "shard(0)"})
                for split in "shard(0)", "shard(1)":
                    cluster.run(f"store wte.weight = reshard(wte.weight, {split})")
                    self.assertEqual(cluster.tensor("wte.weight").placement, split)
                    for rows in ROWS:
                        title = f"{device}, {ranks} ranks, {dtype}, {split}, {rows} rows"
                        with self.subTest(title):
                            self.check(cluster, dtype, rows, title)

    def test_on_the_cpu(self):
        self.check_device("cpu")

    @unittest.skipUnless((STANDIN / "tshard-cuda.so").exists(), "the stand-in needs a CUDA toolkit")
    def test_on_the_stand_in(self):
        with mock.patch.dict(
            os.environ, TSHARD_MODULE_DIR=str(STANDIN), TSHARD_STANDIN_MEMORY="64GiB"
        ):
            self.check_device("cuda")

    def test_rounding_on_each_member_would_be_noticed(self):
        x, expected, exact = self.answers["bf16", ROWS[0]]
        for ranks in 3, 8:
            pairs = zip(x.chunk(ranks, 1), self.weight.bfloat16().chunk(ranks, 1), strict=True)
            flawed = sum(linear(*pair).float() for pair in pairs).bfloat16()
            share, beyond = differing(flawed, expected), excess(flawed, exact)
            print(f"rounded on each of {ranks}: {share:.3%} differ, {beyond:.2g} past a rounding")
            self.assertGreater(beyond, 10 * F32_ERROR)
            self.assertGreater(share, 10 * MOST_DIFFERING)


if __name__ == "__main__":
    unittest.main()
