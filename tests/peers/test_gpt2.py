"""GPT-2 on real clusters, judged by the packages that its users have."""

import shutil
import tempfile
import unittest
from pathlib import Path

import numpy as np
import torch
from bench.cluster import BUILD, Cluster
from huggingface_hub import snapshot_download
from safetensors.numpy import load_file
from transformers import AutoModelForCausalLM
from transformers.utils import logging

MODEL = "openai-community/gpt2"
TOKENS = torch.randint(50257, (2, 16), generator=torch.Generator().manual_seed(1))
# Taken in turn by the matrices; the rest of the tensors take the first three.
PLACEMENTS = ("shard(0)", "on(5)", "shard(0, order=[7,0,6,1,5,2,4,3])", "shard(1)")


def read_tensors(path):
    tensors = {}
    for file in path.glob("*.safetensors") if path.is_dir() else [path]:
        tensors |= load_file(file)
    return tensors


class Gpt2(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        logging.disable_progress_bar()
        files = ["config.json", "model.safetensors"]
        cls.model = Path(snapshot_download(MODEL, allow_patterns=files))
        cls.file = cls.model / "model.safetensors"

    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory(dir=BUILD)))

    def assert_split(self, cluster, name, dim, agents):
        tensor = cluster.ctl("tensor", "show", name)
        whole = torch.empty(tensor["shape"], device="meta")
        expected = [list(chunk.shape) for chunk in whole.chunk(agents, dim)]
        self.assertEqual([shard["shape"] for shard in tensor["shards"]], expected)

    def test_linear_on_the_embedding_equals_numpy(self):
        weight = load_file(self.file)["wte.weight"]
        x = np.random.default_rng(1).standard_normal((16, 768), np.float32)
        expected = x.astype(np.float64) @ weight.T.astype(np.float64)
        x_path, y_path = self.folder / "x.npy", self.folder / "y.npy"
        np.save(x_path, x)

        def through_tshardctl(cluster, placement):
            cluster.ctl("load", self.file, "--place", f"wte.weight={placement}")
            program = "return linear(x, wte.weight)"
            cluster.ctl("submit", "-e", program, "--in", f"x={x_path}", "--out", y_path)

        def through_the_example(cluster, placement):
            example = BUILD / "bin/tshard-example-linear"
            cluster.run(example, self.file, "wte.weight", placement, x_path, y_path)

        for agents in 3, 8:
            for way in through_tshardctl, through_the_example:
                with self.subTest(agents=agents, way=way.__name__), Cluster(agents) as cluster:
                    for dim in 0, 1:
                        way(cluster, f"shard({dim})")
                        self.assert_split(cluster, "wte.weight", dim, agents)
                        y = np.load(y_path)
                        y_path.unlink()
                        self.assertEqual((y.dtype, y.shape), (np.float32, expected.shape))
                        np.testing.assert_allclose(y, expected, rtol=0, atol=1e-4)

    def assert_identical(self, path, expected):
        actual = read_tensors(path)
        self.assertEqual(actual.keys(), expected.keys())
        for name, value in expected.items():
            self.assertEqual((actual[name].dtype, actual[name].shape), (value.dtype, value.shape))
            self.assertTrue(actual[name].tobytes() == value.tobytes(), f"{name} differs")

    def logits_of(self, folder):
        model, found = AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
        self.assertFalse(found["missing_keys"])
        with torch.no_grad():
            return model(TOKENS).logits

    def reshard_all(self, cluster):
        tensors = cluster.ctl("tensor", "list")["tensors"]
        wanted = {
            tensor["name"]: PLACEMENTS[i % (4 if len(tensor["shape"]) == 2 else 3)]
            for i, tensor in enumerate(tensors)
        }
        program = "\n".join(
            f"store `{name}` = reshard(`{name}`, {p})" for name, p in wanted.items()
        )
        self.assertGreater(cluster.ctl("submit", "-e", program)["bytes_moved"], 0)
        for tensor in cluster.ctl("tensor", "list")["tensors"]:
            self.assertEqual(
                tensor["placement"].replace(" ", ""), wanted[tensor["name"]].replace(" ", "")
            )

    def check_trip(self, source):
        """Load, reshard and save in several files on 8 agents; load and save whole on 3."""
        split, whole, fetched = (self.folder / n for n in ("split", "whole", "got.safetensors"))
        with Cluster(8) as cluster:
            cluster.ctl("load", source, "--place", "*=shard(0)")
            self.reshard_all(cluster)
            cluster.ctl("save", split, "--max-file-size", "200MB")
        with Cluster(3) as cluster:
            cluster.ctl("load", split, "--place", "*wte.weight=shard(1)")
            cluster.ctl("save", whole)
            cluster.ctl("get", "*", "-o", fetched)
        self.assertGreater(len(list(split.glob("*.safetensors"))), 1)
        self.assertEqual([file.name for file in whole.iterdir()], ["model.safetensors"])
        expected = read_tensors(source)
        for path in split, whole, fetched:
            self.assert_identical(path, expected)
        logits = self.logits_of(self.model)
        for folder in split, whole:
            shutil.copy(self.model / "config.json", folder)
            self.assertTrue(torch.equal(self.logits_of(folder), logits), folder.name)

    def test_the_published_folder_comes_back_identical(self):
        self.check_trip(self.model)

    def test_a_checkpoint_of_several_files_comes_back_identical(self):
        source = self.folder / "source"
        model = AutoModelForCausalLM.from_pretrained(self.model)
        model.save_pretrained(source, max_shard_size="100MB")
        self.assertGreater(len(list(source.glob("*.safetensors"))), 1)
        self.check_trip(source)


if __name__ == "__main__":
    unittest.main()
