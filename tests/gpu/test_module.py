"""Reads out of the built CUDA module which GPUs it has machine code for, and what its kernels need.

TSHARD_CUDA_MODULE names the module. TSHARD_CUDA_ARCHITECTURES is empty if the build has the
default ones, and else lists those that were chosen.
"""

import os
import struct
import unittest
from pathlib import Path

PTX, MACHINE_CODE = 1, 2
# The driver gives every thread that the GPU can hold this much when the device is opened, before
# the agent measures the free memory. It grows that for all of them once any kernel needs more.
RESERVED_STACK_BYTES = 1024
# The attribute of a kernel that holds its whole stack, with the functions that it calls.
MIN_STACK_SIZE = 0x12

# Machine code runs on any later GPU of the same major version.
CARDS = {
    "A100": 80,
    "A10 and RTX 30": 86,
    "Ada: L4, L40S and RTX 40": 89,
    "H100, H200 and Grace Hopper": 90,
    "B200 and GB200": 100,
    "B300 and GB300": 103,
    "RTX 50 and RTX PRO": 120,
    "GB10": 121,
}


def section(elf, wanted):
    (table,) = struct.unpack_from("<Q", elf, 0x28)
    entry, count, names = struct.unpack_from("<HHH", elf, 0x3A)
    headers = [struct.unpack_from("<IIQQQQ", elf, table + i * entry) for i in range(count)]
    for name, _, _, _, offset, size in headers:
        if elf.startswith(wanted + b"\0", headers[names][4] + name):
            return elf[offset : offset + size]
    raise LookupError(wanted)


def fat_binaries():
    """For each .cu file, its images by kind and architecture."""
    data = section(Path(os.environ["TSHARD_CUDA_MODULE"]).read_bytes(), b".nv_fatbin")
    at = 0
    while at < len(data):
        magic, _, header, size = struct.unpack_from("<IHHQ", data, at)
        assert magic == 0xBA55ED50
        at, end, images = at + header, at + header + size, {}
        while at < end:
            kind, header, size, architecture = struct.unpack_from("<H2xIQ12xI", data, at)
            images[kind, architecture] = data[at + header : at + header + size]
            at += header + size
        yield images


def stack_sizes(machine_code):
    attributes, at = section(machine_code, b".nv.info"), 0
    while at < len(attributes):
        form, attribute, size = struct.unpack_from("<BBH", attributes, at)
        if attribute == MIN_STACK_SIZE:
            yield struct.unpack_from("<4xI", attributes, at + 4)[0]
        at += 4 + (size if form == 4 else 0)


class Module(unittest.TestCase):
    def setUp(self):
        self.files = list(fat_binaries())
        self.assertGreaterEqual(len(self.files), 4)

    def skip(self, reason):
        print(f"SKIPPED {self.id()}: {reason}")
        self.skipTest(reason)

    def test_every_card_from_ampere_on_has_machine_code_and_any_other_has_ptx(self):
        if chosen := os.environ["TSHARD_CUDA_ARCHITECTURES"]:
            self.skip(f"this build is for {chosen}")
        for images in self.files:
            self.assertIn((PTX, 75), images)
            built = [architecture for kind, architecture in images if kind == MACHINE_CODE]
            for card, version in CARDS.items():
                fits = [a for a in built if a // 10 == version // 10 and a <= version]
                self.assertTrue(fits, f"none of {built} runs on {card}")

    def test_no_kernel_makes_the_driver_take_more_local_memory(self):
        codes = [i for f in self.files for i in f.items() if i[0][0] == MACHINE_CODE]
        if not codes:
            self.skip("this build has only PTX")
        for (_, architecture), code in codes:
            largest = max(stack_sizes(code))
            self.assertLessEqual(largest, RESERVED_STACK_BYTES, f"for sm_{architecture}")
