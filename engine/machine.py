"""Finds the cores, memory and GPU of this machine, and how much of them a run may use.

Libraries are imported only where they are needed, as a run from the cache should start fast.
"""

import os
import platform
import shutil
import sys
from contextlib import suppress
from pathlib import Path

MEMORY_PER_WORKER = 3 << 30  # bytes for each process
THREADS_PER_WORKER = 2  # that fit in that memory

GPU_DEVICE_FILES = ("/dev/nvidiactl", "/dev/kfd")  # of NVIDIA's driver and of AMD's


def count_workers() -> int:
    """Gives the number of worker processes that the cores and the memory allow."""
    return max(min(count_usable_cores(), measure_usable_memory() // MEMORY_PER_WORKER), 1)


def count_available_threads() -> int:
    """Gives the number of calls that this process makes at once.

    Each call takes one thread, so no result depends on this number. The processes of pytest-xdist
    share the machine equally.
    """
    processes = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1))
    machine_threads = min(count_usable_cores(), THREADS_PER_WORKER * count_workers())
    return max(machine_threads // processes, 1)


def count_usable_cores() -> int:
    """Counts the cores within this process's CPU affinity and its container's quota."""
    import joblib

    return joblib.cpu_count()


def measure_usable_memory(
    cgroup_root: Path = Path("/sys/fs/cgroup"), membership_file: Path = Path("/proc/self/cgroup")
) -> int:
    """Gives the bytes of memory that are available, within any limit on this process.

    A limit may come from `ulimit -v`, or from the control group of a container or a SLURM job.
    """
    import psutil

    limits = [psutil.virtual_memory().available]

    # Not every system can limit the address space. An unlimited one reads as a negative number.
    address_space = getattr(psutil, "RLIMIT_AS", None)
    if address_space is not None:
        soft_limit, _ = psutil.Process().rlimit(address_space)
        if soft_limit > 0:
            limits.append(max(soft_limit - psutil.Process().memory_info().vms, 0))

    for group in _find_control_groups(membership_file):
        version_2_file = cgroup_root / group / "memory.max"
        version_1_file = cgroup_root / "memory" / group / "memory.limit_in_bytes"
        for file in (version_2_file, version_1_file):
            with suppress(OSError, ValueError):  # it may be missing, or say "max"
                limits.append(int(file.read_text()))
    return min(limits)


def _find_control_groups(membership_file: Path) -> set[Path]:
    """Finds this process's control groups and all above them, as a limit may stand on any."""
    groups = {Path()}
    with suppress(OSError):
        for line in membership_file.read_text().splitlines():
            _, _, path = line.split(":", maxsplit=2)
            group = Path(path.lstrip("/"))
            groups.update([group, *group.parents])
    return groups


def uses_gpu() -> bool:
    """Says whether torch works on a GPU here. This imports torch."""
    from .hardware import choose_device

    return choose_device().type != "cpu"


def release_gpu() -> None:
    """Gives back the GPU memory that torch holds but does not use."""
    from .hardware import empty_cache

    empty_cache()


def guess_local_device() -> str:
    """Names the kind of device that torch will choose, without taking seconds to import it."""
    requested = os.environ.get("CELLCLAIMS_DEVICE")
    if requested:
        kind, _, _ = requested.partition(":")
        return kind
    if sys.platform == "darwin":
        return "mps" if platform.machine() == "arm64" else "cpu"

    has_gpu = bool(shutil.which("nvidia-smi")) or any(map(os.path.exists, GPU_DEVICE_FILES))
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return "cuda" if has_gpu and not is_hidden else "cpu"


def identify_hardware(is_on_cluster: bool) -> list[str | None]:
    """Identifies the hardware for the key of a call, without importing torch.

    The result differs wherever the number formats that the hardware offers may differ.
    """
    return [
        platform.node(),
        sys.platform,
        "cluster" if is_on_cluster else None,
        os.environ.get("CELLCLAIMS_DEVICE"),
        os.environ.get("CUDA_VISIBLE_DEVICES"),
    ]
