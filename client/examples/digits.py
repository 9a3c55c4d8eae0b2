"""Train a classifier of handwritten digits on a mesh, save it, and resume on any other.

    python digits.py --agents 4 --replicas 2 --steps 100 --save run
    python digits.py --agents 3 --steps 100 --resume run

The default data needs `pip install scikit-learn`.
"""

from contextlib import closing
from pathlib import Path
from typing import Any

import common
import numpy as np
import tshard

HIDDEN, CLASSES, BATCH = 96, 10, 64
# The mesh's first axis splits the batch, and its second the hidden width. Each weight has a
# placement, and another for its AdamW state, which the replicas of a matrix split as in ZeRO.
PLACEMENTS = {
    "w1": ("[replicate, shard(0)]", "[shard(1), shard(0)]"),
    "b1": ("[replicate, shard(0)]", "[replicate, shard(0)]"),
    "w2": ("[replicate, shard(1)]", "[shard(0), shard(1)]"),
    "b2": ("replicate", "replicate"),
}
BY_BATCH = "[shard(0), replicate]"

FORWARD = "logits = linear(relu(linear(x, digits.w1, digits.b1)), digits.w2, digits.b2)"
STEP = f"""
{FORWARD}
loss = cross_entropy(logits, y)
dw1, db1, dw2, db2 = grad(loss, digits.w1, digits.b1, digits.w2, digits.b2)
store digits.step = digits.step + 1
"""
UPDATE = """
store {p}, {p}.m, {p}.v = adamw({p}, d{name}, {p}.m, {p}.v, step=digits.step, lr=lr)"""


class Classifier:
    """The tensors `digits.*`, on a group `digits` of every rank. close() deletes both."""

    def __init__(self, client: tshard.Client, replicas: int = 1) -> None:
        size = common.group_size(client)
        if size % replicas:
            raise ValueError(f"{size} agents do not divide into {replicas} replicas")
        common.require_unused(client, "digits.*")
        self.client = client
        client.create_group("digits", size=size, mesh=(replicas, size // replicas))

    def close(self) -> None:
        self.client.delete(*(tensor.name for tensor in self.client.tensors("digits.*")))
        self.client.delete_group("digits")

    def start(self, features: int) -> None:
        shapes = {
            "w1": [HIDDEN, features],
            "b1": [HIDDEN],
            "w2": [CLASSES, HIDDEN],
            "b2": [CLASSES],
        }
        text = "store digits.step = zeros([], dtype=i64)"
        for seed, (name, (weight, state)) in enumerate(PLACEMENTS.items()):
            text += f"""
                store digits.{name} = 0.1 * randn({shapes[name]}, seed={seed}, placement={weight})
                store digits.{name}.m = zeros({shapes[name]}, placement={state})
                store digits.{name}.v = zeros({shapes[name]}, placement={state})"""
        self.client.run(text, group="digits")

    def save(self, path: Path) -> None:
        self.client.save(path, "digits.*")

    def resume(self, path: Path) -> None:
        place = {f"digits.{name}": weight for name, (weight, _) in PLACEMENTS.items()}
        place |= {f"digits.{name}.*": state for name, (_, state) in PLACEMENTS.items()}
        self.client.load(path, only="digits.*", place=place, group="digits")

    def train(self, x: Any, y: Any, steps: int, lr: float) -> list[float]:
        updates = "".join(UPDATE.format(p=f"digits.{name}", name=name) for name in PLACEMENTS)
        step = self.client.prepare(f"{STEP}{updates}\nreturn loss")
        done, losses = int(self.client.get("digits.step")), []
        for rows in (batch_rows(number, len(x)) for number in range(done, done + steps)):
            batch = {"x": tshard.Placed(x[rows], BY_BATCH), "y": tshard.Placed(y[rows], BY_BATCH)}
            losses.append(float(step(inputs=batch, lr=lr)))
        return losses

    def accuracy(self, x: Any, y: Any) -> float:
        text = f"{FORWARD}\nreturn mean(cast(argmax(logits, 1) == y, f64))"
        return float(self.client.run(text, x=tshard.Placed(x, BY_BATCH), y=y))


def batch_rows(step: int, rows: int) -> Any:
    """By the step's number alone, so that a resumed run sees what an unbroken one would."""
    return np.random.default_rng(step).integers(rows, size=BATCH)


def read_data(path: Path | None = None) -> tuple[Any, Any, Any, Any]:
    """Features and labels to train on, then the fifth that is held out."""
    if path:
        file = np.load(path)
        if not {"x", "y"} <= set(getattr(file, "files", ())):
            raise ValueError(f"{path} is not an .npz file with the arrays x and y")
        x, y = file["x"], file["y"]
    else:
        from sklearn.datasets import load_digits

        pixels, y = load_digits(return_X_y=True)
        x = pixels / 16
    x, y, held = x.astype(np.float32), y.astype(np.int64), np.arange(len(x)) % 5 == 0
    return x[~held], y[~held], x[held], y[held]


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--data", type=Path, help="an .npz file of features x and labels y, 0-9")
    parser.add_argument("--replicas", type=common.count, default=1, help="which split the batch")
    parser.add_argument("--steps", type=common.count, default=200)
    parser.add_argument("--lr", type=float, default=0.01)
    parser.add_argument("--resume", type=Path, metavar="FOLDER")
    parser.add_argument("--save", type=Path, metavar="FOLDER")
    options = parser.parse_args()
    with common.cluster(options) as client, closing(Classifier(client, options.replicas)) as model:
        x, y, held_x, held_y = read_data(options.data)
        if options.resume:
            model.resume(options.resume)
        else:
            model.start(x.shape[1])
        losses = model.train(x, y, options.steps, options.lr)
        print(f"loss {losses[0]:.4f} to {losses[-1]:.4f} in {options.steps} steps")
        print(f"held-out accuracy {model.accuracy(held_x, held_y):.1%}")
        if options.save:
            model.save(options.save)


if __name__ == "__main__":
    main()
