"""A trial is one job: a case on one group, in one floating type, with operands placed by lot."""

import itertools
from dataclasses import dataclass

import numpy as np

HOST_TYPES = {"f64": "f8", "f32": "f4", "bf16": "f4", "f16": "f2"}
HOST_TYPES |= {"i64": "i8", "i32": "i4", "bool": "?"}


@dataclass(frozen=True)
class Group:
    name: str
    ranks: tuple
    mesh: tuple = ()


GROUPS = (
    Group("one", (2,)),
    Group("three", (3, 0, 1)),
    Group("four", (0, 1, 2, 3)),
    Group("mesh", (0, 1, 2, 3), (2, 2)),
)


def create_groups(client):
    for group in GROUPS:
        client.create_group(group.name, group.ranks, mesh=group.mesh)


def cuts(lot, size, parts):
    """Sizes that add up to `size`; some may be 0."""
    ends = sorted(lot.randint(0, size) for _ in range(parts - 1)) + [size]
    return [end - start for start, end in zip([0, *ends], ends, strict=False)]


def bricks(lot, shape, members):
    """Boxes that form no grid: each cut splits one box in two."""
    boxes = [([0] * len(shape), list(shape))]
    while len(boxes) < members:
        offset, size = lot.choice(boxes)
        dim = lot.randrange(len(shape))
        first, second = cuts(lot, size[dim], 2)
        boxes.append((offset.copy(), size.copy()))
        size[dim] = first
        boxes[-1][0][dim] += first
        boxes[-1][1][dim] = second
    lot.shuffle(boxes)
    return f"boxes(offsets={[box[0] for box in boxes]}, sizes={[box[1] for box in boxes]})"


def choose_placement(lot, group, shape, reducible):
    members = len(group.ranks)
    shards = [f"shard({dim})" for dim in range(len(shape))]
    partials = ["partial(sum)", "partial(sum)", "partial(max)"] if reducible else []
    if group.mesh and lot.random() < 0.75:
        entries = ["replicate", *shards, *shards, *partials[:1]]
        return f"[{lot.choice(entries)}, {lot.choice(entries)}]"
    if not shape or lot.random() < 0.35:
        return lot.choice(["replicate", "replicate", f"on({lot.randrange(members)})", *partials])
    dim = lot.randrange(len(shape))
    order = lot.sample(range(members), members)
    unusual = [
        f"shard({dim}, order={order})",
        f"shard({dim}, sizes={cuts(lot, shape[dim], members)}, order={order})",
        bricks(lot, shape, members),
    ]
    return lot.choice([shards[dim]] * 4 + unusual)


def contributions(lot, value, members):
    """None of them is the value or 0, if it can be helped, and in any order their sum is exact."""
    factors = {1: [1], 3: [2, -0.5, -0.5], 4: [2, -2, 0.5, 0.5]}[members]
    if value.dtype.kind == "i":
        factors = [2, -1, 0, 0][:members] if members > 1 else [1]
    return np.stack([value * factor for factor in lot.sample(factors, members)])


def has_room(value, dtype):
    """Whether the type has two bits to spare for each element, which the sums need."""
    spare = 2.0 ** {"bf16": 6, "f16": 9}.get(dtype, 22)
    return np.all(abs(value) < 2**12) and np.all(np.frexp(value)[0] * spare % 1 == 0)


class Trial:
    numbers = itertools.count()

    def __init__(self, lot, group, floating):
        self.lot, self.group, self.floating = lot, group, floating
        self.inputs, self.kept, self.keeps, self.lines = {}, {}, [], []
        self.number = next(self.numbers)

    def add_operand(self, name, value, dtype):
        lot, source = self.lot, f"{name}_in"
        placement = choose_placement(lot, self.group, value.shape, dtype != "bool")
        expression = f"cast({source}, bf16)" if dtype == "bf16" else source
        if placement == "partial(sum)" and has_room(value, dtype):
            value = contributions(lot, value, len(self.group.ranks))
            expression = f"as_partial({expression}, sum)"
        else:
            expression = f"reshard({expression}, {placement})"
        self.inputs[source] = value.astype(HOST_TYPES[dtype])
        if lot.random() < 0.25:
            self.keeps.append(f"keep {name} = {expression}")
            # A name of its own, because replacing a tensor keeps the old group and placement.
            self.kept[name] = f"{name} of trial {self.number}"
        else:
            self.lines.append(f"{name} = {expression}")

    def write(self, case, values, result_count, variables, weights, result_type):
        for name, operand in case.operands.items():
            self.add_operand(name, values[name], operand.dtype or self.floating)
        returned = [f"result{number}" for number in range(result_count)]
        self.lines += [*case.statements, f"{', '.join(returned)} = {case.expression}"]
        if variables:
            self.add_operand("upstream", weights, result_type)
            gradients, listed = [f"d_{name}" for name in variables], ", ".join(variables)
            call = self.lot.choice(
                [
                    f"grad(result0, {listed}, grad_output=upstream)",
                    f"grad(sum(result0 * upstream), {listed})",
                ]
            )
            self.lines.append(f"{', '.join(gradients)} = {call}")
            returned += gradients
        self.lines.append(f"return {', '.join(returned)}")

    def submit(self, client):
        """Gives its jobs, of which the last has the results."""
        texts = ["\n".join(lines) for lines in (self.keeps, self.lines) if lines]
        inputs = self.inputs | self.kept
        return [client.prepare(text).submit(inputs=inputs, group=self.group.name) for text in texts]

    def __str__(self):
        inputs = [
            f"# {name}: {value.dtype}{list(value.shape)}"
            + (f" {value.tolist()}" if value.size <= 16 else "")
            for name, value in self.inputs.items()
        ]
        return "\n".join([f"# on {self.group}", *inputs, *self.keeps, *self.lines])
