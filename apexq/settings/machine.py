"""The cores, memory and GPU that this process is really allowed. Quick: torch is not imported."""

import ctypes
import math
import os
import platform
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from apexq.settings.gpu import probe

SHARE_VARIABLE = "APEXQ_RUNS_AT_ONCE"
GPU_SHARE_VARIABLE = "APEXQ_RUNS_PER_GPU"


@dataclass(frozen=True)
class Machine:
    cores: int
    memory_bytes: int
    gpu_bytes: int = 0  # free on the first visible GPU; 0 if torch can use none
    cluster_cores: int | None = None  # that actors may use, if a Ray cluster was joined
    gpu_problem: str = ""  # why torch cannot use a GPU that is there, and the remedy
    gpus: int = 1  # that a sweep divides among its runs; each is taken to be like the first

    @property
    def device(self) -> str:
        return "cuda" if self.gpu_bytes else "cpu"

    def part(self, runs: int) -> "Machine":
        """What each of that many runs gets."""
        cluster = self.cluster_cores and self.cluster_cores // runs
        cores, memory = max(1, self.cores // runs), self.memory_bytes // runs
        return Machine(cores, memory, self.gpu_bytes // -(-runs // self.gpus), cluster, self.gpu_problem)


def share() -> int:
    """The number of runs that divide this machine, and its cluster, among them. A sweep sets it."""
    return int(os.environ.get(SHARE_VARIABLE, 1))


def shares(runs: int, gpus: int) -> dict[str, str]:
    """The environment of each of that many runs."""
    return {SHARE_VARIABLE: str(runs), GPU_SHARE_VARIABLE: str(-(-runs // max(1, gpus)))}


def visible_gpus() -> list[str]:
    """As CUDA_VISIBLE_DEVICES names them, on a machine that has some."""
    if named := os.environ.get("CUDA_VISIBLE_DEVICES"):
        return named.split(",")
    count = ctypes.c_int()
    ctypes.CDLL("libcuda.so.1").cuDeviceGetCount(ctypes.byref(count))
    return [str(number) for number in range(count.value)]


def usable_cpus() -> Collection[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)


def this_machine() -> Machine:
    cores = len(usable_cpus())
    quota, limit = cgroup_limits(Path("/proc/self/cgroup"), Path("/sys/fs/cgroup"))
    memory = int(min(psutil.virtual_memory().total, limit))
    free, total, problem = probe()
    # A sweep's earlier runs have taken their parts of the GPU already.
    on_gpu = int(os.environ.get(GPU_SHARE_VARIABLE, 1))
    part = Machine(max(1, int(min(cores, quota))), memory, 0, None, problem).part(share())
    return replace(part, gpu_bytes=min(total // on_gpu, free))


def idle_seconds() -> float:
    """Of the cores that this process may run on, so far."""
    times = psutil.cpu_times(percpu=True)
    return sum(times[cpu].idle for cpu in usable_cpus() if cpu < len(times))


def keep_freed_memory() -> None:
    """Have glibc reuse large blocks. Otherwise each update faults in its tensors page by page."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, top_pad, mmap_threshold = -1, -2, -3  # from malloc.h
        for option, size in {trim_threshold: 2**31 - 1, top_pad: 2**26, mmap_threshold: 2**30}.items():
            ctypes.CDLL(None).mallopt(option, size)


def cgroup_limits(membership: Path, root: Path) -> tuple[float, float]:
    """The cores and bytes that a container or a batch job may use: the least over its groups."""
    cores = memory = math.inf
    for group in _groups(membership, root):
        quota = _words(group, "cpu.max") or _words(group, "cpu.cfs_quota_us") + _words(
            group, "cpu.cfs_period_us"
        )
        if quota and quota[0].isdigit():
            cores = min(cores, int(quota[0]) / int(quota[1]))
        limit = _words(group, "memory.max") or _words(group, "memory.limit_in_bytes")
        if limit and limit[0].isdigit():
            memory = min(memory, int(limit[0]))
    return cores, memory


def _groups(membership: Path, root: Path) -> Iterator[Path]:
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, path = line.split(":", 2)
        group = Path(path.lstrip("/"))
        yield from (root / controllers / level for level in (group, *group.parents))


def _words(group: Path, name: str) -> list[str]:
    return (group / name).read_text().split() if os.access(group / name, os.R_OK) else []
