"""scvi-tools and Lightning seed and configure the whole process. Here that lasts for one model's run."""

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

_one_at_a_time = threading.Lock()  # scvi-tools draws from the global generators


@contextmanager
def seeded_scvi(seed: int) -> Iterator[None]:
    """Import scvi only within this: the import itself sets variables and loggers."""
    try:
        with _one_at_a_time, warnings.catch_warnings(action="ignore"), ExitStack() as undo:
            _remember_process(undo)
            callers_levels = _levels()
            import scvi

            undo.callback(_set_levels, _levels() | callers_levels)
            undo.callback(setattr, scvi.settings, "seed", scvi.settings.seed)
            _set_levels(
                dict.fromkeys(("scvi", "lightning.pytorch", "lightning.fabric"), logging.ERROR)
            )
            scvi.settings.seed = seed
            yield
    except (
        SystemExit
    ) as stop:  # Lightning's answer to Ctrl-C and to SIGTERM, for which its code is 0
        if isinstance(stop.__context__, KeyboardInterrupt):
            raise KeyboardInterrupt from None
        signal.raise_signal(signal.SIGTERM)  # now that the process's own handler is back
        raise SystemExit(128 + signal.SIGTERM) from None


def _remember_process(undo: ExitStack) -> None:
    undo.callback(_set_environment, dict(os.environ))
    undo.callback(random.setstate, random.getstate())
    undo.callback(np.random.set_state, np.random.get_state())
    cards = "mps" if torch.backends.mps.is_available() else "cuda"  # a seed reaches every one
    undo.enter_context(
        torch.random.fork_rng(range(getattr(torch, cards).device_count()), device_type=cards)
    )
    for flag in ("deterministic", "benchmark"):
        undo.callback(setattr, torch.backends.cudnn, flag, getattr(torch.backends.cudnn, flag))
    for number in (signal.SIGINT, signal.SIGTERM):
        if (
            threading.current_thread() is threading.main_thread()
            and (handler := signal.getsignal(number)) is not None
        ):
            undo.callback(signal.signal, number, handler)


def _set_environment(variables: dict[str, str]) -> None:
    for name in os.environ.keys() - variables.keys():
        del os.environ[name]
    os.environ.update(variables)


def _levels() -> dict[str, int]:
    loggers = [logging.root, *logging.root.manager.loggerDict.values()]
    return {logger.name: logger.level for logger in loggers if isinstance(logger, logging.Logger)}


def _set_levels(levels: dict[str, int]) -> None:
    for name, level in levels.items():
        if logging.getLogger(name).level != level:
            logging.getLogger(name).setLevel(level)
