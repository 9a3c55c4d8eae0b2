"""Roundabout ways out of --data-dir. ../test_load.c and ../test_save.c have the direct ones."""

import json

from servers import KeyedTest


class Paths(KeyedTest):
    def setUp(self):
        super().setUp()
        self.data, self.outside = self.folder / "data", self.folder / "outside"
        self.data.mkdir()
        self.outside.mkdir()
        self.start_daemon()
        self.start_agent("agent", "--data-dir", self.data)
        self.ctl("status", "--wait-ranks", 1)
        self.ctl("submit", "-e", "store w = ones([4])")
        self.ctl("save", "data/w.safetensors")
        self.secret = (self.data / "w.safetensors").rename(self.outside / "w.safetensors")
        self.ctl("submit", "-e", "store w = zeros([4])")

    def test_variables_work_as_people_type_them(self):
        self.env.update(TSHARD_DATA_DIR=f"{self.outside} , {self.data}, ", TSHARD_LOG_LEVEL="INFO")
        self.start_agent("typed")
        self.ctl("status", "--wait-ranks", 2)
        self.ctl("group", "create", "typed", "--ranks", 1)
        self.ctl("load", self.secret, "--group", "typed", "--prefix", "typed.")
        self.assertEqual(self.json("get", "typed.w")["results"][0]["data"], [1, 1, 1, 1])

    def test_a_checkpoint_cannot_lead_out(self):
        (self.data / "model").mkdir()
        (self.data / "model" / "model.safetensors").symlink_to(self.secret)
        (self.data / "door").symlink_to(self.outside)
        self.refused("load", "data/model", saying="outside every --data-dir")
        for entry, saying in {
            "model/model.safetensors": "--data-dir|within the index's folder",
            "door/w.safetensors": "--data-dir|within the index's folder",
            "model/../../outside/w.safetensors": "within the index's folder",
            str(self.secret): "within the index's folder",
        }.items():
            index = self.data / "model.safetensors.index.json"
            index.write_text(json.dumps({"weight_map": {"w": entry}}))
            self.refused("load", index, saying=saying)
        self.assertEqual(self.json("get", "w")["results"][0]["data"], [0] * 4)

    def test_a_save_cannot_lead_out(self):
        # A save into a folder writes only inside it, so the data folder itself can take one.
        changed = self.folder.stat().st_mtime_ns
        self.ctl("save", "data")
        self.assertTrue((self.data / "model.safetensors").is_file())
        self.assertEqual(self.folder.stat().st_mtime_ns, changed)
        before = self.secret.read_bytes()
        (self.data / "link.safetensors").symlink_to(self.secret)
        (self.data / "dangling").symlink_to(self.outside / "absent")
        for path, saying in {
            "data/link.safetensors": "symbolic link",
            "data/dangling/deeper/w.safetensors": "symbolic link",
            "data/new/../../outside/deeper/w.safetensors": "--data-dir",
            ".": "--data-dir",
        }.items():
            self.refused("save", path, saying=saying)
        # A link that is part of the old checkpoint is replaced, not written through.
        (self.data / "model").mkdir()
        (self.data / "model" / "model.safetensors").symlink_to(self.secret)
        self.ctl("save", "data/model")
        self.assertEqual(list(self.outside.iterdir()), [self.secret])
        self.assertEqual(self.secret.read_bytes(), before)
