"""What /proc says of a process."""

import re
import time
from pathlib import Path


def status_bytes(pid, field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])


def resident_bytes(pids):
    """Gives the largest process's resident bytes, libraries and shared memory included."""
    return max(status_bytes(pid, "VmRSS") for pid in pids)


def peak_bytes(pids):
    """Gives the most that any process has had resident, since it started or reset_peaks()."""
    return max(status_bytes(pid, "VmHWM") for pid in pids)


def reset_peaks(pids):
    for pid in pids:
        Path(f"/proc/{pid}/clear_refs").write_text("5")


def cpu_seconds(pid):
    """Counts all threads of the process. The clock's id is what clock_getcpuclockid() gives."""
    return time.clock_gettime(~pid << 3 | 2)


def cpu_shares(pids, seconds):
    """Gives the part of one core that each process uses in the coming seconds."""
    before = [cpu_seconds(pid) for pid in pids]
    time.sleep(seconds)
    return [(cpu_seconds(pid) - used) / seconds for pid, used in zip(pids, before, strict=True)]
