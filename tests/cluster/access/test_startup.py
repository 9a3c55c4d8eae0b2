"""A start that fails stops for good on a wrong setting, and waits for what may yet appear."""

import shutil

from servers import BULK, KeyedTest
from support import BUILD, PATIENCE

FOR_GOOD, TO_BE_RESTARTED = 2, 1  # exit statuses, as the units read them
ADDRESS = "192.0.2.1"


class Startup(KeyedTest):
    def expect_exits(self, program, common, cases, status):
        for *flags, cause in cases:
            with self.subTest(flags):
                flags = *common, *flags
                self.refused(*flags, program=BUILD / "bin" / program, saying=cause, status=status)

    def test_a_wrong_setting_stops_the_daemon_for_good(self):
        (self.folder / "file").touch()
        tcp = "--listen", "tcp://127.0.0.1:*"
        common = "--state-dir", "state", "--listen", "ipc://daemon.sock"
        cases = [
            (*tcp, "--keys", "absent", "cannot read absent"),
            (*tcp, "--keys", "agent", "needs its own keys folder"),
            ("--insecure", "--listen", "tcp://nosuch0:7400", "cannot listen on"),
            ("--insecure", "--listen", "tcp://127.0.0.1:port", "cannot listen on"),
            ("--listen", "ipc://absent/daemon.sock", "cannot listen on"),
            ("--listen", "ipc://file", "not a socket"),
            ("--state-dir", "file", "Not a directory"),
            ("--state-dir", "file/state", "Not a directory"),
            ("--state-dir", "", "--state-dir is needed"),
        ]
        self.expect_exits("tshardd", common, cases, FOR_GOOD)

    def test_a_wrong_setting_stops_an_agent_for_good(self):
        self.start_daemon()
        shutil.copytree(self.folder / "agent", self.folder / "spoiled")
        (self.folder / "spoiled/daemon.pub").write_text("nonsense")
        cases = [
            ("--keys", "absent", "cannot read absent"),
            ("--keys", "spoiled", "must have one line"),
            ("--interface", "nosuch0", "no network interface"),
            ("--device", "cuda:0", "--interface", "nosuch0", "no network interface"),
            ("--device", "gpu", "--device must be"),
            ("--name", "latin-\udce9", "the daemon refused this agent"),
            ("--data-dir", "daemon/allowed", "Not a directory"),
            ("--listen", "ipc://absent/data.sock", "cannot listen on"),
            ("--listen", "tcp://127.0.0.1:port", "cannot listen on"),
            ("--daemon", "tcp://127.0.0.1:port", "cannot connect to"),
        ]
        common = "--device", "cpu", "--keys", "agent"
        self.expect_exits("tshard-agent", common, cases, FOR_GOOD)
        self.env["TSHARD_MODULE_DIR"] = "."
        self.expect_exits("tshard-agent", common, [("is not installed",)], FOR_GOOD)
        (self.folder / "tshard-cpu.so").touch()
        self.expect_exits("tshard-agent", common, [("cannot load",)], FOR_GOOD)

    def test_what_a_predecessor_still_holds_is_tried_again(self):
        self.start_daemon()
        cases = [
            ("--listen", "ipc://other.sock", "--state-dir", "state", "another tshardd"),
            ("--listen", self.endpoint, "in use"),
            ("--listen", self.local[0], "another process"),
        ]
        common = "--keys", "daemon", "--state-dir", "other"
        self.expect_exits("tshardd", common, cases, TO_BE_RESTARTED)

    def start_on_disk(self, **options):
        """Starts a daemon and an agent whose folders are on "disk", and sees both wait."""
        self.env["TSHARD_DAEMON"] = endpoint = f"ipc://{self.folder}/daemon.sock"
        self.daemon = self.start_server(
            "tshardd", "--listen", endpoint, "--state-dir", "disk/state", **options
        )
        self.agent = self.start_agent("agent", "--data-dir", "disk", **options)
        self.daemon.says("--state-dir.*disk.*waiting")
        self.agent.says("--data-dir disk.*waiting")

    def expect_files_work(self):
        self.daemon.says("is ready")
        self.ctl("status", "--wait-ranks", 1)
        self.put("w", BULK)
        self.ctl("save", "disk/w.safetensors", "w")
        self.ctl("submit", "-e", "store w = zeros(1)")
        self.ctl("load", "disk/w.safetensors")
        self.expect_tensor("w", BULK)

    def test_folders_that_are_missing_are_waited_for(self):
        self.start_on_disk()
        (self.folder / "elsewhere").mkdir()
        (self.folder / "disk").symlink_to("elsewhere")
        self.expect_files_work()

    def test_a_signal_ends_the_wait(self):
        self.start_on_disk()
        for server in self.daemon, self.agent:
            server.process.terminate()
            self.assertEqual(server.process.wait(PATIENCE), 0)

    def test_nothing_is_written_under_a_mount_that_is_still_to_come(self):
        (self.folder / "disk").mkdir()
        (self.folder / "fstab").write_text(
            f"tmpfs {self.folder}/disk tmpfs nofail 0 0\ntmpfs {self.folder} tmpfs noauto 0 0\n"
        )
        host = self.private_host("mount --bind fstab /etc/fstab")
        self.start_on_disk(launcher=host)
        self.run_on(host, "mount", "-t", "tmpfs", "tmpfs", "disk")
        self.expect_files_work()
        self.assertEqual(list((self.folder / "disk").iterdir()), [])

    def test_the_network_is_waited_for_and_then_decides_the_interface(self):
        host = self.private_host("mount -t sysfs sysfs /sys; ip link set lo up", "--net")
        local, self.env["TSHARD_DAEMON"] = "ipc://daemon.sock", f"tcp://{ADDRESS}:7400"
        flags = "--state-dir", "state", "--keys", "daemon", "--listen", local
        daemon = self.start_server("tshardd", *flags, self.env["TSHARD_DAEMON"], launcher=host)
        agent = self.start_agent("agent", launcher=host)
        daemon.says("cannot listen on tcp.*waiting")
        agent.says("no route.*waiting")
        script = f"""ip link add name wire type veth peer name end; ip link set end up
            ip link set wire up; ip address add {ADDRESS}/24 dev wire"""
        self.run_on(host, "sh", "-ec", script)
        agent.says("is rank 0")
        report = self.start("doctor", "--daemon", local).communicate(timeout=PATIENCE)[0]
        self.assertRegex(report, "interfaces +rank 0: wire ")
