"""One step of each optimizer."""

import numpy as np
from ops.operands import Case, M, positive


def sgd(
    weight, gradient, buffer=None, *, lr, momentum=0, dampening=0, weight_decay=0, nesterov=False
):
    gradient = gradient + weight_decay * weight
    if buffer is None:
        return weight - lr * gradient
    buffer = momentum * buffer + (1 - dampening) * gradient
    return weight - lr * (gradient + momentum * buffer if nesterov else buffer), buffer


def adamw(weight, gradient, m, v, step, lr=1e-3, betas=(0.9, 0.999), eps=1e-8, weight_decay=0.01):
    m = betas[0] * m + (1 - betas[0]) * gradient
    v = betas[1] * v + (1 - betas[1]) * gradient**2
    change = m / (1 - betas[0] ** step) / (np.sqrt(v / (1 - betas[1] ** step)) + eps)
    return weight * (1 - lr * weight_decay) - lr * change, m, v


ANSWERS = {"sgd": sgd, "adamw": adamw}


def cases():
    state = {"w": M, "g": M, "m": M, "gradient": False}
    for arguments in "", ", weight_decay=0.25", ", nesterov=true", ", dampening=0.5":
        yield Case(f"sgd(w, g, m, lr=0.5, momentum=0.9{arguments})", **state)
    yield Case("sgd(w, g, lr=0.5, weight_decay=0.25)", w=M, g=M, gradient=False)
    yield Case("adamw(w, g, m, v, step=1, lr=0.01)", v=positive(*M), **state)
    options = "step=7, lr=0.25, betas=[0.8, 0.9], eps=0.1, weight_decay=0.5"
    yield Case(f"adamw(w, g, m, v, {options})", v=positive(*M), **state)
