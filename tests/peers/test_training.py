"""The examples that train from scratch, beside the same training in PyTorch."""

import tempfile
import unittest
from contextlib import closing
from pathlib import Path

import numpy as np
import torch
import tshard
from bench.cluster import BUILD
from python.examples import arcface, digits
from python.support import start_cluster
from torch.nn import functional

STEPS, LR = 100, 0.01


class Digits(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.x, cls.y, *cls.held = digits.read_data()
        with start_cluster(1) as client:
            digits.Classifier(client).start(64)
            weights = [client.get(f"digits.{n}", framework="torch") for n in digits.PLACEMENTS]
        w1, b1, w2, b2 = (weight.requires_grad_() for weight in weights)

        def forward(x):
            return functional.linear(functional.linear(torch.tensor(x), w1, b1).relu(), w2, b2)

        optimizer, cls.losses = torch.optim.AdamW(weights, lr=LR), []
        for step in range(STEPS):
            rows = digits.batch_rows(step, len(cls.x))
            loss = functional.cross_entropy(forward(cls.x[rows]), torch.tensor(cls.y[rows]))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            cls.losses.append(loss.item())
        cls.accuracy = np.mean(forward(cls.held[0]).argmax(1).numpy() == cls.held[1])

    def assert_follows(self, label, model, losses):
        gap, accuracy = np.abs(np.subtract(losses, self.losses)).max(), model.accuracy(*self.held)
        print(f"digits, {label}: losses within {gap:.1e}, accuracy {accuracy:.1%}")
        self.assertLess(gap, 1e-3)
        self.assertAlmostEqual(accuracy, self.accuracy)
        self.assertGreater(accuracy, 0.9)

    def test_every_mesh_follows_pytorch(self):
        for replicas, width in (1, 1), (1, 3), (1, 4), (3, 1), (2, 2):
            with self.subTest(mesh=(replicas, width)), start_cluster(replicas * width) as client:
                model = digits.Classifier(client, replicas)
                model.start(64)
                losses = model.train(self.x, self.y, STEPS, LR)
                self.assert_follows(f"{replicas}x{width}", model, losses)
                for name, copies in ("w1", replicas), ("w1.m", 1), ("w2", replicas), ("w2.v", 1):
                    tensor = client.tensor(f"digits.{name}")
                    held = sum(np.prod(shard.shape) for shard in tensor.shards)
                    self.assertEqual(held, copies * np.prod(tensor.shape), name)

    def test_a_saved_run_goes_on_at_another_size(self):
        path = Path(self.enterContext(tempfile.TemporaryDirectory(dir=BUILD))) / "run"
        with start_cluster(4) as client, closing(digits.Classifier(client, 2)) as model:
            model.start(64)
            first = model.train(self.x, self.y, STEPS // 2, LR)
            model.save(path)
        for agents in 1, 3:
            with self.subTest(agents=agents), start_cluster(agents) as client:
                model = digits.Classifier(client)
                model.resume(path)
                rest = model.train(self.x, self.y, STEPS // 2, LR)
                self.assert_follows(f"2x2, then {agents} agents", model, first + rest)


def arcface_loss(x, head, y):
    """As in the paper, both sides are normalized, and the true class's angle gets the margin."""
    cosine = functional.linear(functional.normalize(x), functional.normalize(head))
    own = cosine.gather(1, y[:, None])
    logits = cosine.scatter(1, y[:, None], torch.cos(own.acos() + arcface.MARGIN))
    return functional.cross_entropy(arcface.SCALE * logits, y)


class ArcFace(unittest.TestCase):
    def test_85742_classes_on_8_agents_follow_pytorch(self):
        classes, lr = 85742, 0.002
        client = self.enterContext(start_cluster(8, framework="torch"))
        head = arcface.Head(client, classes, 512)
        weight = client.get("head").requires_grad_()
        optimizer, losses = torch.optim.SGD([weight], lr=lr, momentum=arcface.MOMENTUM), []
        for step in range(1, 5):
            x, y = map(torch.tensor, arcface.faces(step, 16, classes, 512))
            loss, dx = head.step(x, y, lr)
            expected = arcface_loss(x.requires_grad_(), weight, y)
            optimizer.zero_grad()
            expected.backward()
            optimizer.step()
            print(f"ArcFace: loss {loss:.4f}, within {abs(loss - expected.item()):.1e}")
            self.assertAlmostEqual(loss, expected.item(), delta=1e-4)
            torch.testing.assert_close(dx, x.grad)
            losses.append(loss)
        self.assertLess(losses[-1], losses[0] / 2)
        torch.testing.assert_close(client.get("head"), weight)

    def test_a_million_classes_train_on_agents_that_could_not_hold_them(self):
        classes, memory = 1_000_000, 1400 * 2**20
        self.assertLess(memory, classes * 512 * 4)
        client = self.enterContext(start_cluster(8, memory=memory))
        with self.assertRaises(tshard.NoMemoryError):
            client.run("keep w = zeros([classes, 512], placement=on(0))", classes=classes)
        head = arcface.Head(client, classes, 512)
        losses = [head.step(*arcface.faces(step, 8, classes, 512), 0.002)[0] for step in (1, 2, 3)]
        print(f"ArcFace, a million classes: losses {losses}")
        self.assertLess(losses[-1], losses[0] / 2)
