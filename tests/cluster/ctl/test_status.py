"""`status` for a large cluster, and across a restart of the daemon."""

import fcntl
import os
import pty
import re
import struct
import termios

from model import GOODBYE, DaemonTest
from support import PATIENCE, parse_json, wait_until

AGE = r"[\d.]+ (us|ms|s|min)"


class Status(DaemonTest):
    def screen(self, rows=24, columns=80):
        """What a terminal of that size is sent, after checking that none of it scrolls away."""
        outside, inside = pty.openpty()
        self.addCleanup(os.close, outside)
        fcntl.ioctl(inside, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))
        process = self.start("status", stdout=inside)
        os.close(inside)
        text = re.sub(r"\x1b\[[\d;]*m|\r", "", self.read_terminal(outside).decode())
        self.assertEqual(process.wait(PATIENCE), 0)
        height = sum(max(1, -(-len(line) // columns)) for line in text.splitlines())
        self.assertLess(height, rows, text)
        return text

    def test_512_ranks_fit_a_screen_whatever_is_wrong(self):
        self.start_daemon()
        agents = [
            self.model(r, f"gpu{r // 8:02}", f"cuda:{r % 8}", (80 << 30) - (r << 20))
            for r in range(512)
        ]
        screen = self.screen()
        self.assertRegex(screen, r"^512 of 512 ranks ready on 64 nodes")
        self.assertRegex(screen, r"\n0-511 +gpu\[00-63\] +cuda:0-7 +ready ")

        self.ctl("group", "create", "pair", "--ranks", "100-101")
        job = self.detach("store head = ones([2, 10000000000], placement=shard(0))", "-g", "pair")
        agents[100].run()
        agents[101].run()
        self.ctl("job", "wait", job)
        self.ctl("group", "create", "full", "--ranks", "300")
        job = self.detach("store big = ones([20000000000])", "-g", "full")
        agents[300].run()
        self.ctl("job", "wait", job)
        self.ctl("node", "drain", "gpu63")
        agents[101].send(GOODBYE, {})
        agents[57].close()
        self.await_down(2)
        screen = self.screen(rows=40, columns=120)
        self.assertRegex(screen, r"\n300 +gpu37 +cuda:4 +ready .* 93%")
        self.assertRegex(screen, rf"\n504-511 +gpu63 +cuda:0-7 +drained {AGE} ")
        self.assertRegex(screen, rf"\n57 +gpu07 +cuda:1 +down +{AGE} +disconnected")
        self.assertRegex(screen, rf"\npair +100-101 +unavailable +1 +{AGE} +rank 101 .* shut down")
        self.assertRegex(screen, rf'\n"head" lost for {AGE}: .*rank 101')

        for rank in range(3, 280, 7):
            agents[rank].close()
        for number in range(12):
            self.ctl("group", "create", f"team{number}", "--ranks", f"{number},{400 + number}")
            self.detach("store sum = ones([2], placement=shard(0))", "-g", "full")
        self.await_down(41)
        screen = self.screen()
        self.assertRegex(screen, rf"down +{AGE} +disconnected")
        self.assertRegex(screen, r"and \d+ more: see `tshardctl group list`")
        self.assertRegex(self.screen(rows=60), rf"queued .* {AGE} .*waiting for job")
        self.assertIn('"head" lost', screen)
        self.assertIn("93%", screen)
        self.assertLess(len(self.ctl("status")[0].splitlines()), 24)
        self.assertEqual(len(re.findall(r" rank-\d+ ", self.ctl("status", "--all")[0])), 512)

    def test_ranks_that_do_not_fit_are_still_named(self):
        self.start_daemon()
        for rank in range(30):
            self.model(rank, f"host-{chr(97 + rank % 26)}", memory=1 << (rank + 10))
        shown = re.search(r"\n(\d+) .*\nand ranks (\d+)-29: see", self.screen())
        self.assertEqual(int(shown[1]) + 1, int(shown[2]))

    def test_watch_goes_on_when_the_daemon_restarts(self):
        self.start_daemon()
        agent = self.model(0, "a")
        watch = self.start("status", "--watch", "--json")
        self.assertEqual(parse_json(watch.stdout.readline())["ranks"][0]["state"], "ready")
        self.stop_daemon(self.daemon)
        agent.close()
        self.assertIn("daemon", watch.stderr.readline())
        self.start_daemon()
        wait_until(lambda: "before the daemon started" in watch.stdout.readline())
