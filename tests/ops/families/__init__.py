"""The table: every op, with its options. Each module here is a family of ops.

A family's `cases()` yields what to try, as operands.py describes. Its ANSWERS has each op in plain
NumPy, in f64 and i64, written from PyTorch's documentation.
"""

import importlib
import pkgutil

FAMILIES = [
    importlib.import_module(f"{__name__}.{one.name}") for one in pkgutil.iter_modules(__path__)
]
CASES = [case for family in FAMILIES for case in family.cases()]
ANSWERS = {op: answer for family in FAMILIES for op, answer in family.ANSWERS.items()}
