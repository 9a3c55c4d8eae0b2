"""Collectives and partial values."""

from ops.operands import MEMBERS, Case, M

ANSWERS = {
    "as_partial": lambda input, reduction: reduction(input, 0),
}


def cases():
    for placement in "replicate", "on(0)", "shard(1)", "partial(sum)", "partial(max)":
        yield Case(f"reshard(x, {placement})", x=M)
    for op in "all_reduce", "broadcast", "reduce", "gather", "reduce_scatter", "scatter":
        yield Case(f"{op}(x)", x=M)
    yield Case("all_to_all(x, dim=1)", x=M)
    yield Case("a, b = all_gather(x, y); a * b", x=M, y=(7,))
    for reduction in "sum", "avg", "max", "min", "prod":
        yield Case(f"as_partial(x, {reduction})", x=(MEMBERS, 2, 3))
