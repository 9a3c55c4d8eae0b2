"""A daemon and agents that a test starts one by one, with keys made as a user makes them."""

import re
import signal

import numpy as np
from support import BUILD, PATIENCE, CommandTest, wait_until

# Too big to ride through the daemon, so it takes the agents' data sockets.
BULK = np.arange(1 << 19, dtype=np.float32).reshape(512, -1)


class Server:
    def __init__(self, process, log):
        self.process = process
        self.log = log

    def says(self, pattern):
        """Waits for the pattern in the log, and gives the match."""

        def look():
            ended = self.process.poll() is not None
            found = re.search(pattern, self.log.read_text())
            assert found or not ended, f"it ended without {pattern!r}:\n{self.log.read_text()}"
            return found

        return wait_until(look)


class KeyedTest(CommandTest):
    """Each role has a keys folder of its name. Commands use the admin's unless told otherwise."""

    def setUp(self):
        super().setUp()
        self.servers = []
        self.allowed = self.folder / "daemon" / "allowed"
        self.ctl("keygen", "daemon", "daemon")
        self.keys = {role: self.keygen(role, role) for role in ("agent", "client", "admin")}

    def keygen(self, role, folder):
        return self.json("keygen", role, folder, "--keys", "daemon")["public_key"]

    def start_server(self, program, *flags, launcher=()):
        log = self.folder / f"{program}-{len(self.servers)}.log"
        env = {name: value for name, value in self.env.items() if name != "TSHARD_KEYS"}
        first, *rest = *launcher, BUILD / "bin" / program, *flags
        with log.open("w") as file:
            server = Server(self.start(*rest, program=first, env=env, stderr=file), log)
        self.servers.append(server)
        self.addCleanup(self.stop_server, server)
        return server

    def stop_server(self, server):
        if server.process.poll() is None:
            server.process.send_signal(signal.SIGCONT)
            server.process.terminate()
            self.assertEqual(server.process.wait(PATIENCE), 0, server.log.read_text())
        self.assertNotRegex(server.log.read_text(), "Sanitizer|runtime error")

    def start_daemon(self, access=("--keys", "daemon"), host="127.0.0.1", **options):
        # A Unix socket on each side of the TCP one, since each bind sets the socket's options.
        self.local = [f"ipc://{self.folder}/{name}.sock" for name in ("first", "last")]
        endpoints = self.local[0], f"tcp://{host}:*", self.local[1]
        flags = "--state-dir", "state", *access, "--listen", *endpoints
        self.daemon = self.start_server("tshardd", *flags, **options)
        self.daemon.says("last.sock")
        self.endpoint = self.daemon.says(r"listening on (tcp://\S+)")[1]
        self.env.update(TSHARD_DAEMON=self.endpoint, TSHARD_KEYS="admin")

    def start_agent(self, name, *flags, access=("--keys", "agent"), **options):
        flags = "--device", "cpu", "--threads", 1, "--name", name, *access, *flags
        return self.start_server("tshard-agent", *flags, **options)

    def start_ranks(self, count):
        self.start_daemon()
        self.agents = [self.start_agent(f"agent{number}") for number in range(count)]
        self.ctl("status", "--wait-ranks", count)

    def revoke(self, role):
        """Gives the list as it was."""
        text = self.allowed.read_text()
        self.allowed.write_text(re.sub(f"(?m)^(.*{self.keys[role]})", r"# \1", text))
        return text

    def rank_states(self):
        return [rank["state"] for rank in self.json("status")["ranks"]]

    def expect_tensor(self, name, array, *flags):
        self.ctl("get", name, "-o", "got.npy", *flags)
        np.testing.assert_array_equal(np.load(self.folder / "got.npy"), array)
