"""Train a face-recognition head with the ArcFace margin, split by class, on made-up faces.

    python arcface.py --agents 8
    python arcface.py --agents 8 --classes 1000000 --memory 1400MiB

The second head takes 1953 MiB, which no agent could hold. The logits are never gathered.
"""

from typing import Any

import common
import numpy as np
import tshard

SCALE, MARGIN, MOMENTUM = 64.0, 0.5, 0.9

START = """
keep head = 0.01 * randn([classes, width], seed=1, placement=shard(0))
keep velocity = zeros_like(head)
"""
# Dividing the products by the rows' lengths, and not the head, saves a copy of the head.
STEP = """
cosine = linear(normalize(x), head) * rsqrt(sum(square(head), 1))
own = take_along_dim(cosine, unsqueeze(y, 1), 1)
widened = cos(acos(clamp(own, -0.999999, 0.999999)) + margin)
loss = cross_entropy(scale * where(one_hot(y, classes) == 1, widened, cosine), y)
dhead, dx = grad(loss, head, x)
keep head, velocity = sgd(head, dhead, velocity, lr=lr, momentum=momentum)
return loss, dx
"""


class Head:
    """Its tensors are kept, so they are private to the client and end with it."""

    def __init__(self, client: tshard.Client, classes: int, width: int) -> None:
        client.run(START, classes=classes, width=width)
        self.program = client.prepare(STEP)
        self.constants = {
            "classes": classes,
            "scale": SCALE,
            "margin": MARGIN,
            "momentum": MOMENTUM,
        }

    def step(self, x: Any, y: Any, lr: float) -> tuple[float, Any]:
        """Gives the loss, and the gradient that the network which made x would go on with."""
        loss, dx = self.program(inputs=self.constants, x=x, y=y, lr=lr)
        return float(loss), dx


def faces(step: int, batch: int, classes: int, width: int) -> tuple[Any, Any]:
    """New noisy pictures of the same few people, who are spread over all the classes."""
    people = np.random.default_rng(0).standard_normal((batch, width), np.float32)
    noise = np.random.default_rng(step).standard_normal((batch, width), np.float32)
    return people + 0.3 * noise, np.linspace(0, classes - 1, batch).astype(np.int64)


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--classes", type=common.count, default=85742)
    parser.add_argument("--width", type=common.count, default=512)
    parser.add_argument("--batch", type=common.count, default=16)
    parser.add_argument("--steps", type=common.count, default=5)
    parser.add_argument("--lr", type=float, default=0.005)
    options = parser.parse_args()
    with common.cluster(options) as client:
        head = Head(client, options.classes, options.width)
        for step in range(1, options.steps + 1):
            x, y = faces(step, options.batch, options.classes, options.width)
            print(f"step {step}: loss {head.step(x, y, options.lr)[0]:.4f}", flush=True)


if __name__ == "__main__":
    main()
