"""What the daemon and the agent tell systemd, heard on a socket of the test's own."""

import contextlib
import os
import socket
import threading

from support import BUILD, PATIENCE, CommandTest, wait_until

PING = b"WATCHDOG=1"


class Service:
    """Its log is a pipe, so that the test can make its next line block."""

    def __init__(self, test, name, program, *flags, watchdog="400000"):
        self.heard = []
        path = str(test.folder / f"{name}.notify")
        listener = test.enterContext(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        listener.bind(path)
        thread = threading.Thread(target=self.listen, args=[listener])
        thread.start()
        test.addCleanup(thread.join)
        test.addCleanup(listener.sendto, b"", path)

        self.log = test.folder / f"{name}.log"
        os.mkfifo(self.log)
        self.pipe = os.open(self.log, os.O_RDWR | os.O_NONBLOCK)
        test.addCleanup(os.close, self.pipe)
        env = {k: v for k, v in test.env.items() if not k.startswith("WATCHDOG_")}
        env |= {"NOTIFY_SOCKET": path} | ({"WATCHDOG_USEC": watchdog} if watchdog else {})
        with self.log.open("w") as log:
            self.process = test.start(*flags, program=BUILD / "bin" / program, env=env, stderr=log)
        wait_until(lambda: self.heard or self.process.poll() is not None)

    def listen(self, listener):
        while message := listener.recv(4096):
            self.heard.append(message)

    def wait_for_pings(self, count):
        wanted = self.heard.count(PING) + count
        wait_until(lambda: self.heard.count(PING) >= wanted)

    def fill_log(self):
        with contextlib.suppress(BlockingIOError):
            while os.write(self.pipe, b"\n"):
                pass

    def empty_log(self):
        with contextlib.suppress(BlockingIOError):
            while os.read(self.pipe, 1 << 16):
                pass


class NotifyTest(CommandTest):
    def daemon(self, name, **options):
        flags = "--listen", f"ipc://{self.folder}/{name}.sock", "--state-dir", name
        return Service(self, name, "tshardd", *flags, **options)

    def agent(self, name, **options):
        """Its daemon is absent, which must not make systemd give up on it."""
        flags = "--device", "cpu", "--threads", 1, "--name", name
        flags += "--listen", f"ipc://{self.folder}/{name}.sock"
        return Service(self, name, "tshard-agent", *flags, **options)

    def check_life(self, service):
        self.assertEqual(service.heard[:1], [b"READY=1"])
        service.wait_for_pings(2)
        clock = self.daemon("clock")

        def is_silent():
            before = len(service.heard)
            clock.wait_for_pings(3)
            return len(service.heard) == before

        # The loop logs the signal, and is stuck there while the other threads go on.
        service.fill_log()
        service.process.terminate()
        wait_until(is_silent)
        self.assertIsNone(service.process.poll())
        self.assertNotIn(b"STOPPING=1", service.heard)

        service.empty_log()
        self.assertEqual(service.process.wait(PATIENCE), 0)
        wait_until(lambda: b"STOPPING=1" in service.heard)

    def test_the_daemon_is_ready_then_pings_unless_stuck_then_stops(self):
        self.check_life(self.daemon("daemon"))

    def test_an_agent_is_ready_then_pings_unless_stuck_then_stops(self):
        self.check_life(self.agent("agent"))

    def test_a_ready_daemon_answers_and_without_a_watchdog_does_not_ping(self):
        daemon = self.daemon("daemon", watchdog=None)
        self.ctl("status", "--daemon", f"ipc://{self.folder}/daemon.sock")
        daemon.process.terminate()
        wait_until(lambda: b"STOPPING=1" in daemon.heard)
        self.assertEqual(daemon.heard, [b"READY=1", b"STOPPING=1"])

    def test_a_daemon_that_cannot_start_is_never_ready(self):
        (self.folder / "daemon").touch()
        daemon = self.daemon("daemon")
        self.assertEqual(daemon.process.wait(PATIENCE), 2)
        self.assertEqual(daemon.heard, [])

    def test_a_daemon_that_waits_says_for_what_and_is_ready_only_afterwards(self):
        (self.folder / "daemon").symlink_to("disk")
        daemon = self.daemon("daemon", watchdog=None)
        self.assertRegex(daemon.heard[0], b"^STATUS=Waiting: --state-dir daemon: No such")
        (self.folder / "disk").mkdir()
        wait_until(lambda: daemon.heard[1:] == [b"READY=1\nSTATUS="])
