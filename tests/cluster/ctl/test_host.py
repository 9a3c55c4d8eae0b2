"""What dev, the agent and doctor make of their host, whose limits and cards are mocks here."""

import os
from pathlib import Path

from support import BUILD, TSHARDCTL, CommandTest, parse_json

GIB = 1 << 30
DEV = [TSHARDCTL, "dev", "--device", "cpu"]


class Limits(CommandTest):
    def setUp(self):
        super().setUp()
        # Whichever version the kernel has, the top of the tree is above this process.
        self.host = self.private_host(f"""
            cd /sys/fs/cgroup; mount -t tmpfs tmpfs .; cd /sys/fs/cgroup; mkdir memory cpu
            echo {2 * GIB} | tee memory.max >memory/memory.limit_in_bytes
            echo 150000 100000 >cpu.max
            echo 150000 >cpu/cpu.cfs_quota_us; echo 100000 >cpu/cpu.cfs_period_us
            cd {self.folder}""")

    def resources(self, *dev_flags, then=""):
        script = f"{then}\n{TSHARDCTL} doctor --json"
        report = parse_json(self.run_on(self.host, *DEV, *dev_flags, "--", "sh", "-c", script)[0])
        return [finding for finding in report["findings"] if finding["check"] == "resources"]

    def test_dev_shares_out_what_the_cgroup_allows(self):
        for agents in 1, 4:
            output = self.run_on(self.host, *DEV, "-n", agents, TSHARDCTL, "status", "--json")[0]
            offered = [rank["memory_limit"] for rank in parse_json(output)["ranks"]]
            self.assertEqual(len(offered), agents)
            self.assertAlmostEqual(sum(offered), 0.8 * 2 * GIB, delta=1000)

    def test_by_default_no_agent_has_more_threads_or_memory_than_that(self):
        agent = f"{BUILD}/bin/tshard-agent --device cpu --name plain --node localhost"
        (finding,) = self.resources(
            "-n", 1, then=f"{agent} & {TSHARDCTL} status --wait-ranks 2 >&2"
        )
        self.assertEqual((finding["severity"], finding["ranks"]), ("ok", [0, 1]))
        self.assertRegex(finding["text"], r"2(\.0+)? GiB and 1 core$")

    def test_doctor_warns_of_a_flag_that_asks_for_more(self):
        for flag, value in ("--memory", "3GiB"), ("--threads", 2):
            (finding,) = self.resources("-n", 1, flag, value)
            self.assertEqual(finding["severity"], "warning")
            self.assertIn(flag, finding["fix"])


class Cards(CommandTest):
    def host_with(self, *cards):
        """Each card is a vendor and a class. CUDA can use none of them."""
        if any(map(os.path.exists, ["/dev/nvidiactl", "/dev/nvgpu", "/usr/lib/wsl"])):
            self.skip("this host's own GPU cannot be hidden")
        self.env["CUDA_VISIBLE_DEVICES"] = ""
        for number, (vendor, kind) in enumerate(cards):
            card = self.folder / f"bus/pci/devices/{number}"
            card.mkdir(parents=True)
            (card / "vendor").write_text(f"{vendor:#06x}\n")
            (card / "class").write_text(f"{kind:#08x}\n")
        return self.private_host("mount --bind bus /sys/bus")

    def test_a_host_without_an_nvidia_gpu_hears_nothing_of_cuda(self):
        # Intel's graphics, and a USB controller from NVIDIA.
        host = self.host_with((0x8086, 0x030000), (0x10DE, 0x0C0330))
        self.assertEqual(self.run_on(host, TSHARDCTL, "dev", "true"), ("", ""))

    def test_a_host_with_a_gpu_that_cannot_be_used_is_told_why(self):
        host = self.host_with((0x8086, 0x030000), (0x10DE, 0x030200))
        errors = self.run_on(host, TSHARDCTL, "dev", "true")[1]
        self.assertRegex(errors, r"2 agents on the CPU, because .*cuda")

    def test_an_agent_is_restarted_for_a_driver_only_if_there_is_a_gpu(self):
        self.env.update(TSHARD_MODULE_DIR=str(BUILD / "tests/standin"), TSHARD_STANDIN_DEVICES="0")
        if not Path(self.env["TSHARD_MODULE_DIR"]).exists():
            self.skip("no CUDA toolkit")
        host = self.host_with((0x10DE, 0x030200))
        agent = BUILD / "bin/tshard-agent", "--device", "cuda:0"
        self.run_on(host, *agent, status=1)
        (self.folder / "bus/pci/devices/0/vendor").write_text("0x8086\n")
        self.run_on(host, *agent, status=2)


class WorkingFolder(CommandTest):
    def test_no_library_and_no_setting_is_taken_from_it(self):
        for name in "libzmq.so.5", "libjansson.so.4", "libucp.so.0", "libgomp.so.1":
            (self.folder / name).write_text("not a library")
        (self.folder / "ucx.conf").write_text(f"UCX_LOG_FILE={self.folder}/heeded\n")
        self.start_cluster(2)
        self.ctl("submit", "-e", "barrier()")
        self.assertFalse((self.folder / "heeded").exists())
