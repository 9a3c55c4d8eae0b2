"""The package's copy of tshard.h agrees with what the C compiler makes of the header."""

import ctypes
import dataclasses
import os
import re
import subprocess
import unittest
from pathlib import Path

from python import support  # noqa: F401 (the compiler must not inherit the sanitizer)
from tshard import _errors, _info, _library, _values

HEADER = Path(__file__).parents[2] / "client/include/tshard.h"


def c_name(python_name):
    return "tshard" + re.sub("[A-Z]", lambda capital: "_" + capital[0].lower(), python_name)


def c_field(structure, name):
    """A list's count is in the singular, or has a name of its own."""
    renamed = {"mesh_count": "mesh_axes"}
    if structure.endswith("_list") and name.endswith("_count"):
        return "count"
    return renamed.get(name, name.replace("s_count", "_count"))


class Layout(unittest.TestCase):
    def test_every_field_has_the_offset_and_size_that_c_gives_it(self):
        described = filter(dataclasses.is_dataclass, vars(_info).values())
        structures = [*map(_info.layout, described), *_library.Options.__subclasses__()]
        claims = []
        for structure in structures:
            name = c_name(structure.__name__)
            for field, kind in structure._fields_:
                member, offset = c_field(name, field), getattr(structure, field).offset
                claims.append(f"offsetof({name}, {member}) == {offset}")
                claims.append(f"sizeof((({name} *)0)->{member}) == {ctypes.sizeof(kind)}")
        self.assertGreater(len(claims), 200)
        source = "".join(f'_Static_assert({claim}, "{claim}");\n' for claim in claims)
        command = [os.environ["CC"], "-fsyntax-only", "-include", HEADER, "-x", "c", "-"]
        subprocess.run(command, input=source, text=True, check=True)

    def test_every_failure_has_an_exception(self):
        statuses = dict(re.findall(r"TSHARD_(\w+) = (\d+)", HEADER.read_text()))
        del statuses["OK"], statuses["INTERRUPTED"]
        self.assertEqual(set(map(int, statuses.values())), set(_errors.BY_STATUS))

    def test_the_types_are_in_the_order_of_the_library(self):
        short = {"bfloat": "bf", "float": "f", "uint": "u", "int": "i", "complex": "c"}
        for number, name in enumerate(_values.DTYPES):
            name = re.sub("|".join(short), lambda word: short[word[0]], name)
            name = name.removesuffix("fn").removesuffix("fnu")
            self.assertEqual(_library.dtype_name(number).decode(), name)
        self.assertIsNone(_library.dtype_name(len(_values.DTYPES)))
