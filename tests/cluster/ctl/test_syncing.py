"""strace sees that a file is on the disk, under its name, before tshardctl reports success."""

import re
import shutil

import numpy as np
from support import TSHARDCTL, CommandTest


class Syncing(CommandTest):
    def setUp(self):
        super().setUp()
        if not shutil.which("strace"):
            self.skip("there is no strace")
        self.out = self.folder / "out"
        self.out.mkdir()

    def calls(self, *arguments, failing=None, **options):
        """Gives each write, sync and rename within the test's folder, as a call and a path."""
        strace = ["-fy", "-o", "calls", "-e", "trace=/^(p?write(64)?|fsync|rename(at2?)?)$"]
        strace += ["-e", f"inject=fsync:error=EIO:when={failing}"] if failing else []
        # The leak check cannot run under a tracer.
        env = self.env | {"ASAN_OPTIONS": "detect_leaks=0"}
        self.errors = self.ctl(
            *strace, TSHARDCTL, *arguments, program="strace", env=env, **options
        )[1]
        log = re.sub(r"\.tshard-[\w-]+\.tmp", "new", (self.folder / "calls").read_text())
        found = re.findall(rf"(write|fsync|rename)\w*\(.*?{self.folder}/?([^>\"]*)", log)
        return [call for at, call in enumerate(found) if found[at - 1 : at] != [call]]

    def test_results_and_traces_are_synced_renamed_and_their_folder_synced(self):
        self.start_cluster(2)
        self.put("w", np.ones((300, 300), np.float32))
        job = self.json("submit", "-e", "return sum(w)")["job"]
        steps = [(call, "out/new") for call in ("write", "fsync", "rename")] + [("fsync", "out")]
        (self.folder / "link.npy").symlink_to("out/w.npy")
        for *command, path in [
            ("get", "w", "out/w.npy"),
            ("get", "w", "link.npy"),
            ("get", "w", "out/w.safetensors"),
            ("submit", "-e", "return sum(w)", "out/sum.npy"),
            ("job", "trace", job, "out/trace.json"),
        ]:
            with self.subTest(path):
                command += "--out", self.folder / path
                self.assertEqual(self.calls(*command), steps)
                (self.folder / path).write_text("old")
                self.calls(*command, failing=1, status=1)
                self.assertRegex(self.errors, f"cannot write .*{path}: Input/output error")
                self.assertEqual((self.folder / path).read_text(), "old")
                self.calls(*command, failing=2, status=1)
        self.assertEqual(list(self.out.glob(".*")), [])

        with (self.out / "piped.npy").open("w") as file:
            calls = self.calls("get", "w", "--out", "-", stdout=file)
        self.assertEqual(calls[-2:], [("fsync", "out/piped.npy"), ("fsync", "out")])

    def test_keys_are_synced_with_their_folder_and_its_name(self):
        for role, flags in ("daemon", []), ("agent", ["--keys", "out/daemon"]):
            calls = self.calls("keygen", role, f"out/{role}/", *flags)
            for file in (self.out / role).iterdir():
                path = f"out/{role}/{file.name}"
                after = calls[calls.index(("write", path)) :]
                self.assertLessEqual({("fsync", p) for p in (path, f"out/{role}", "out")}, {*after})
        self.assertEqual(calls[-1], ("fsync", "out/daemon/allowed"))
