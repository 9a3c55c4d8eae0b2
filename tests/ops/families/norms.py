"""Softmax and the normalizations."""

import math

import numpy as np
from ops.families.reductions import axes
from ops.operands import CUBE, EMPTY, ROUGH, SMOOTH, Case, M, constant, given, positive, real


def affine(value, weight, bias):
    return value * (1 if weight is None else weight) + (0 if bias is None else bias)


def log_softmax(input, dim, dtype=None):
    shifted = input - np.max(input, dim, keepdims=True, initial=-np.inf)
    return shifted - np.log(np.exp(shifted).sum(dim, keepdims=True))


def normalize(input, p=2, dim=1, eps=1e-12):
    if p == math.inf:
        norm = abs(input).max(axes(dim), keepdims=True)
    elif p == 0:
        norm = (input != 0).sum(axes(dim), keepdims=True)
    else:
        norm = (abs(input) ** p).sum(axes(dim), keepdims=True) ** (1 / p)
    return input / np.maximum(norm, eps)


def rms_norm(input, normalized_shape, weight=None, eps=None):
    last = tuple(range(-len(normalized_shape), 0))
    return affine(input / np.sqrt((input**2).mean(last, keepdims=True) + (eps or 0)), weight, None)


def layer_norm(input, normalized_shape, weight=None, bias=None, eps=1e-5):
    centred = input - input.mean(tuple(range(-len(normalized_shape), 0)), keepdims=True)
    return affine(rms_norm(centred, normalized_shape, eps=eps), weight, bias)


def batch_norm(
    input, running_mean, running_var, weight=None, bias=None, training=False, momentum=0.1, eps=1e-5
):
    last = np.moveaxis(input, 1, -1)
    rows = last.reshape(-1, input.shape[1])
    mean, variance = (rows.mean(0), rows.var(0)) if training else (running_mean, running_var)
    output = np.moveaxis(affine((last - mean) / np.sqrt(variance + eps), weight, bias), -1, 1)
    if not training or running_mean is None:
        return output
    if input.size == 0:
        return output, running_mean, running_var
    news = (running_mean, mean), (running_var, rows.var(0, ddof=1))
    return output, *(old + momentum * (new - old) for old, new in news)


ANSWERS = {
    "log_softmax": log_softmax,
    "normalize": normalize,
    "rms_norm": rms_norm,
    "layer_norm": layer_norm,
    "batch_norm": batch_norm,
    "softmax": lambda input, dim, dtype=None: np.exp(log_softmax(input, dim)),
}


def cases():
    for op in "softmax", "log_softmax":
        yield Case(f"{op}(x, -1)", x=M)
        yield Case(f"{op}(x, dim=1)", x=CUBE)
        yield Case(f"{op}(x, 0, dtype=f32)", x=(3,), gives="f32")
        yield Case(f"{op}(x, 1)", x=ROUGH)
        yield Case(f"{op}(x, 1)", x=(2, 3000))
        yield Case(f"{op}(x, 0)", x=EMPTY)
    for arguments in "", ", p=1, dim=0", ", p=3, dim=-1", ", dim=[0, 1]", ", eps=3.3":
        yield Case(f"normalize(x{arguments})", x=M)
    yield Case("normalize(x, p=-1)", x=positive(*M))
    yield Case("normalize(x, p=0)", x=M)
    yield Case("normalize(x, p=inf)", x=given([[1, -3, 2], [0.5, 0.25, 0]], gradient=SMOOTH))
    yield Case("normalize(x, eps=0.25)", x=given([[0, 0, 0], [3, 0, 4]], gradient=SMOOTH))
    yield Case("layer_norm(x, [7])", x=M)
    yield Case("layer_norm(x, [7], w, b)", x=(2, 3, 7), w=(7,), b=(7,))
    yield Case("layer_norm(x, [5, 2], w, eps=0.1)", x=CUBE, w=(5, 2))
    yield Case("layer_norm(x, [7], bias=b)", x=(7,), b=(7,))
    yield Case("layer_norm(x, [3], w, b)", x=EMPTY, w=(3,), b=(3,))
    yield Case("layer_norm(x, [4])", x=given([[4096, 4097, 4099, 4096]], "f32"), gives="f32")
    yield Case("layer_norm(x, [5])", x=M, refused="5")
    yield Case("rms_norm(x, [7], w, 0.1)", x=(2, 3, 7), w=(7,))
    yield Case("rms_norm(x, [5, 2])", x=CUBE)
    running = {"m": constant(real(3)), "v": constant(positive(3))}
    affine = {"w": (3,), "b": (3,)}
    for shape in (5, 3), (2, 3, 4), (2, 3, 2, 3):
        yield Case("batch_norm(x, m, v, w, b, training=true)", x=shape, **running, **affine)
    yield Case("batch_norm(x, m, v, training=true, momentum=0.5, eps=0.1)", x=(5, 3), **running)
    yield Case("batch_norm(x, none, none, w, training=true)", x=(5, 3, 2), w=(3,))
    yield Case("batch_norm(x, m, v, w, b)", x=(2, 3, 2, 3), **running, **affine)
    yield Case("batch_norm(x, m, v)", x=EMPTY, **running)
    yield Case("batch_norm(x, m, v, w, b, training=true)", x=EMPTY, **running, **affine)
    yield Case("batch_norm(x, m, v, training=true)", x=(1, 3), refused="batch_norm", **running)
