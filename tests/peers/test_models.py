"""The examples that run published checkpoints, judged by transformers and timm."""

import unittest
from contextlib import closing
from pathlib import Path

import numpy as np
import timm
import torch
from python.examples import common, gpt2, launches, resnet
from python.support import start_cluster
from sklearn.datasets import load_sample_images
from transformers import AutoModelForCausalLM, AutoTokenizer

AGENTS = 1, 3, 4
TEXTS = (
    "A tensor that is too big for one device is cut into shards, and each of them lives apart.",
    "When the rain had stopped, we walked down to the harbour and watched the boats come home.",
)


def relative_error(actual, expected):
    return float(np.abs(actual - expected).max() / np.abs(expected).max())


def read_gpt2(name):
    """The folder, transformers' model without dropout, and tokens of shape [2, 17]."""
    folder = common.model_folder(name)
    tokens = [ids[:17] for ids in AutoTokenizer.from_pretrained(folder)(list(TEXTS)).input_ids]
    return folder, AutoModelForCausalLM.from_pretrained(folder).eval(), torch.tensor(tokens)


class Models(unittest.TestCase):
    def test_gpt2_gives_transformers_logits_and_greedy_tokens(self):
        folder, peer, tokens = read_gpt2("openai-community/gpt2")
        with torch.no_grad():
            logits = peer(tokens).logits.numpy()
            mask = torch.ones_like(tokens)
            greedy = peer.generate(tokens, attention_mask=mask, max_new_tokens=20)[:, 17:]
        self.assertEqual(greedy.shape, (2, 20))
        for agents in AGENTS:
            with self.subTest(agents=agents), start_cluster(agents) as client:
                model = gpt2.Gpt2(client, folder)
                error = relative_error(model.logits(tokens.numpy()), logits)
                print(f"GPT-2, {agents} agents: logits within {error:.1e}")
                self.assertLess(error, 1e-4)
                self.assertEqual(model.generate(tokens.numpy(), 20).tolist(), greedy.tolist())
                plan = client.explain(model.program() + "keep y = logits", **model.inputs(tokens))
                # The embedding is split by vocabulary, and so adds one all-reduce.
                self.assertEqual(launches(plan), ["all_reduce"] * (2 * 12 + 1) * (agents > 1))

    def test_distilgpt2_follows_pytorchs_adamw(self):
        folder, peer, tokens = read_gpt2("distilbert/distilgpt2")
        optimizer, expected = torch.optim.AdamW(peer.parameters(), lr=1e-4), []
        for _ in range(5):
            loss = peer(tokens, labels=tokens).loss
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            expected.append(loss.item())
        self.assertLess(expected[-1], expected[0] / 2)
        for agents in AGENTS:
            with self.subTest(agents=agents), start_cluster(agents) as client:
                model = gpt2.Gpt2(client, folder)
                losses = [model.train(tokens.numpy(), 1e-4) for _ in expected]
                gap = np.abs(np.subtract(losses, expected)).max()
                print(f"distilgpt2, {agents} agents: losses within {gap:.1e} of {expected}")
                self.assertLess(gap, 1e-3)

    def test_resnet18_gives_timms_logits(self):
        name = "timm/resnet18.a1_in1k"
        pictures = [Path(file) for file in load_sample_images().filenames]
        images = np.stack([resnet.read_picture(path) for path in pictures]).astype(np.float32)
        with torch.no_grad():
            peer = timm.create_model(f"hf-hub:{name}", pretrained=True).eval()
            logits = peer(torch.from_numpy(images))
        for agents in AGENTS:
            with (
                self.subTest(agents=agents),
                start_cluster(agents) as client,
                closing(resnet.ResNet(client, common.model_folder(name))) as model,
            ):
                error = relative_error(model.logits(images), logits.numpy())
                print(f"ResNet-18, {agents} agents: logits within {error:.1e}")
                self.assertLess(error, 1e-4)
                self.assertEqual(model.best(images, 5)[1].tolist(), logits.topk(5)[1].tolist())
                for weight in client.tensors("resnet.*conv*", "resnet.fc.*"):
                    sizes = [np.prod(shard.shape) for shard in weight.shards]
                    self.assertEqual(sum(sizes), np.prod(weight.shape), weight.name)
