"""Several ops in a row."""

from ops.operands import CUBE, Case, M, index, positive, unit

ANSWERS = {}


def cases():
    """Values that are used twice, and ops that meet each other's partial results."""
    yield Case("y = tanh(x) * x; sum(y * y, 0) + amax(x, 0)", x=M)
    yield Case("y = x @ w; y * y - mean(y, 0)", x=unit(*M), w=unit(7, 3))
    yield Case("sum(amax(x, 0), 0) - amin(sum(x, 1))", x=CUBE)
    yield Case("cat([sum(x, 0), amax(x, 1), mean(x, 1)])", x=M)
    yield Case("sum(x, 0) / sum(y, 0) + 1", x=M, y=positive(*M))
    yield Case("narrow(reshape(sum(x, 0), [2, 5]), 1, 1, 3) * 2", x=CUBE)
    tokens = {"i": index(5, 4), "t": index(5, 4), "w": (5, 6)}
    yield Case("h = layer_norm(embedding(i, w), [6]); cross_entropy(linear(h, w), t)", **tokens)
    text = "c = linear(normalize(x), normalize(w)); cross_entropy(c * 2 - one_hot(t, 5), t)"
    yield Case(text, x=(4, 7), w=M, t=index(5, 4))
    text = (
        "h = batch_norm(conv2d(x, w), none, none, training=true); adaptive_avg_pool2d(gelu(h), 1)"
    )
    yield Case(text, x=(2, 3, 4, 4), w=(5, 3, 2, 2))
