"""How much of this machine a run uses."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

MEMORY_PER_WORKER = 3 << 30


def usable_cores() -> int:
    """Within CPU affinity and a container's quota."""
    import joblib

    return joblib.cpu_count()


def usable_memory(groups: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> int:
    """Within the limits of a container or a SLURM job, which may stand on any control group above ours."""
    import psutil

    limits, own = [psutil.virtual_memory().available], [Path()]
    with suppress(OSError):
        own += [Path(line.split(":", 2)[2].lstrip("/")) for line in membership.read_text().splitlines()]
    for group in {above for path in own for above in (path, *path.parents)}:
        for file in (groups / group / "memory.max", groups / "memory" / group / "memory.limit_in_bytes"):
            with suppress(OSError, ValueError):
                limits.append(int(file.read_text()))
    return min(limits)


def worker_count() -> int:
    return max(min(usable_cores(), usable_memory() // MEMORY_PER_WORKER), 1)


@dataclass
class Settings:
    processes: int = 1  # that share this machine's cores
    scheduler: str | None = None
    quiet_seconds: float = 8  # before the first line of progress

    @property
    def threads(self) -> int:
        """Jobs at once in this process. A job takes one thread, so results do not depend on this."""
        return max(min(usable_cores(), 2 * worker_count()) // self.processes, 1)


settings = Settings()
_limiting = threading.Lock()


@contextmanager
def single_threaded() -> Iterator[None]:
    if not _limiting.acquire(blocking=False):
        yield  # already so
        return
    import scipy.linalg  # noqa: F401 (limits reach only the libraries that are loaded)
    import torch
    from threadpoolctl import threadpool_limits

    before = torch.get_num_threads()
    try:
        with threadpool_limits(1):
            torch.set_num_threads(1)
            yield
    finally:
        torch.set_num_threads(before)
        _limiting.release()


def uses_gpu() -> bool:
    from ..probes.hardware import device

    return device().type != "cpu"


def release_gpu() -> None:
    import torch

    if torch.accelerator.is_available():
        torch.accelerator.empty_cache()


def hardware_name() -> list[str | None]:
    """Differs wherever the formats that the hardware offers may differ, and needs no torch."""
    import platform

    named = [os.environ.get(name) for name in ("CELLCLAIMS_DEVICE", "CUDA_VISIBLE_DEVICES")]
    return [platform.node(), sys.platform, settings.scheduler and "cluster", *named]
