"""Every op in plain NumPy, in f64 and i64, written from PyTorch's documentation."""

import itertools
import math

import numpy as np
from ops.operands import FLOATS, SMOOTH

STEP = 1e-6
MOST_DIFFERENCES = 48  # elements of one operand
REDUCTIONS = {"none": np.asarray, "sum": np.sum, "mean": np.mean}


def axes(dim):
    return tuple(dim) or None if isinstance(dim, list) else dim


def pair(value):
    return value if isinstance(value, list) else [value, value]


def reduction_of(function):
    def reduce(input, dim=None, keepdim=False, dtype=None):
        return function(input, axis=axes(dim), keepdims=keepdim)

    return reduce


def logsumexp(input, dim, keepdim=False):
    top = np.max(input * 1.0, axes(dim), keepdims=True, initial=-np.inf)
    top = np.where(np.isfinite(top), top, 0)
    total = top + np.log(np.exp(input - top).sum(axes(dim), keepdims=True))
    return total if keepdim else total.squeeze(axes(dim))


def log_softmax(input, dim, dtype=None):
    shifted = input - np.max(input, dim, keepdims=True, initial=-np.inf)
    return shifted - np.log(np.exp(shifted).sum(dim, keepdims=True))


def sum_to_size(input, size):
    trailing = input.sum(tuple(range(input.ndim - len(size))))
    return trailing.sum(tuple(dim for dim, one in enumerate(size) if one == 1), keepdims=True)


def topk(input, k, dim=-1, largest=True, sorted=True):
    nan, number = np.isnan(input), np.where(np.isnan(input), 0, input)
    keys = (-number, ~nan) if largest else (number, nan)
    order = np.take(np.lexsort(keys, axis=dim), np.arange(k), dim)
    return np.take_along_axis(input, order, dim), order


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


def normalize(input, p=2, dim=1, eps=1e-12):
    if p == math.inf:
        norm = abs(input).max(axes(dim), keepdims=True)
    elif p == 0:
        norm = (input != 0).sum(axes(dim), keepdims=True)
    else:
        norm = (abs(input) ** p).sum(axes(dim), keepdims=True) ** (1 / p)
    return input / np.maximum(norm, eps)


def affine(value, weight, bias):
    return value * (1 if weight is None else weight) + (0 if bias is None else bias)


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


def embedding(input, weight, padding_idx=None, max_norm=None, norm_type=2):
    if max_norm is None:
        return weight[input]
    table, norms = weight.copy(), np.linalg.norm(weight[input], norm_type, -1, keepdims=True)
    table[input] *= np.where(norms > max_norm, max_norm / (norms + 1e-7), 1)
    return table[input], table


def take_along_dim(input, indices, dim=None):
    return (
        input.ravel()[indices.ravel()] if dim is None else np.take_along_axis(input, indices, dim)
    )


