"""Attention."""

import numpy as np
from ops.families.norms import log_softmax
from ops.operands import Case, given, mask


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


ANSWERS = {
    "scaled_dot_product_attention": attention,
}


def cases():
    call = "scaled_dot_product_attention(q, k, v"
    heads = {"q": (2, 3, 4, 2), "k": (2, 3, 5, 2), "v": (2, 3, 5, 3)}
    for arguments in "", ", is_causal=true", ", scale=0.3":
        yield Case(f"{call}{arguments})", **heads)
    yield Case(f"{call}, m)", m=(2, 1, 4, 5), **heads)
    yield Case(f"{call}, attn_mask=m)", m=mask(3, 4, 5), **heads)
    hidden = given([[True, False, True], [False] * 3], "bool")
    yield Case(f"{call}, m)", q=(2, 4), k=(3, 4), v=(3, 2), m=hidden)
    yield Case(f"{call}, is_causal=true)", q=(5, 3, 2), k=(5, 3, 2), v=(5, 3, 2))
    yield Case(f"{call})", q=(2, 3, 4, 2), k=(2, 1, 5, 2), v=(2, 1, 5, 3))
    yield Case(f"{call}, enable_gqa=true)", q=(1, 6, 3, 2), k=(1, 2, 4, 2), v=(1, 2, 4, 3))
    yield Case(f"{call})", q=(0, 3, 2), k=(0, 3, 2), v=(0, 3, 2))
