"""A state folder, key folders and checkpoints as the first release wrote them.

`record` made them, and kept that release's own listings beside them."""

import contextlib
import ctypes
import json
import shutil
import sqlite3
import subprocess
from pathlib import Path

import numpy as np
from model import DEALER, LINGER, RECEIVE_TIMEOUT, WIRE_VERSION, ZMQ, decode, encode, messages_of
from servers import KeyedTest
from support import BUILD, PATIENCE, CommandTest, wait_until

RELEASED = Path(__file__).parent / "format-1"
NODES = "aabbcd"
X = np.arange(30).reshape(6, 5)
MANY = {
    "w.0": X.astype(np.float32),
    "w.1": (X * 2).astype(np.float64),
    "0.attn/q": (X * 3).astype(np.int32),
}
ONE = MANY | {
    "naïve 重み*": (X * 4).astype(np.float16),
    'it\'s "x"; DROP TABLE records': np.array(7, np.int64),
    "nothing": np.zeros((0, 3), np.float32),
}
LOADED = {
    "wide.w.0": X.astype(np.float16),
    "wide.w.1": (X * 2).astype(np.float16),
    "wide.0.attn/q": MANY["0.attn/q"],
}
WITH_FILES = ONE | LOADED | {"twin": ONE["w.0"], "last": ONE["w.1"]}

# What a listing says of the moment, and not of what was stored.
TRANSIENT = {
    "tensor": {"state", "reason"},
    "group": {"state", "reason", "unavailable_seconds"},
    "job": {"age_seconds"},
    "node": {"memory_used"},
}


class Released(KeyedTest):
    def setUp(self):
        CommandTest.setUp(self)
        self.servers = []
        shutil.copytree(RELEASED, self.folder, dirs_exist_ok=True)
        for keys in (self.folder / "keys").iterdir():
            # Git does not keep the mode that keygen gave it.
            (keys / "secret.key").chmod(0o600)
            keys.rename(self.folder / keys.name)

    def start_released_agents(self, data, launcher=()):
        for rank, node in enumerate(NODES):
            flags = ["--node", node, "--memory", "64MiB", "--data-dir", data]
            flags += ["--spare"] if node == "d" else []
            self.start_agent(f"rank-{rank}", *flags, launcher=launcher)
        self.ctl("status", "--wait-ranks", len(NODES))

    def expect_listed_as_released(self, kind):
        released = json.loads((RELEASED / f"{kind}s.json").read_text())[f"{kind}s"]
        listed = self.json(kind, "list")[f"{kind}s"]
        if kind == "job":
            listed = listed[: len(released)]
        keys = released[0].keys() - TRANSIENT[kind]
        self.assertEqual(
            [{key: item[key] for key in keys} for item in listed],
            [{key: item[key] for key in keys} for item in released],
        )

    def expect_values(self, tensors, *flags, prefix=""):
        for name, array in tensors.items():
            self.ctl("get", prefix + name, "-o", "got.npy", *flags)
            np.testing.assert_array_equal(np.load(self.folder / "got.npy"), array, strict=True)

    def states(self):
        return {each["name"]: each["state"] for each in self.json("tensor", "list")["tensors"]}

    def job_of_token(self, token):
        """Asks as a client does after a lost connection."""
        context = ctypes.c_void_p(ZMQ.zmq_ctx_new())
        socket = ctypes.c_void_p(ZMQ.zmq_socket(context, DEALER))
        for option, value in (LINGER, 0), (RECEIVE_TIMEOUT, PATIENCE * 1000):
            ZMQ.zmq_setsockopt(socket, option, ctypes.byref(ctypes.c_int(value)), 4)
        ZMQ.zmq_connect(socket, self.local[0].encode())
        # ToDaemon.request, Request.start, and Start.token with Start.again.
        request = encode({1: WIRE_VERSION, 4: {1: 1, 4: {14: token, 15: 1}}})
        ZMQ.zmq_send(socket, request, len(request), 0)
        room = ctypes.create_string_buffer(1 << 16)
        size = ZMQ.zmq_recv(socket, room, len(room), 0)
        ZMQ.zmq_close(socket)
        ZMQ.zmq_ctx_term(context)
        job = decode(decode(next(messages_of(room[:size])))[8][0])
        return job[1][0], job[2][0]

    def test_the_catalog_and_the_history_are_whole_before_and_after_the_migration(self):
        shutil.copytree(self.folder / "state", self.folder / "peek")
        with contextlib.closing(sqlite3.connect(self.folder / "peek" / "tshard.db")) as database:
            self.assertEqual(database.execute("PRAGMA user_version").fetchone(), (1,))
            query = "SELECT data FROM records WHERE key = 'job/00000000000000000009'"
            (token,) = decode(database.execute(query).fetchone()[0])[2]
        for _ in range(2):
            self.start_daemon()
            for kind in "tensor", "group", "job":
                self.expect_listed_as_released(kind)
            self.assertEqual(self.job_of_token(token), (9, b"done"))
            self.stop_server(self.daemon)

    def test_the_keys_keep_their_roles_and_the_checkpoints_load(self):
        self.start_daemon()
        self.start_released_agents(self.folder / "data")
        self.expect_listed_as_released("node")
        self.refused("group", "create", "g", "--ranks", 0, "--keys", "client", saying="admin")
        for prefix, path, tensors in ("1.", "one.safetensors", ONE), ("2.", "many", MANY):
            flags = "--prefix", prefix, "--group", "grid", "--keys", "client"
            job = self.json("load", self.folder / "data" / path, *flags)
            self.assertEqual(job["tensor_count"], len(tensors))
            self.assertGreater(job["job"], 9)
            self.expect_values(tensors, "--keys", "client", prefix=prefix)

    def test_tensors_are_rebuilt_from_their_files_and_regain_their_placement(self):
        script = 'mount --bind "$0" /mnt && exec "$@"'
        launcher = ["unshare", "--mount", "sh", "-c", script, str(self.folder)]
        trial = [*launcher, BUILD / "bin" / "tshard-agent", "--version"]
        if reason := subprocess.run(trial, capture_output=True, text=True, check=False).stderr:
            print(f"\nSKIPPED released.formats: cannot mount a private /mnt: {reason.strip()}")
            self.skipTest(reason)
        self.start_daemon()
        self.start_released_agents("/mnt/data", launcher)
        wait_until(lambda: "unavailable" not in self.states().values())
        lost = {"unsaved": "lost", "terms": "lost"}
        self.assertEqual(self.states(), dict.fromkeys(WITH_FILES, "ready") | lost)
        self.ctl("node", "undrain", "c")
        wide = self.json("group", "show", "wide group")
        self.assertEqual((wide["ranks"], wide["mesh"]), ([4, 2, 0, 1], [2, 2]))
        placement = self.json("tensor", "show", "wide.w.0")["placement"]
        self.assertEqual(placement, "[shard(0), shard(1)]")
        self.expect_values(WITH_FILES)
