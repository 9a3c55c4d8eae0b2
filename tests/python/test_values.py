"""Arrays and numbers, in and out."""

import json
import struct
import sys
import tempfile
import tracemalloc
from pathlib import Path

import numpy as np
import tshard
from python.support import ClusterTest


class Values(ClusterTest):
    def test_every_numpy_type_comes_back_unchanged(self):
        for code in "f8 f4 f2 i8 i4 i2 i1 u8 u4 u2 u1 ? c8".split():  # noqa: SIM905
            for shape in (), (0, 4), (5, 2):
                with self.subTest(code=code, shape=shape):
                    array = np.arange(1, 1 + np.prod(shape, dtype=int)).astype(code).reshape(shape)
                    self.client.put("t", array)
                    self.assert_same(self.client.get("t"), array)

    def test_any_memory_layout_gives_the_same_value(self):
        base = np.arange(24, dtype=np.float32).reshape(4, 6)
        unaligned = np.frombuffer(b"\0" + base.tobytes(), np.float32, offset=1)
        repeated = np.broadcast_to(base[0], (3, 6))
        for view in base.T, base[::-1, ::2], base.astype(">f4"), unaligned, repeated:
            self.assert_same(self.client.run("return x", x=view), view.astype("<f4"))

    def test_a_large_value_is_not_copied_either_way(self):
        array = np.arange(1 << 21, dtype=np.float32)
        tracemalloc.start()
        self.addCleanup(tracemalloc.stop)
        self.client.put("large", array, "shard(0)")
        self.assertLess(tracemalloc.get_traced_memory()[1], array.nbytes / 8)
        back = self.client.get("large")
        self.assertLess(tracemalloc.get_traced_memory()[1], array.nbytes * 9 / 8)
        self.assert_same(back, array)

    def test_an_input_may_be_overwritten_once_it_is_submitted(self):
        program = self.client.prepare("return x + 1")
        for size in 4, 1 << 18:
            x, jobs = np.empty(size, np.int32), []
            for value in range(3):
                x[:] = value
                jobs.append(program.submit(x=x))
            for value, job in enumerate(jobs):
                self.assert_same(job.wait(), np.full(size, value + 1, np.int32))

    def test_bf16_comes_back_as_f32(self):
        x = np.float32([1.00390625, -3.0e38, np.inf, np.nan, 3])
        rounded = np.float32([1, -3.00405527e38, np.inf, np.nan, 3])
        self.assert_same(self.client.run("return cast(x, bf16)", x=x), rounded)
        self.assert_same(self.client.run("return cast(x, bf16)", x=x[4, ...]), rounded[4, ...])

    def test_f8_comes_back_as_f32(self):
        header = json.dumps({"t": {"dtype": "F8_E4M3", "shape": [3], "data_offsets": [0, 3]}})
        path = Path(self.enterContext(tempfile.TemporaryDirectory()), "f8.safetensors")
        path.write_bytes(struct.pack("<Q", len(header)) + header.encode() + b"\x38\xc4\x7e")
        self.client.load(path)
        self.assert_same(self.client.get("t"), np.float32([1, -3, 448]))

    def test_numbers_take_the_type_of_the_tensor(self):
        x = np.float16([1, 2])
        for two in 2, 2.0, np.float64(2), np.int8(2):
            self.assert_same(self.client.run("return x * a", x=x, a=two), x * np.float16(2))
        big = self.client.run("return x + a", x=np.int64([0]), a=2**63 - 1)
        self.assert_same(big, np.int64([2**63 - 1]))

    def test_a_number_that_is_zero_keeps_its_sign(self):
        x = np.array([1, -2], np.float32)
        for text in "x / a", "x / full([2], a)", "1 / (x * a)", "x / -(-a)":
            for a in 0.0, -0.0, 0.0:
                with self.subTest(text=text, a=a):
                    want = x * np.copysign(np.inf, a, dtype=np.float32)
                    self.assert_same(self.client.run(f"return {text}", x=x, a=a), want)
        self.assert_same(self.client.run("return x / -0.0", x=x), x * -np.inf)

    def test_a_string_names_a_tensor_and_is_never_program_text(self):
        name = "a `b`; return *"
        self.client.run("store t = arange(3)", t=name)
        self.assertEqual([tensor.name for tensor in self.client.tensors()], [name])
        self.assert_same(self.client.run("return t", t=name), np.float32([0, 1, 2]))

    def test_inputs_binds_any_name(self):
        inputs = {"group": np.int32([1]), "a.b": 2}
        total = self.client.run("return group + a.b + self + text", inputs=inputs, self=3, text=4)
        self.assert_same(total, np.int32([10]))

    def test_an_input_goes_where_it_is_placed(self):
        x = np.arange(8, dtype=np.float32)
        self.client.run("store t = x", x=tshard.Placed(x, "shard(0, sizes=[5,0,3])"))
        self.assert_same(self.client.get("t", member=2), x[5:])

    def test_a_binding_does_not_outlast_its_call(self):
        program = self.client.prepare("return x")
        program(x=np.ones(2))
        with self.assertRaisesRegex(tshard.Error, '"?x"?'):
            program()

    def test_what_c_would_mangle_is_refused(self):
        client = self.client
        client.put("a", np.ones(2))
        for cause, call in [
            ("NUL", lambda: client.delete("a\0b")),
            ("NUL", lambda: client.run("return a\0 + 1")),
            ("n is 9223372036854775808", lambda: client.run("return a + n", n=2**63)),
            ("member is 4294967296", lambda: client.get("a", member=2**32)),
            ("member is -1", lambda: client.get("a", member=-1)),
            ("rank is 4294967296", lambda: client.create_group("g", [2**32])),
            ("complex128", lambda: client.put("b", np.ones(2, complex))),
            ("object", lambda: client.run("return x", x=None)),
            ("positive", lambda: client.run("return a", timeout=0)),
            ("bound twice", lambda: client.run("return x", x=1, inputs={"x": 2})),
            ("framework", lambda: client.get("a", framework="jax")),
            ("no tensor", lambda: client.load("model", only=[])),
        ]:
            with self.subTest(cause), self.assertRaisesRegex(tshard.InvalidError, cause):
                call()
        self.assert_same(client.get("a"), np.ones(2))
        self.assertNotIn("torch", sys.modules)
