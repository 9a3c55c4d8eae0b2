"""Models' folders that transformers, diffusers and timm write, and read back after a save."""

import os
import subprocess
import tempfile
import unittest
from pathlib import Path
from unittest import mock

import diffusers
import timm
import torch
import transformers
import tshard
from bench.cluster import BUILD, Cluster
from safetensors.torch import load_file, save_file, save_model
from timm.models._hub import load_state_dict_from_path, save_for_hf

# Copies the model's folder after each call that changes it, which is what a crash there leaves.
SNAPSHOTS = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>
#define WATCH(name, parameters, arguments)                                                 \
    int name parameters                                                                    \
    {                                                                                      \
        int result = ((int(*) parameters)dlsym(RTLD_NEXT, #name))arguments, cause = errno; \
        if (result == 0)                                                                   \
            system("unset LD_PRELOAD; cd \"$WATCHED\" && [ -d moments ] && "               \
                   "cp -r model moments/$(ls moments | wc -l)");                           \
        errno = cause;                                                                     \
        return result;                                                                     \
    }
typedef const char *text;
WATCH(renameat, (int a, text b, int c, text d), (a, b, c, d))
WATCH(linkat, (int a, text b, int c, text d, int e), (a, b, c, d, e))
WATCH(unlinkat, (int a, text b, int c), (a, b, c))
"""
ONE_FILE, SHARDS = 10**9, 12_000


def new_llama(tied=False):
    sizes = {"vocab_size": 50, "hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2}
    config = transformers.LlamaConfig(num_attention_heads=2, tie_word_embeddings=tied, **sizes)
    return transformers.LlamaForCausalLM(config)


def new_vae():
    return diffusers.AutoencoderKL(block_out_channels=(8,), norm_num_groups=4, latent_channels=2)


def are_equal(a, b):
    return a.keys() == b.keys() and all(
        a[name].dtype == b[name].dtype and torch.equal(a[name], b[name]) for name in a
    )


class Folders(unittest.TestCase):
    def setUp(self):
        for library in transformers, diffusers:
            library.utils.logging.disable_progress_bar()
            library.utils.logging.set_verbosity_error()
        self.root = Path(self.enterContext(tempfile.TemporaryDirectory(dir=BUILD)))
        self.folder = self.root / "model"
        shim = self.root / "snapshots.so"
        command = ["cc", "-w", "-shared", "-fPIC", "-xc", "-", "-o", shim]
        subprocess.run(command, input=SNAPSHOTS, text=True, check=True)
        with mock.patch.dict(os.environ, LD_PRELOAD=str(shim), WATCHED=str(self.root)):
            cluster = self.enterContext(Cluster(3))
        self.client = self.enterContext(tshard.connect(cluster.endpoint, framework="torch"))

    def stored(self):
        return {tensor.name: self.client.get(tensor.name) for tensor in self.client.tensors()}

    def load(self, path, **options):
        """Gives what the path loads, and leaves the cluster empty."""
        self.client.load(path, **options)
        tensors = self.stored()
        self.client.delete(*tensors)
        return tensors

    def assert_loads(self, path, expected):
        self.assertTrue(are_equal(self.load(path), expected), sorted(os.listdir(self.folder)))

    def assert_agrees(self, kind):
        self.assert_loads(self.folder, kind.from_pretrained(self.folder).state_dict())

    def test_transformers_saves_one_form_over_the_other(self):
        new_llama().save_pretrained(self.folder, max_shard_size=SHARDS)
        self.assert_agrees(transformers.LlamaForCausalLM)
        new_llama().save_pretrained(self.folder)
        self.assertTrue((self.folder / "model.safetensors.index.json").exists())
        self.assert_agrees(transformers.LlamaForCausalLM)
        new_llama().save_pretrained(self.folder, max_shard_size=SHARDS)
        with self.assertRaisesRegex(tshard.Error, "model.safetensors and model.safetensors.index"):
            self.client.load(self.folder)

    def test_variants_and_other_files_beside_a_model_are_passed_over(self):
        for new in new_llama, new_vae:
            for size in ONE_FILE, SHARDS:
                with self.subTest(model=new.__name__, size=size):
                    self.folder = self.root / f"{new.__name__}-{size}"
                    new().save_pretrained(self.folder, max_shard_size=size)
                    new().save_pretrained(self.folder, variant="fp16", max_shard_size=SHARDS)
                    save_file({"other": torch.ones(2)}, self.folder / "consolidated.safetensors")
                    self.assert_agrees(type(new()))

    def test_the_config_may_name_the_weights(self):
        new_llama().save_pretrained(self.folder)
        save_file(new_llama().state_dict(), self.folder / "w.safetensors", {"format": "pt"})
        config = self.folder / "config.json"
        setting = '{"transformers_weights": "w.safetensors",'
        config.write_text(config.read_text().replace("{", setting, 1))
        self.assert_agrees(transformers.LlamaForCausalLM)
        new = self.put(new_llama())
        self.client.save(self.folder)
        peer = transformers.LlamaForCausalLM.from_pretrained(self.folder)
        self.assertTrue(are_equal(peer.state_dict(), new))

    def test_a_pipeline_names_its_models(self):
        unet = diffusers.UNet2DModel(block_out_channels=(8, 8, 8, 8), norm_num_groups=4)
        diffusers.DDPMPipeline(unet, diffusers.DDPMScheduler()).save_pretrained(self.folder)
        with self.assertRaisesRegex(tshard.Error, r"pipeline.*\(unet\)"):
            self.client.load(self.folder)
        self.assert_loads(self.folder / "unet", unet.state_dict())

    def test_timm_reads_what_is_loaded_and_saved(self):
        save_for_hf(timm.create_model("test_resnet"), self.folder, safe_serialization="both")
        self.assert_loads(self.folder, load_state_dict_from_path(self.folder))
        new = self.put(timm.create_model("test_resnet"))
        self.client.save(self.folder)
        peer = timm.create_model(f"local-dir:{self.folder}", pretrained=True)
        self.assertTrue(are_equal(peer.state_dict(), new))

    def test_tied_weights_load_over_those_of_another_checkpoint(self):
        for name in "a", "a", "b":
            model = new_llama(tied=True)
            save_model(model, self.root / f"{name}.safetensors")
            self.assertEqual(
                len(load_file(self.root / f"{name}.safetensors")), len(model.state_dict()) - 1
            )
            self.client.load(self.root / f"{name}.safetensors")
            self.assertTrue(are_equal(self.stored(), model.state_dict()))

    def test_f8_is_converted_and_f4_passed_over(self):
        codes = torch.arange(256, dtype=torch.uint8)
        kinds = "e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz", "e8m0fnu"
        tensors = {
            f"w.{kind}": codes.clone().view(getattr(torch, f"float8_{kind}")) for kind in kinds
        }
        path = self.root / "w.safetensors"
        save_file(tensors | {"packed": codes.view(torch.float4_e2m1fn_x2)}, path)
        for name, dtype in ("bf16", torch.bfloat16), ("f16", torch.half), ("f32", torch.float):
            expected = {key: value.to(dtype) for key, value in tensors.items()}
            actual = self.load(path, only=["w.*"], dtype=name)
            torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)

    def put(self, model):
        for name, value in model.state_dict().items():
            self.client.put(name, value)
        return model.state_dict()

    def test_every_moment_of_a_save_is_a_whole_model(self):
        for new in new_llama, new_vae:
            model, kind = new(), type(new())
            old = model.state_dict()
            model.save_pretrained(self.folder)
            for size in SHARDS, SHARDS, ONE_FILE, ONE_FILE:
                values = self.put(new())
                moments = self.root / "moments"
                moments.mkdir()
                self.client.save(self.folder, max_file_size=size)
                moments = moments.rename(Path(tempfile.mkdtemp(dir=self.root)))
                self.client.delete(*values)
                are_new = []
                for moment in sorted(moments.iterdir(), key=lambda path: int(path.name)):
                    theirs = kind.from_pretrained(moment).state_dict()
                    self.assert_loads(moment, theirs)
                    are_new.append(are_equal(theirs, values))
                    self.assertTrue(are_new[-1] or are_equal(theirs, old))
                print(f"{kind.__name__}: {are_new.count(False)} old, {sum(are_new)} new moments")
                self.assertEqual(are_new, sorted(are_new))
                self.assertTrue(are_new[-1])
                old = values
            self.assertEqual(len(os.listdir(self.folder)), 3 if new is new_llama else 2)
            self.folder.rename(self.root / new.__name__)


if __name__ == "__main__":
    unittest.main()
