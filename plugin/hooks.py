"""The pytest entry point. It adds options, and loads the rest only for a run that has claims."""

import pytest

from .discovery import Scope, find_scope

SCOPE = pytest.StashKey[Scope | None]()


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("cellclaims").addoption
    add("--study", metavar="FILE", help="the study file, or a shipped study: example or bone-marrow")
    add("--study-data", metavar="FILE", help="a local copy of the study's data")
    add("--study-model", metavar="FOLDER", help="a local copy of the study's model")
    for name in ("protein", "depth", "pair-set"):
        add(f"--{name}", action="append", metavar="NAME", help=f"only claims on this {name}; may be repeated")
    add("--claims-accept", action="store_true", help="record the evaluated findings in accepted.json")
    add("--claims-check", action="store_true", help="also fail on any claim that is not accepted yet")
    add("--claims-strict", action="store_true", help="also fail on a drift to or from inconclusive")
    add("--claims-scheduler", metavar="ADDRESS", help="compute on the Dask cluster at this address")


def _scope(config: pytest.Config) -> Scope | None:
    if SCOPE not in config.stash:
        sent = getattr(config, "workerinput", None)
        config.stash[SCOPE] = find_scope(config) if sent is None else Scope.parse(sent.get("cellclaims"))
    return config.stash[SCOPE]


def pytest_configure(config: pytest.Config) -> None:
    if scope := _scope(config):
        from .running import start

        start(config, scope)


@pytest.hookimpl(optionalhook=True, tryfirst=True)
def pytest_xdist_auto_num_workers(config: pytest.Config) -> int | None:
    import os

    if "PYTEST_XDIST_AUTO_NUM_WORKERS" in os.environ or not _scope(config):
        return None
    from ..evidence.machine import worker_count

    return worker_count()
