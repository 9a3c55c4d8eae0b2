"""What the tests that import tshard share. Import it before starting any process."""

import os
import subprocess
import sys
import unittest

import numpy as np
import tshard
from cluster.ctl.patience import PATIENCE, wait_until  # noqa: F401 (the tests take both from here)

DEVICE = os.environ.get("TSHARD_TEST_BACKEND", "cpu")
# For interpreters only: see tests/CMakeLists.txt.
SANITIZER = {
    name: os.environ.pop(name) for name in ("LD_PRELOAD", "ASAN_OPTIONS") if name in os.environ
}


def start_cluster(agents, **options):
    return tshard.dev(agents, device=DEVICE, threads=1, **options)


class ClusterTest(unittest.TestCase):
    """A cluster for the class, and a client and no tensors for each test."""

    agents = 3

    @classmethod
    def setUpClass(cls):
        cls.cluster = cls.enterClassContext(start_cluster(cls.agents, memory="256MiB"))

    def setUp(self):
        self.addCleanup(self.delete_tensors)
        self.client = self.enterContext(tshard.connect(self.cluster.endpoint))

    def delete_tensors(self):
        self.cluster.delete(*(tensor.name for tensor in self.cluster.tensors()))

    def assert_same(self, actual, expected):
        np.testing.assert_array_equal(actual, expected, strict=True)

    def start_python(self, script):
        environment = os.environ | SANITIZER | {"TSHARD_DAEMON": self.cluster.endpoint}
        command = [sys.executable, "-B", "-c", f"import python.support\n{script}"]
        process = subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)
        self.enterContext(process)
        self.addCleanup(process.kill)
        return process
