"""Values on their way in and out: put, get, load, save, and how numbers are printed."""

import os
import signal

import numpy as np
from support import PATIENCE, CommandTest, wait_until


class Values(CommandTest):
    def setUp(self):
        super().setUp()
        self.env["TSHARD_HEARTBEAT_TIMEOUT"] = "10m"  # one test stops an agent
        self.start_cluster(3)

    def test_json_gives_back_every_type_exactly(self):
        random = np.random.default_rng(1)
        for dtype in "f8", "f4", "f2", "i8", "u8", "i4", "i1":
            with self.subTest(dtype):
                array = np.frombuffer(random.bytes(4000), dtype).reshape(5, -1)
                self.put("t", array)
                data = np.array(self.json("get", "t")["results"][0]["data"], object)
                parse = float if dtype[0] == "f" else int
                given = np.array([parse(item) for item in data.flat], dtype).reshape(data.shape)
                np.testing.assert_array_equal(given, array)

    def test_set_takes_true_and_false(self):
        text = "return argmax(tensor([[1, 2]]), 1, yes), argmax(tensor([[1, 2]]), 1, no)"
        job = self.json("submit", "-e", text, "--set", "yes=True", "--set", "no=false")
        self.assertEqual([result["data"] for result in job["results"]], [[[1]], [1]])

    def test_json_is_short_and_has_a_form_for_every_value(self):
        for array, text in [
            (np.float32([0.1, 1 / 3, 1e-45, 3e38, -0.0]), "[0.1, 0.33333334, 1e-45, 3e+38, -0.0]"),
            (np.float64([0.1, 1 / 3, 5e-324]), "[0.1, 0.3333333333333333, 5e-324]"),
            (np.float16([0.1, 65504]), "[0.1, 65504.0]"),
            (np.float32([np.nan, np.inf, -np.inf]), '["nan", "inf", "-inf"]'),
            (np.complex64([1 - 0.1j]), "[[1.0, -0.1]]"),
            (np.array([True, False]), "[true, false]"),
            (np.int64(2**63 - 1), "9223372036854775807"),
            (np.zeros((2, 0, 3)), "[[], []]"),
        ]:
            self.put("t", array)
            self.assertIn(f'"data": {text}}}', self.ctl("get", "t", "--json")[0])

    def test_a_large_result_is_abbreviated_as_numpy_does(self):
        for shape in (), (0,), (4,), (2, 2, 3), (2000,), (40, 50), (7, 2, 100):
            array = np.arange(np.prod(shape, dtype=int)).reshape(shape)
            self.put("t", array)
            expected = np.array2string(array, separator=", ", max_line_width=100)
            self.assertEqual(self.ctl("get", "t")[0], expected + "\n")

    def test_files_make_the_round_trip(self):
        array = np.random.default_rng(2).random((700, 500), np.float32)
        self.put("a", np.asfortranarray(array), "--placement", "shard(0)")
        self.put("b", np.arange(3))
        self.ctl("get", "a", "--member", 2, "-o", "part.NPY")
        np.testing.assert_array_equal(np.load(self.folder / "part.NPY"), array[468:])
        self.refused("get", "a", "b", "-o", "both.npy", saying="one .safetensors file")
        self.ctl("get", "a", "b", "-o", "both.SafeTensors")
        self.assertEqual(self.json("save", "folder", "a")["tensor_bytes"], array.nbytes)
        self.ctl("load", "both.SafeTensors", "--prefix", "got.", "--only", "a")
        self.ctl("load", "folder", "--prefix", "saved.", "--place", "*=shard(1, sizes=[1,0,499])")
        self.assertEqual(self.names(), ["a", "b", "got.a", "saved.a"])
        self.assertEqual(self.json("tensor", "show", "saved.a")["shards"][2]["shape"], [700, 499])
        saved = str((self.folder / "folder" / "model.safetensors").resolve())
        self.assertEqual(self.json("tensor", "show", "a")["files"], [saved])
        self.assertEqual(self.json("tensor", "show", "b")["files"], [])
        self.assertRegex(
            self.ctl("tensor", "show", "a")[0], r"\nfile +/.*/folder/model.safetensors\n"
        )
        for name in "got.a", "saved.a":
            self.ctl("get", name, "-o", "back.npy")
            np.testing.assert_array_equal(np.load(self.folder / "back.npy"), array)

    def test_tensors_of_two_groups_are_saved_from_the_one_named(self):
        self.ctl("group", "create", "solo", "--ranks", 1)
        self.put("a", np.ones(2))
        self.put("b", np.ones(2), "--group", "solo")
        self.refused("save", "folder", saying="--group")
        self.assertEqual(self.json("save", "folder", "--group", "solo")["tensor_count"], 2)

    def test_a_dash_is_a_standard_stream(self):
        self.put("a", np.arange(5))
        self.ctl("put", "b", "-", feed=self.ctl("get", "a", "-o", "-", text=False)[0], text=False)
        self.assertEqual(self.ctl("get", "b")[0], "[0, 1, 2, 3, 4]\n")
        with open("/dev/full", "w") as full:
            self.refused("get", "b", "--json", stdout=full, saying="standard output")

    def test_ctrl_c_during_put_leaves_nothing(self):
        np.save(self.folder / "big.npy", np.ones((3, 1 << 20), np.float32))
        os.kill(self.pids[1], signal.SIGSTOP)
        put = self.start("put", "big", "big.npy", "--placement", "shard(0)")
        wait_until(lambda: self.json("status")["jobs"])
        put.send_signal(signal.SIGINT)
        self.assertEqual(put.wait(PATIENCE), -signal.SIGINT)
        os.kill(self.pids[1], signal.SIGCONT)
        wait_until(lambda: not self.json("status")["jobs"] and self.memory_used() == 0)
        self.assertEqual(self.names(), [])
