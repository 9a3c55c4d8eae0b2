"""Functions of one tensor."""

import math
from math import nan

import numpy as np
from ops.operands import (
    EMPTY,
    Case,
    M,
    constant,
    extreme,
    given,
    kinked,
    positive,
    real,
    tied,
    unit,
    whole,
)

erf = np.vectorize(math.erf, otypes=[float])


def gelu(input, approximate="none"):
    if approximate == "tanh":
        return input / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (input + 0.044715 * input**3)))
    return input / 2 * (1 + erf(input / math.sqrt(2)))


def clamp(input, min=None, max=None):
    raised = input if min is None else np.maximum(input, min)
    return raised if max is None else np.minimum(raised, max)


def dropout(input, p=0.5, training=True, seed=0):
    assert not training or p in (0, 1), "test_laws.py has the rest"
    return input * (1 - p) if training else input


ANSWERS = {
    "gelu": gelu,
    "clamp": clamp,
    "dropout": dropout,
    **{
        name: getattr(np, name)
        for name in ("tanh", "exp", "log", "sqrt", "abs", "cos", "sin", "square")
    },
    "neg": np.negative,
    "erf": erf,
    "acos": np.arccos,
    "pow": np.power,
    "relu": lambda input: np.maximum(input, 0),
    "leaky_relu": lambda input, slope=0.01: np.where(input > 0, input, input * slope),
    "sigmoid": lambda input: 1 / (1 + np.exp(-input)),
    "silu": lambda input: input / (1 + np.exp(-input)),
    "rsqrt": lambda input: 1 / np.sqrt(input),
}


def cases():
    domains = {"log": positive, "sqrt": positive, "rsqrt": positive, "acos": unit}
    for op in (
        "relu",
        "abs",
        "gelu",
        "silu",
        "sigmoid",
        "tanh",
        "exp",
        "cos",
        "sin",
        "erf",
        *domains,
    ):
        yield Case(f"{op}(x)", x=domains.get(op, real)(*M))
        yield Case(f"{op}(x)", x=extreme(2, 7) if op != "gelu" else given([nan, 0, 96, -96, -6]))
        if op not in ("gelu", "silu"):
            yield Case(
                f"{op}(x)", x=whole(8, dtype="i32"), gives="i32" if op in ("relu", "abs") else "f32"
            )
    for op in "relu", "abs":
        yield Case(f"{op}(x)", x=tied(6))
    yield Case("leaky_relu(x)", x=M)
    yield Case("leaky_relu(x, 0.25)", x=tied(6))
    yield Case("leaky_relu(x, 0.25)", x=extreme(14))
    yield Case('gelu(x, approximate="tanh")', x=M)
    for op in "neg", "square":
        yield Case(f"{op}(x)", x=M)
        yield Case(f"{op}(x)", x=whole(8))
    yield Case("tanh(x)", x=())
    yield Case("exp(x)", x=EMPTY)
    yield Case("silu(x)", x=(3, 1400))
    for exponent in 2, 3, 0, 1:
        yield Case(f"pow(x, {exponent})", x=M)
    for exponent in 0.5, -1.5:
        yield Case(f"pow(x, {exponent})", x=positive(*M))
    yield Case("pow(x, y)", x=positive(*M), y=(7,))
    yield Case("pow(2, x)", x=M)
    yield Case("pow(x, y)", x=kinked(given([0, 0, 2])), y=kinked(given([0, 2, 0])))
    yield Case("pow(x, 3)", x=extreme(14))
    yield Case("pow(x, 3)", x=whole(8, dtype="i32"), gives="i32")
    yield Case("pow(x, 19)", x=whole(8))
    yield Case("pow(x, 0.5)", x=whole(8), gives="f32")
    for bounds in "-0.3, 0.7", "min=0.3", "max=0.3", "0.7, -0.3":
        yield Case(f"clamp(x, {bounds})", x=M)
    yield Case("clamp(x, low, high)", x=M, low=(7,), high=(5, 1))
    # Versions of PyTorch differ in the gradient at a bound.
    yield Case("clamp(x, 0, 1)", x=constant(tied(6)))
    yield Case("clamp(x, -1, 2)", x=extreme(14))
    yield Case("clamp(x, -1, 2)", x=whole(8, dtype="i32"), gives="i32")
    yield Case("clamp(x, -1.5, 2)", x=whole(8), gives="f32")
    for arguments in "0.5, training=false", "0", "1":
        yield Case(f"dropout(x, {arguments}, seed=1)", x=M)
