"""Two hosts with two agents each, over TCP with keys, and a partition between them.

Each host is a network namespace without a name, so it goes with its last process however the test
ends, and its addresses exist nowhere else. Times are printed, never asserted. For a longer run, set
TSHARD_TEST_PARTITIONS to their number, and TSHARD_TEST_PARTITION_SECONDS to the least that each
lasts."""

import os
import statistics
import subprocess
import time
from pathlib import Path

import numpy as np
from servers import BULK, KeyedTest
from support import PATIENCE, TSHARDCTL, wait_until

PARTITIONS = int(os.environ.get("TSHARD_TEST_PARTITIONS", 1))
PARTITION_SECONDS = float(os.environ.get("TSHARD_TEST_PARTITION_SECONDS", 0))
# Without an IPC namespace of its own, UCX would reach the other host through shared memory.
# It finds the interfaces in /sys, so that is mounted anew.
NAMESPACES = "--net", "--ipc", "--mount"
ADDRESSES = {"a": "192.0.2.1", "b": "192.0.2.2"}
GROUPS = {"all": "0-3", "a": "0,1", "b": "2,3", "across": "3,0"}
# The last step needs every member, and gives each column's sum.
COLUMN_SUMS = "return all_reduce(ones([1, 512]) @ {})"
WEIGHTS = BULK % 251
PHASES = [
    "from the cut to the job's failure",
    "from the healing to four ready ranks",
    "from then to the end of a job on all four",
]


