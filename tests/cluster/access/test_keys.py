"""Keys, roles and revocation, as users meet them."""

import shutil
import signal
import stat

from servers import BULK, KeyedTest
from support import BUILD, PATIENCE, wait_until

UNKNOWN = "refused the connection: the key in .* is unknown or revoked"


class Keygen(KeyedTest):
    def files(self):
        return {path: path.is_file() and path.read_bytes() for path in self.folder.rglob("*")}

    def test_secrets_are_private_and_each_key_is_listed(self):
        self.ctl("keygen", "client", "open", "--keys", "daemon", "--name", "a\nadmin b", umask=0)
        for folder in "daemon", "open":
            self.assertEqual(
                stat.S_IMODE((self.folder / folder / "secret.key").stat().st_mode), 0o600
            )
        lines = [line for line in self.allowed.read_text().splitlines() if line[0] != "#"]
        self.assertEqual(lines[:3], [f"{role} {key} {role}" for role, key in self.keys.items()])
        self.assertEqual(len(lines), 4)

    def test_a_refusal_changes_nothing(self):
        (self.folder / "half").mkdir()
        (self.folder / "half" / "daemon.pub").write_text("mine")
        before = self.files()
        for line, saying, status in [
            ("daemon daemon", "never overwritten", 1),
            ("admin client --keys daemon", "never overwritten", 1),
            ("client half --keys daemon", "never overwritten", 1),
            ("client new --keys admin", "the daemon's folder", 1),
            ("client new --keys absent", "absent/daemon.pub", 1),
            ("client new", "--keys", 2),
            ("root new --keys daemon", "not a role", 2),
        ]:
            with self.subTest(line):
                self.refused("keygen", *line.split(), saying=saying, status=status)
                self.assertEqual(self.files(), before)


class Access(KeyedTest):
    def test_tcp_needs_one_of_the_two_flags(self):
        endpoint = "tcp://127.0.0.1:*"
        for program, flags, status in [
            ("tshardd", ["--state-dir", "state", "--listen", endpoint], 2),
            ("tshard-agent", ["--device", "cpu", "--daemon", endpoint], 2),
            ("tshardctl", ["status", "--daemon", endpoint], 1),
        ]:
            options = {"program": BUILD / "bin" / program, "status": status}
            self.refused(*flags, saying="needs --keys DIR", **options)
            self.refused(*flags, "--keys=admin", "--insecure", saying="choose one", **options)

    def test_each_role_may_do_its_own_work_only(self):
        self.start_ranks(2)
        self.put("w", BULK, "--keys", "client", "--placement", "shard(0)")
        self.expect_tensor("w", BULK, "--keys", "client")
        self.refused("group", "create", "g", "--size", 1, "--keys", "client", saying="admin")
        self.ctl("group", "create", "g", "--size", 1)
        self.refused("group", "delete", "g", "--keys", "client", saying="admin")
        for change in "drain", "undrain", "remove":
            self.refused("node", change, "any", "--keys", "client", saying="admin")
        self.refused("status", "--keys", "agent", saying="key")
        self.start_agent("intruder", access=("--keys", "admin")).says("key")
        self.assertEqual(self.rank_states(), ["ready"] * 2)

        del self.env["TSHARD_KEYS"]
        for number, local in enumerate(self.local):
            self.ctl("group", "create", f"local{number}", "--size", 1, "--daemon", local)
        self.refused("get", "w", "-o", "w.npy", "--daemon", local, saying="needs a key")
        self.expect_tensor("w", BULK, "--daemon", local, "--keys", "client")

    def expect_both_refused(self, access, saying):
        agent = self.start_agent(f"agent{len(self.servers)}", access=access)
        self.refused("status", *access, saying=saying)
        agent.says(saying)
        return agent

    def test_a_wrong_key_is_explained(self):
        self.start_daemon()
        self.ctl("keygen", "daemon", "other-daemon")
        self.ctl("keygen", "agent", "other", "--keys", "other-daemon")
        self.expect_both_refused(["--insecure"], "needs a key")
        agent = self.expect_both_refused(["--keys", "other"], "the key of another cluster")

        # The agent follows each step of the repair.
        shutil.copy(self.folder / "daemon" / "daemon.pub", self.folder / "other")
        self.refused("status", "--keys", "other", saying=UNKNOWN)
        agent.says(UNKNOWN)
        self.daemon.says("refused 127.0.0.1: its key [0-9a-f]{64}")
        with self.allowed.open("a") as file:
            file.write((self.folder / "other-daemon" / "allowed").read_text())
        agent.says("is rank 0")

    def test_keys_against_a_daemon_without_are_explained(self):
        self.start_daemon(access=["--insecure"])
        self.expect_both_refused(["--keys", "agent"], "runs with --insecure")

    def test_revoking_a_client_ends_its_wait_and_its_job(self):
        self.start_ranks(1)
        self.agents[0].process.send_signal(signal.SIGSTOP)
        waiting = self.start("submit", "-e", "store w = ones([2])", "--keys", "client")
        wait_until(lambda: self.json("status")["jobs"])
        self.revoke("client")
        self.assertRegex(waiting.communicate(timeout=PATIENCE)[1], "revoked")
        self.assertEqual(waiting.returncode, 1)
        self.refused("status", "--keys", "client", saying=UNKNOWN)
        self.agents[0].process.send_signal(signal.SIGCONT)
        wait_until(lambda: not self.json("status")["jobs"])
        self.assertEqual(self.names(), [])

    def test_a_revoked_agent_comes_back_with_its_shards(self):
        self.start_ranks(2)
        self.put("w", BULK, "--placement", "shard(0)")
        for reconnecting in False, True:
            listed = self.revoke("agent")
            wait_until(lambda: self.rank_states() == ["down"] * 2)
            self.assertEqual(self.json("tensor", "show", "w")["state"], "unavailable")
            if reconnecting:
                self.stop_server(self.daemon)
                flags = "--state-dir", "state", "--keys", "daemon", "--listen", self.endpoint
                self.start_server("tshardd", *flags)
            for agent in self.agents:
                agent.says(UNKNOWN if reconnecting else "was revoked")
            self.allowed.write_text(listed)
            self.ctl("status", "--wait-ranks", 2)
            self.expect_tensor("w", BULK)

    def test_a_list_that_is_gone_allows_nobody(self):
        self.start_daemon()
        self.allowed.unlink()
        self.refused("status", saying=UNKNOWN)
        self.daemon.says("no key is allowed")
        self.ctl("status", "--daemon", self.local[0])
        flags = "--state-dir", "other", "--keys", "daemon", "--listen", "tcp://127.0.0.1:*"
        self.refused(*flags, program=BUILD / "bin" / "tshardd", saying="daemon/allowed", status=2)


