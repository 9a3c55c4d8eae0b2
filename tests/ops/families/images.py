"""Convolution and pooling."""

import itertools
import math

import numpy as np
from ops.operands import (
    Case,
    constant,
    extreme,
    real,
    tied,
)


def pair(value):
    return value if isinstance(value, list) else [value, value]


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


def conv1d(input, weight, bias=None, stride=1, padding=0, dilation=1, groups=1):
    step, gap = pair(stride)[0], pair(dilation)[0]
    reach = (weight.shape[-1] - 1) * gap
    margins = (reach // 2, reach - reach // 2) if padding == "same" else pair(padding)[:1] * 2
    padded = np.pad(input, [(0, 0)] * (input.ndim - 1) + [margins])
    starts = np.arange(0, padded.shape[-1] - reach, step)
    patches = padded[..., np.arange(0, reach + 1, gap)[:, None] + starts]
    parts = zip(np.split(patches, groups, -3), np.split(weight, groups), strict=True)
    output = np.concatenate([np.einsum("...cix,oci->...ox", *part) for part in parts], -2)
    return output if bias is None else output + bias[:, None]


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


ANSWERS = {
    "conv1d": conv1d,
    "conv2d": conv2d,
    "max_pool2d": max_pool2d,
    "adaptive_avg_pool2d": adaptive_avg_pool2d,
}


def cases():
    image = (2, 3, 5, 6)
    yield Case("conv1d(x, w)", x=(2, 3, 7), w=(5, 3, 3))
    yield Case("conv1d(x, w, b, 2, 1)", x=(2, 3, 7), w=(2, 3, 3), b=(2,))
    yield Case("conv1d(x, w, b, [3], [2], [2], 2)", x=(3, 4, 9), w=(6, 2, 2), b=(6,))
    yield Case('conv1d(x, w, padding="same", dilation=3)', x=(3, 7), w=(2, 3, 2))
    yield Case("conv1d(x, w)", x=(0, 3, 4), w=(2, 3, 2))
    yield Case("conv1d(x, w)", x=image, w=(2, 3, 2), refused=r"\[N, C, L\]")
    yield Case("conv1d(x, w, stride=[1, 2])", x=(2, 3, 7), w=(2, 3, 2), refused="one integer")
    yield Case("conv1d(x, w)", x=(2, 3, 4), w=(2, 3, 5), refused="conv1d")
    yield Case("conv2d(x, w)", x=image, w=(5, 3, 3, 3))
    yield Case("conv2d(x, w, b)", x=image, w=(5, 3, 1, 1), b=(5,))
    yield Case("conv2d(x, w, b, 2, 1)", x=image, w=(2, 3, 3, 3), b=(2,))
    yield Case("conv2d(x, w, stride=[1, 3], padding=[2, 0])", x=image, w=(2, 3, 2, 2))
    yield Case("conv2d(x, w, padding=1, dilation=[2, 1])", x=image, w=(2, 3, 3, 2))
    yield Case('conv2d(x, w, padding="same")', x=image, w=(2, 3, 3, 2))
    yield Case("conv2d(x, w, b, groups=2)", x=(2, 4, 4, 3), w=(6, 2, 2, 2), b=(6,))
    yield Case("conv2d(x, w, padding=1, groups=3)", x=image, w=(3, 1, 3, 3))
    yield Case("conv2d(x, w, b)", x=image[1:], w=(2, 3, 2, 2), b=(2,))
    yield Case("conv2d(x, w, b)", x=(0, 3, 4, 4), w=(2, 3, 2, 2), b=(2,))
    yield Case("conv2d(x, w)", x=image, w=(2, 2, 2, 2), refused="conv2d")
    yield Case("conv2d(x, w)", x=image, w=(2, 3, 7, 2), refused="conv2d")
    for arguments in "2", "3, 2, 1", "[2, 3], stride=1", "2, 1, dilation=2":
        yield Case(f"max_pool2d(x, {arguments})", x=image)
    yield Case("max_pool2d(x, 2, padding=[1, 0], ceil_mode=true)", x=(2, 5, 5))
    yield Case("max_pool2d(x, 2, 1)", x=tied(3, 4, 4))
    yield Case("max_pool2d(x, 2, padding=1)", x=extreme(1, 2, 4, 4))
    yield Case("max_pool2d(x, 2)", x=(0, 3, 4, 4))
    yield Case("max_pool2d(x, 3, 2, 1, return_indices=true)", x=image)
    yield Case("max_pool2d(x, 2, padding=1, return_indices=true)", x=extreme(1, 2, 4, 4))
    for size in "1", "[5, 3]", "[3, 4]", "[7, 1]", "[none, 4]":
        yield Case(f"adaptive_avg_pool2d(x, {size})", x=image)
    yield Case("adaptive_avg_pool2d(x, [2, 0])", x=constant(real(*image)))
    yield Case("adaptive_avg_pool2d(x, 2)", x=extreme(3, 4, 5))
