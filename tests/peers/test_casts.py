"""`cast` between every two real types, against PyTorch's conversions."""

import torch
from ops.harness import THREE, OpsTest
from ops.operands import STORED
from tshard._values import DTYPES

NAMES = ("f64", "f32", "bf16", "f16", "i64", "i32", *STORED[:6], "bool", "c64", *STORED[6:])
TYPES = {name: getattr(torch, own) for name, own in zip(NAMES, DTYPES, strict=True)}
del TYPES["c64"]


def samples(dtype):
    """Every code of a type of 8 or 16 bits. For a wider type: such values and their neighbours."""
    if dtype == torch.bool:
        return torch.tensor([False, True])
    codes = torch.arange(-(2**15), 2**15, dtype=torch.int16)
    if dtype.itemsize <= 2:
        return (codes if dtype.itemsize == 2 else codes[:256].to(torch.int8)).view(dtype)
    bits = torch.int32 if dtype.itemsize == 4 else torch.int64
    seeds = codes.view(torch.bfloat16).to(dtype).view(bits) if dtype.is_floating_point else None
    if seeds is None:
        seeds = torch.cat([codes.to(bits), codes.to(bits) << (8 * dtype.itemsize - 16)])
    return torch.cat([seeds - 1, seeds, seeds + 1]).view(dtype)


def expected(x, dtype):
    """Gives the values, and where they count: C leaves a real beyond an integer type undefined."""
    if x.dtype == torch.float64 and dtype in (torch.bfloat16, torch.float16):
        x = x.float()  # docs/language.md says so
    defined = torch.ones(x.shape, dtype=torch.bool)
    if x.is_floating_point() and not dtype.is_floating_point and dtype != torch.bool:
        whole, limits = x.double().trunc(), torch.iinfo(dtype)
        defined = (whole >= limits.min) & (whole < float(limits.max + 1))
    return x.to(dtype), defined


class CastTest(OpsTest):
    def test_every_pair_of_types(self):
        casts = ", ".join(f"cast(y, {name})" for name in TYPES)
        program = self.client.prepare(
            f"y = reshard(x, shard(0)); return {casts}", framework="torch"
        )
        for source in TYPES.values():
            x = samples(source)
            results = program.submit(inputs={"x": x}, group=THREE.name).wait()
            for target, ours in zip(TYPES.values(), results, strict=True):
                with self.subTest(f"{source} to {target}"):
                    theirs, defined = expected(x, target)
                    self.assertEqual(ours.dtype, target)
                    agrees = (ours.view(torch.uint8) == theirs.view(torch.uint8)).view(len(x), -1)
                    agrees = agrees.all(1) | (ours.double().isnan() & theirs.double().isnan())
                    self.assertEqual(x.double()[defined & ~agrees][:8].tolist(), [])
