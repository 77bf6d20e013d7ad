"""The pytest entry point. It adds options, and loads the rest only for a run that has claims."""

import argparse
import os

import pytest

from .discovery import Scope, find_scope, find_targets

SCOPE = pytest.StashKey[Scope | None]()


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("cellclaims").addoption
    add(
        "--study",
        action="append",
        metavar="FILE",
        help="a study file or a shipped study; may be repeated",
    )
    add("--study-data", metavar="FILE", help="a local copy of the study's data")
    add("--study-model", metavar="FOLDER", help="a local copy of the study's model")
    for name in ("protein", "depth", "pair-set"):
        add(
            f"--{name}",
            action="append",
            metavar="NAME",
            help=f"only claims on this {name}; may be repeated",
        )
    add(
        "--claims-accept",
        action="store_true",
        help="record the evaluated findings in accepted.json",
    )
    add(
        "--claims-check",
        action="store_true",
        help="also fail on any claim that is not accepted yet",
    )
    add("--claims-strict", action="store_true", help="also fail on a drift to or from inconclusive")
    add(
        "--claims-summary",
        metavar="FILE",
        help="append the gate's verdict and the rules' grids as Markdown",
    )
    add(
        "--claims-only-study", type=int, help=argparse.SUPPRESS
    )  # of several, the one that this process runs
    add("--claims-scheduler", metavar="ADDRESS", help="compute on the Dask cluster at this address")


def _scope(config: pytest.Config) -> Scope | None:
    if SCOPE not in config.stash:
        sent = getattr(config, "workerinput", None)
        config.stash[SCOPE] = (
            find_scope(config) if sent is None else Scope.parse(sent.get("cellclaims"))
        )
    return config.stash[SCOPE]


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> int | None:
    if (
        config.option.claims_only_study is not None
        or hasattr(config, "workerinput")
        or config.option.help
    ):
        return None
    if len(targets := find_targets(config)) < 2:
        return None
    from .many_studies import run_each

    return run_each(config, targets)


def pytest_configure(config: pytest.Config) -> None:
    if scope := _scope(config):
        from .running import start

        start(config, scope)


@pytest.hookimpl(optionalhook=True, tryfirst=True)
def pytest_xdist_auto_num_workers(config: pytest.Config) -> int | None:
    if "PYTEST_XDIST_AUTO_NUM_WORKERS" in os.environ or not _scope(config):
        return None
    from ..engine.machine import worker_count

    return worker_count()


def pytest_runtest_setup(item: pytest.Item) -> None:
    """A test that makes no claim would pass whatever the model, though its mark says that it demands something."""
    makes_no_claim = item.get_closest_marker("must_hold") and "claim" not in getattr(
        item, "fixturenames", ()
    )
    if makes_no_claim and (_scope(item.config) or find_targets(item.config)):
        pytest.fail(
            "This test is marked must_hold, but makes no claim. Take the fixture `claim`, and call it.",
            False,
        )