class Hosts(KeyedTest):
    def make_host(self):
        """Gives the command that runs another on it. The host lasts until its input closes."""
        script = "mount -t sysfs sysfs /sys && ip link add name idle type veth peer name idler"
        holder = self.start(*NAMESPACES, "sh", "-c", f"{script} && echo && cat", program="unshare")
        if not holder.stdout.readline():
            reason = holder.stderr.read().strip()
            print(f"\nSKIPPED access.hosts: cannot make a network namespace: {reason}")
            self.skipTest(reason)
        return ["nsenter", *NAMESPACES, "--wd", "--target", str(holder.pid)]

    def ip(self, host, *commands):
        command = [*self.hosts[host], "ip", "-batch", "-"]
        return subprocess.check_output(command, input="\n".join(commands), text=True)

    def make_network(self):
        self.hosts = {host: self.make_host() for host in ADDRESSES}
        self.ip("a", f"link add name wire type veth peer name wire netns {self.hosts['b'][-1]}")
        for host, address in ADDRESSES.items():
            self.ip(
                host, f"address add {address}/24 dev wire", "link set wire up", "link set lo up"
            )
            # As Docker's bridge: up, with the same address on every host, and leading nowhere.
            self.ip(
                host,
                "address add 198.51.100.1/24 dev idle",
                "link set idle up",
                "link set idler up",
            )
        # The kernel takes up to a second to report a carrier, and UCX goes by that.
        wait_until(lambda: all(self.ip(h, "link show").count("state UP") == 3 for h in self.hosts))

    def set_partition(self, cut):
        """Frames go to a hardware address that nobody has, so they vanish without any error."""
        for host, other in ("a", "b"), ("b", "a"):
            neighbour = f"{ADDRESSES[other]} dev wire"
            astray = f"neighbour replace {neighbour} lladdr 02:00:00:00:00:01 nud permanent"
            self.ip(host, astray if cut else f"neighbour delete {neighbour}")

    def bytes_received(self, host):
        counters = Path(f"/proc/{self.hosts[host][-1]}/net/dev").read_text()
        return int(counters.split("wire:")[1].split()[0])

    def start(self, *arguments, program=TSHARDCTL, host="a", **options):
        if program == TSHARDCTL and hasattr(self, "hosts"):
            program, *arguments = *self.hosts[host], program, *arguments
        return super().start(*arguments, program=program, **options)

    def start_hosts(self):
        self.make_network()
        self.start_daemon(host=ADDRESSES["a"], launcher=self.hosts["a"])
        # Only the last is told where to listen, and it has to work out what to advertise.
        for rank, host in enumerate("aabb"):
            flags = ["--node", host] + ["--listen", "tcp://0.0.0.0:*"] * (rank == 3)
            agent = self.start_agent(f"{host}{rank}", *flags, launcher=self.hosts[host])
            agent.says(f"serves data at tcp://{ADDRESSES[host]}:")
            agent.says(f"is rank {rank}")
        for name, ranks in GROUPS.items():
            self.ctl("group", "create", name, "--ranks", ranks)
            self.put(f"w_{name}", WEIGHTS, "--group", name, "--placement", "shard(0)")

    def expect_group_works(self, name, **options):
        results = self.json("submit", "-e", COLUMN_SUMS.format(f"w_{name}"), **options)["results"]
        np.testing.assert_array_equal(results[0]["data"], WEIGHTS.sum(0, keepdims=True))

    def partition(self):
        """Gives the seconds that PHASES names."""
        self.set_partition(True)
        cut = time.monotonic()
        job = self.start("submit", "-e", COLUMN_SUMS.format("w_all"))
        errors = job.communicate(timeout=PATIENCE)[1]
        failed = time.monotonic() - cut
        self.assertEqual(job.returncode, 1, errors)
        self.assertRegex(errors, r"rank [23] \(b")
        self.assertNotRegex(errors, r"rank [01]\b")

        wait_until(lambda: self.rank_states() == ["ready", "ready", "down", "down"])
        self.assertEqual(self.json("tensor", "show", "w_b")["state"], "unavailable")
        self.refused("submit", "-e", COLUMN_SUMS.format("w_across"), saying=r"rank 3 \(b")
        self.expect_group_works("a")
        self.expect_tensor("w_a", WEIGHTS)
        time.sleep(max(0, cut + PARTITION_SECONDS - time.monotonic()))

        self.set_partition(False)
        healed = time.monotonic()
        self.ctl("status", "--wait-ranks", 4)
        back = time.monotonic()
        self.expect_group_works("all")
        return failed, back - healed, time.monotonic() - back

    def expect_everything_works(self):
        for name in GROUPS:
            self.expect_group_works(name, host="b")
            self.expect_tensor(f"w_{name}", WEIGHTS)
        before = self.bytes_received("b")
        self.ctl("submit", "-e", 'store moved = reshard(w_a, shard(1), group="b")')
        self.assertGreater(self.bytes_received("b") - before, WEIGHTS.nbytes)
        self.expect_tensor("moved", WEIGHTS)
        self.ctl("submit", "-e", "store w_all = all_to_all(all_to_all(w_all, dim=1), dim=0)")

    def test_an_interface_that_was_down_at_first_is_used_later(self):
        self.make_network()
        self.ip("b", "link set idle down")
        self.start_daemon(host=ADDRESSES["a"], launcher=self.hosts["a"])
        # Two nodes on one host, which share no memory and so need the interface.
        for node in "xy":
            launcher = [*self.hosts["b"], "unshare", "--ipc"]
            self.start_agent(node, "--node", node, "--interface", "idle", launcher=launcher)
        self.ctl("status", "--wait-ranks", 2)
        self.refused("submit", "-e", "barrier()", saying="--interface")
        self.ip("b", "link set idle up")
        wait_until(lambda: "state UP" in self.ip("b", "link show idle"))
        self.ctl("submit", "-e", "barrier()")

    def start_behind_slow_link(self, sender, rate):
        """Eight ranks on host a. The sender's queue holds more than a heartbeat's time-out of
        bytes, as a bloated router's does."""
        self.make_network()
        self.start_daemon(host=ADDRESSES["a"], launcher=self.hosts["a"])
        for rank in range(8):
            self.start_agent(f"a{rank}", "--node", "a", launcher=self.hosts["a"])
        self.ctl("status", "--wait-ranks", 8)
        shape = f"qdisc add dev wire root tbf rate {rate} burst 64kb limit 64mb\n"
        subprocess.check_output([*self.hosts[sender], "tc", "-batch", "-"], input=shape, text=True)

    def test_a_get_over_a_slow_link_completes(self):
        self.start_behind_slow_link("a", "40mbit")
        table = np.arange(8 << 20, dtype=np.int32).reshape(4096, -1)
        self.put("table", table, "--placement", "shard(0)")
        self.ctl("get", "table", "-o", "got.npy", host="b")
        np.testing.assert_array_equal(np.load(self.folder / "got.npy"), table)
        self.assertGreater(self.bytes_received("b"), table.nbytes)

    def test_a_put_over_a_slow_link_completes(self):
        self.start_behind_slow_link("b", "1mbit")
        table = np.arange(1 << 18, dtype=np.int32).reshape(1024, -1)
        np.save(self.folder / "table.npy", table)
        self.ctl("put", "table", "table.npy", "--placement", "shard(0)", host="b")
        self.expect_tensor("table", table)

    def test_jobs_subgroups_a_partition_and_its_healing(self):
        self.start_hosts()
        self.expect_everything_works()
        times = []
        for _ in range(PARTITIONS):
            times.append(self.partition())
            self.expect_everything_works()
        for label, seconds in zip(PHASES, zip(*times, strict=True), strict=True):
            figures = f"median {statistics.median(seconds):.2f} s, longest {max(seconds):.2f} s"
            print(f"\n{len(seconds)} partition(s), {label}: {figures}")
