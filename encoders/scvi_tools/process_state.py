"""Keeping scvi-tools' effects on the process to one model's run.

scvi-tools and Lightning seed the global random generators, and change environment variables,
loggers and signal handlers. A program that calls cellclaims should find all of these as it left
them.
"""

import logging
import os
import random
import signal
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import torch

NOISY_LOGGERS = ("scvi", "lightning.pytorch", "lightning.fabric")
TERMINATED_EXIT_CODE = 128 + signal.SIGTERM  # by the convention of shells

# scvi-tools draws from the global generators, so only one thread may run it at a time.
_scvi_lock = threading.Lock()


@contextmanager
def isolate_scvi(seed: int) -> Iterator[None]:
    """Seeds scvi-tools and hides its messages, and afterwards restores the state of the process.

    Import scvi only within this, as the import itself sets variables and loggers.
    """
    try:
        with _scvi_lock, warnings.catch_warnings(action="ignore"), ExitStack() as undo:
            _remember_process_state(undo)
            callers_levels = _get_log_levels()
            import scvi

            # Loggers that the import has made go back to the level that it gave them.
            undo.callback(_set_log_levels, _get_log_levels() | callers_levels)
            undo.callback(setattr, scvi.settings, "seed", scvi.settings.seed)

            _set_log_levels(dict.fromkeys(NOISY_LOGGERS, logging.ERROR))
            scvi.settings.seed = seed
            yield
    except SystemExit as system_exit:
        # Lightning answers Ctrl-C and SIGTERM by exiting, and for SIGTERM with the code of success.
        if isinstance(system_exit.__context__, KeyboardInterrupt):
            raise KeyboardInterrupt from None
        signal.raise_signal(signal.SIGTERM)  # the process's own handler is back by this point
        raise SystemExit(TERMINATED_EXIT_CODE) from None


def _remember_process_state(undo: ExitStack) -> None:
    """Makes `undo` restore the environment, the generators, cuDNN's flags and signal handlers."""
    undo.callback(_set_environment, dict(os.environ))
    undo.callback(random.setstate, random.getstate())
    undo.callback(np.random.set_state, np.random.get_state())

    # Setting torch's seed reaches every GPU, so all of their generators are kept.
    gpu_type = "mps" if torch.backends.mps.is_available() else "cuda"
    gpus = range(getattr(torch, gpu_type).device_count())
    undo.enter_context(torch.random.fork_rng(gpus, device_type=gpu_type))

    for flag in ("deterministic", "benchmark"):
        undo.callback(setattr, torch.backends.cudnn, flag, getattr(torch.backends.cudnn, flag))

    # Only the main thread may set a handler, and one that was not set from Python reads as None.
    if threading.current_thread() is threading.main_thread():
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            handler = signal.getsignal(signal_number)
            if handler is not None:
                undo.callback(signal.signal, signal_number, handler)


def _set_environment(variables: dict[str, str]) -> None:
    for name in os.environ.keys() - variables.keys():
        del os.environ[name]
    os.environ.update(variables)


def _get_log_levels() -> dict[str, int]:
    loggers = [logging.root, *logging.root.manager.loggerDict.values()]
    return {logger.name: logger.level for logger in loggers if isinstance(logger, logging.Logger)}


def _set_log_levels(levels: dict[str, int]) -> None:
    for name, level in levels.items():
        logger = logging.getLogger(name)
        if logger.level != level:
            logger.setLevel(level)