def attention(
    query, key, value, attn_mask=None, dropout_p=0, is_causal=False, scale=None, enable_gqa=False
):
    if enable_gqa:
        key, value = (part.repeat(query.shape[-3] // key.shape[-3], -3) for part in (key, value))
    scores = query @ key.swapaxes(-1, -2) * (scale or query.shape[-1] ** -0.5)
    if is_causal:
        scores = np.where(np.tri(*scores.shape[-2:], dtype=bool), scores, -np.inf)
    if attn_mask is not None:
        scores = scores + (
            np.where(attn_mask, 0, -np.inf) if attn_mask.dtype == bool else attn_mask
        )
    hidden = (scores == -np.inf).all(-1, keepdims=True)
    return np.where(hidden, 0, np.exp(log_softmax(scores, -1))) @ value


def windows(input, kernel, stride, margins, dilation, fill):
    """[..., kernel row, kernel column, output row, output column]"""
    padded = np.pad(input, [(0, 0)] * (input.ndim - 2) + margins, constant_values=fill)
    places = [
        np.arange(size)[:, None] * gap + np.arange(0, extent - (size - 1) * gap, step)
        for size, step, gap, extent in zip(
            kernel, pair(stride), pair(dilation), padded.shape[-2:], strict=True
        )
    ]
    return padded[..., places[0][:, None, :, None], places[1][None, :, None, :]]


def conv2d(input, weight, bias=None, stride=1, padding=0, dilation=1, groups=1):
    if padding == "same":
        margins = [((size - 1) // 2, size // 2) for size in weight.shape[2:]]
    else:
        margins = [(size, size) for size in pair(padding)]
    patches = windows(input, weight.shape[2:], stride, margins, dilation, 0)
    parts = zip(np.split(patches, groups, -5), np.split(weight, groups), strict=True)
    output = np.concatenate([np.einsum("...cijyx,ocij->...oyx", *part) for part in parts], -3)
    return output if bias is None else output + bias[:, None, None]


def max_pool2d(
    input, kernel_size, stride=None, padding=0, dilation=1, ceil_mode=False, return_indices=False
):
    stride = pair(stride or kernel_size)
    sides = list(zip(pair(padding), stride, input.shape[-2:], strict=True))
    margins = [(size, size + (step - 1) * ceil_mode) for size, step, _ in sides]
    patches = windows(input, pair(kernel_size), stride, margins, dilation, -np.inf)
    # No window starts in the padding at the far end.
    rows, columns = (math.ceil((extent + size) / step) for size, step, extent in sides)
    top = patches.max((-4, -3))[..., :rows, :columns]
    if not return_indices:
        return top
    places = np.arange(math.prod(input.shape[-2:])).reshape(input.shape[-2:])
    places = windows(places, pair(kernel_size), stride, margins, dilation, -1)
    best, indices = np.full(patches[..., 0, 0, :, :].shape, -np.inf), -1
    for row, column in np.ndindex(places.shape[:2]):
        value, place = patches[..., row, column, :, :], places[row, column]
        wins = (place >= 0) & ((value > best) | np.isnan(value) | (indices < 0))
        best, indices = np.where(wins, value, best), np.where(wins, place, indices)
    return top, indices[..., :rows, :columns]


def adaptive_avg_pool2d(input, output_size):
    sizes = zip(pair(output_size), input.shape[-2:], strict=True)
    output = np.empty(input.shape[:-2] + tuple(old if new is None else new for new, old in sizes))
    for place in itertools.product(*map(range, output.shape[-2:])):
        sides = zip(place, input.shape[-2:], output.shape[-2:], strict=True)
        cell = [slice(i * old // new, math.ceil((i + 1) * old / new)) for i, old, new in sides]
        output[..., *place] = input[..., *cell].mean((-2, -1))
    return output


def cross_entropy(
    input, target, weight=None, ignore_index=-100, reduction="mean", label_smoothing=0.0
):
    surprise = -np.moveaxis(log_softmax(input, min(1, input.ndim - 1)), min(1, input.ndim - 1), -1)
    weight = np.ones(surprise.shape[-1]) if weight is None else weight
    if target.dtype == float:
        target = target * (1 - label_smoothing) + label_smoothing / weight.size
        return REDUCTIONS[reduction]((surprise * target * weight).sum(-1))
    counted = target != ignore_index
    target = np.where(counted, target, 0)
    losses = np.take_along_axis(surprise * weight, target[..., None], -1)[..., 0]
    if label_smoothing:
        losses = (1 - label_smoothing) * losses + label_smoothing * (surprise * weight).mean(-1)
    losses = np.where(counted, losses, 0)
    total = (weight[target] * counted).sum()
    return {"none": losses, "sum": losses.sum(), "mean": losses.sum() / total}[reduction]


def mse_loss(input, target, reduction="mean"):
    return REDUCTIONS[reduction]((input - target) ** 2)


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


def cast(input, dtype):
    """Rounding is left to the tolerance, so that it has a finite difference."""
    return input.astype(float if dtype in FLOATS else bool if dtype == "bool" else np.int64)


def moved(*arguments, **keywords):
    values = tuple(value for value in arguments if value is not None)
    return values if len(values) > 1 else values[0]


# What means the same to every oracle: words, placements, and ops that only move a value.
COLLECTIVES = ("all_reduce", "all_gather", "broadcast", "reduce", "gather", "reduce_scatter")
COMMON = {
    **{"true": True, "false": False, "none": None, "inf": math.inf, "replicate": None},
    **{word: word for word in (*FLOATS, "i64", "i32", "bool")},
    **dict.fromkeys(("shard", "on", "partial"), lambda *arguments: None),
    **dict.fromkeys(("reshard", "scatter", "all_to_all", *COLLECTIVES), moved),
}

OPS = {
    **COMMON,
    **{name: getattr(np, name) for name in ("tanh", "exp", "log", "sqrt", "abs", "cos", "where")},
    **{name: getattr(np, name) for name in ("maximum", "minimum", "matmul", "reshape")},
    **{name: reduction_of(getattr(np, name)) for name in ("sum", "mean", "amax", "amin", "prod")},
    **{name: reduction_of(getattr(np, name)) for name in ("argmax", "argmin")},
    **{"eq": np.equal, "lt": np.less, "le": np.less_equal},
    **{"ne": np.not_equal, "gt": np.greater, "ge": np.greater_equal},
    **{"avg": reduction_of(np.mean), "max": reduction_of(np.max), "min": reduction_of(np.min)},
    **{name: getattr(np, name) for name in ("sin", "square")},
    "squeeze": lambda input, dim=None: input.squeeze(tuple(dim) if isinstance(dim, list) else dim),
    **{name: getattr(np, name) for name in ("zeros_like", "ones_like", "full_like")},
    **{f"logical_{word}": getattr(np, f"logical_{word}") for word in ("and", "or", "xor", "not")},
    "neg": np.negative,
    "erf": erf,
    "masked_fill": lambda input, mask, value: np.where(mask, value, input),
    "one_hot": lambda input, num_classes: np.eye(num_classes, dtype=np.int64)[input],
    "unsqueeze": np.expand_dims,
    "flatten": lambda input, start_dim=0: input.reshape(*input.shape[:start_dim], -1),
    "expand": np.broadcast_to,
    "detach": np.asarray,
    "acos": np.arccos,
    "pow": np.power,
    "relu": lambda input: np.maximum(input, 0),
    "leaky_relu": lambda input, slope=0.01: np.where(input > 0, input, input * slope),
    "sigmoid": lambda input: 1 / (1 + np.exp(-input)),
    "silu": lambda input: input / (1 + np.exp(-input)),
    "rsqrt": lambda input: 1 / np.sqrt(input),
    "softmax": lambda input, dim, dtype=None: np.exp(log_softmax(input, dim)),
    "scaled_dot_product_attention": attention,
    "linear": lambda input, weight, bias=None: affine(input @ weight.T, None, bias),
    "transpose": lambda input, dim0=0, dim1=1: input.swapaxes(dim0, dim1),
    "permute": np.transpose,
    "narrow": lambda input, dim, start, length: input.take(np.arange(length) + start, dim),
    "cat": lambda tensors, dim=0: np.concatenate(tensors, dim),
    "as_partial": lambda input, reduction: reduction(input, 0),
    "tensor": lambda data: np.array(data, float),
    "zeros": np.zeros,
    "ones": np.ones,
    "full": lambda size, fill_value: np.full(size, fill_value, float),
    "arange": lambda *bounds: np.arange(*bounds, dtype=float),
    **{
        function.__name__: function
        for function in (
            *(logsumexp, log_softmax, topk, gelu, clamp, dropout, normalize, rms_norm, layer_norm),
            *(batch_norm, embedding, take_along_dim, conv2d, max_pool2d, adaptive_avg_pool2d),
            *(cross_entropy, mse_loss, sgd, adamw, cast, sum_to_size),
        )
    },
}


class NumpyOracle:
    """Gradients are central differences. The types of results are those that the table states."""

    roughest = SMOOTH

    def results(self, case, values):
        with np.errstate(all="ignore"):
            return [np.asarray(result) for result in case.evaluate(OPS, values)]

    def types(self, case, values, floating, results):
        types = [{"f": floating, "i": "i64", "b": "bool"}[result.dtype.kind] for result in results]
        return [case.gives or types[0], *types[1:]]

    def gradient(self, case, values, name, weights, generator):
        """Of sum(first result * weights). Of a large operand only a sample; the rest is masked."""
        value = values[name].copy()
        gradient = np.ma.masked_all(value.shape)
        for flat in generator.permutation(value.size)[:MOST_DIFFERENCES]:
            sides = []
            for step in STEP, -STEP:
                value.flat[flat] = values[name].flat[flat] + step
                sides.append(self.results(case, values | {name: value})[0].copy())
            value.flat[flat] = values[name].flat[flat]
            change = ((sides[0] - sides[1]) * weights).sum()
            gradient[np.unravel_index(flat, value.shape)] = change / (2 * STEP)
        return gradient
