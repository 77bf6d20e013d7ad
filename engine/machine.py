"""How much of this machine a run uses."""

import os
import platform
import shutil
import sys
from contextlib import suppress
from pathlib import Path

MEMORY_PER_WORKER = 3 << 30


def usable_cores() -> int:
    """Within CPU affinity and a container's quota."""
    import joblib

    return joblib.cpu_count()


def usable_memory(
    groups: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")
) -> int:
    """Within the limits of a container or a SLURM job, which may stand on any control group above ours."""
    import psutil

    limits, ours = [psutil.virtual_memory().available], [Path()]
    address_space = getattr(psutil, "RLIMIT_AS", None)  # ulimit -v, where the system has it
    most = 0 if address_space is None else psutil.Process().rlimit(address_space)[0]
    if most > 0:
        limits.append(max(most - psutil.Process().memory_info().vms, 0))
    with suppress(OSError):
        ours += [
            Path(line.split(":", 2)[2].lstrip("/")) for line in membership.read_text().splitlines()
        ]
    for group in {above for path in ours for above in (path, *path.parents)}:
        for file in (
            groups / group / "memory.max",
            groups / "memory" / group / "memory.limit_in_bytes",
        ):
            with suppress(OSError, ValueError):
                limits.append(int(file.read_text()))
    return min(limits)


def worker_count() -> int:
    return max(min(usable_cores(), usable_memory() // MEMORY_PER_WORKER), 1)


def available_threads() -> int:
    """Gives the calls that this process makes at once. Each takes one thread, so results do not depend on this."""
    processes = int(
        os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1)
    )  # that share this machine's cores
    return max(min(usable_cores(), 2 * worker_count()) // processes, 1)


def uses_gpu() -> bool:
    from ..probes.hardware import device

    return device().type != "cpu"


def release_gpu() -> None:
    from ..probes.hardware import empty_cache

    empty_cache()


def local_device() -> str:
    """The kind of device that torch will choose here, told without the seconds that importing it takes."""
    if named := os.environ.get("CELLCLAIMS_DEVICE"):
        return named.partition(":")[0]
    if sys.platform == "darwin":
        return "mps" if platform.machine() == "arm64" else "cpu"
    has_card = bool(shutil.which("nvidia-smi")) or any(
        map(os.path.exists, ("/dev/nvidiactl", "/dev/kfd"))
    )
    return (
        "cuda" if has_card and os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1") else "cpu"
    )


def hardware_name(is_on_cluster: bool) -> list[str | None]:
    """Differs wherever the formats that the hardware offers may differ, and needs no torch."""
    named = [os.environ.get(name) for name in ("CELLCLAIMS_DEVICE", "CUDA_VISIBLE_DEVICES")]
    return [platform.node(), sys.platform, "cluster" if is_on_cluster else None, *named]