class Files(KeyedTest):
    def test_files_work_as_people_save_them(self):
        self.start_daemon()
        paths = [self.allowed, *(self.folder / "admin").iterdir()]
        texts = [path.read_text() for path in paths]
        for name, edit in {
            "CRLF": lambda text: text.replace("\n", "\r\n"),
            "CR": lambda text: text.replace("\n", "\r"),
            "BOM": lambda text: "\ufeff" + text,
            "blanks": lambda text: "\n " + text.replace(" ", " \t").replace("\n", " \n\n  "),
            "comments": lambda text: text.replace("\n", "# a note\n# another\n"),
            "capitals": str.upper,
            "no last newline": str.rstrip,
        }.items():
            with self.subTest(name):
                for path, text in zip(paths, texts, strict=True):
                    path.write_bytes(edit(text).encode())
                self.keygen("client", name)
                self.ctl("status")
                self.ctl("status", "--keys", name)

    def test_a_faulty_line_is_named_and_allows_nobody(self):
        self.start_daemon()
        key, good = self.keys["client"], f"admin {self.keys['admin']}\r\n"
        for lines, saying in {
            f"clinet {key}": "line 2: it does not start with",
            f"client {key[:-1]}": "line 2: the key is not 64",
            f"client {key}\nadmin {key}\nclient {key}": "line 3: .* another role",
        }.items():
            self.allowed.write_text(good + lines)
            self.refused("status", "--keys", "client", saying=UNKNOWN)
            self.daemon.says(saying)
            self.ctl("status")

    def test_a_damaged_key_is_named_and_not_shown(self):
        self.start_daemon()
        path = self.folder / "admin" / "secret.key"
        text = path.read_text()
        for content, saying in {
            text[:-2].encode(): "secret.key: line 2",
            text.encode("utf-16"): "UTF-16",
            (self.folder / "admin" / "daemon.pub").read_bytes(): '"secret"',
        }.items():
            path.write_bytes(content)
            errors = self.ctl("status", status=1)[1]
            self.assertIn(saying, errors)
            self.assertNotIn(text.split()[-1][:16], errors)
