"""The pytest entry point. It adds options, and loads the rest only for a run that has claims.

pytest imports this file in every run of every project that has cellclaims installed. So whatever
needs NumPy or pydantic is imported inside the hooks, once the run is known to have claims.
"""

import argparse
import os

import pytest

from .discovery import Scope, find_named_studies, find_scope, has_files_without_claims, is_worker

SCOPE = pytest.StashKey[Scope | None]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("cellclaims")
    group.addoption(
        "--study",
        action="append",
        metavar="FILE",
        help="a study file or a shipped study; may be repeated",
    )
    group.addoption("--study-data", metavar="FILE", help="a local copy of the study's data")
    group.addoption("--study-model", metavar="FOLDER", help="a local copy of the study's model")

    for axis in ("protein", "depth", "pair-set"):
        group.addoption(
            f"--{axis}",
            action="append",
            metavar="NAME",
            help=f"only claims on this {axis}; may be repeated",
        )

    group.addoption(
        "--claims-accept",
        action="store_true",
        help="record the evaluated findings in accepted.json",
    )
    group.addoption(
        "--claims-check",
        action="store_true",
        help="also fail on any claim that is not accepted yet",
    )
    group.addoption(
        "--claims-strict",
        action="store_true",
        help="also fail on a drift to or from inconclusive",
    )
    group.addoption(
        "--claims-summary",
        metavar="FILE",
        help="append the gate's verdict and the rules' grids as Markdown",
    )
    # For many_studies.py: the index of the one study that this process runs.
    group.addoption("--claims-only-study", type=int, help=argparse.SUPPRESS)
    group.addoption(
        "--claims-scheduler",
        metavar="ADDRESS",
        help="compute on the Dask cluster at this address",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> int | None:
    """Takes over a command that names several studies, to run each in a process of its own."""
    is_subprocess = config.option.claims_only_study is not None or is_worker(config)
    if is_subprocess or config.option.help:
        return None

    studies = find_named_studies(config)
    if len(studies) < 2:
        return None

    from .many_studies import run_each_study

    return run_each_study(config, studies)


def pytest_configure(config: pytest.Config) -> None:
    scope = _get_scope(config)
    if scope:
        from .running import register_plugins

        register_plugins(config, scope)


@pytest.hookimpl(optionalhook=True, tryfirst=True)
def pytest_xdist_auto_num_workers(config: pytest.Config) -> int | None:
    """Chooses the number of workers for `-n auto` in a run of claims, unless the user has."""
    if "PYTEST_XDIST_AUTO_NUM_WORKERS" in os.environ or not _get_scope(config):
        return None

    from ..engine.machine import THREADS_PER_WORKER, count_workers

    # Each worker imports the libraries and opens the study anew. On a small machine that costs more
    # than it gains, as the claims keep its cores busy with threads. Other tests do not.
    workers = count_workers()
    if workers <= THREADS_PER_WORKER and not has_files_without_claims(config):
        return 0
    return workers


def pytest_runtest_setup(item: pytest.Item) -> None:
    """Fails a test that is marked must_hold and makes no claim.

    It would pass whatever the model, though its mark says that it demands something. A project that
    has neither claims nor a study may use that mark for its own ends.
    """
    if not item.get_closest_marker("must_hold") or "claim" in getattr(item, "fixturenames", ()):
        return

    if _get_scope(item.config) or find_named_studies(item.config):
        pytest.fail(
            "This test is marked must_hold, but makes no claim. "
            "Take the fixture `claim`, and call it.",
            pytrace=False,
        )


def _get_scope(config: pytest.Config) -> Scope | None:
    """Gives the run's scope, or None if it has no claims. An xdist worker is sent its scope."""
    if SCOPE not in config.stash:
        worker_input = getattr(config, "workerinput", None)
        if worker_input is None:
            config.stash[SCOPE] = find_scope(config)
        else:
            config.stash[SCOPE] = Scope.from_json(worker_input.get("cellclaims"))
    return config.stash[SCOPE]
