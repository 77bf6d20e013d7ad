"""The command line: its arguments and exit codes."""

import argparse
import io
import os
import sys
from pathlib import Path

from . import __version__
from .engine import progress
from .study.errors import StudyError


def make_parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(
        "cellclaims", description="Findings about single-cell models, as pytest tests."
    )
    top.add_argument("--version", action="version", version=__version__)
    add = top.add_subparsers(dest="command", required=True).add_parser
    add(
        "run",
        help="evaluate the claims: run [FILE] [pytest options]; no FILE means the example",
        add_help=False,
    )
    init = add("init", help="write a starter study for a data file, in this folder")
    init.add_argument("data", type=Path)
    init.add_argument(
        "--proteins-path", type=Path, metavar="FILE", help="the antibodies, if in a second file"
    )
    init.add_argument(
        "--obs-path", "--labels", type=Path, metavar="FILE", help="a table of labels by barcode"
    )
    init.add_argument("--label", default="?", metavar="COLUMN", help="the column of cell labels")
    init.add_argument("--atlas", action="store_true", help="judge all cells, and not two groups")
    init.add_argument(
        "--proteins-key", metavar="KEY", help="the obsm table or modality of the antibodies"
    )
    init.add_argument("--rna-key", metavar="KEY", help="the modality of the RNA")
    inspect = add("inspect", help="show every choice made about the data, and the size of the job")
    embed = add("embed", help="fill the cache with the model's embeddings")
    embed.add_argument(
        "--out", type=Path, metavar="X.h5ad", help="also write them to this new file"
    )
    compare = add("compare", help="compare two models on the same cells; exit 1 if NEW is worse")
    for name in ("old", "new"):
        compare.add_argument(name, metavar=name.upper())
    scan = add("scan", help="find where the model loses the most, over all labels and antibodies")
    rank = add("rank", help="order models or checkpoints by what their embeddings hold")
    rank.add_argument("studies", nargs="+", metavar="STUDY")
    rank.add_argument(
        "--out",
        type=Path,
        default=Path("reports/ranking"),
        metavar="DIR",
        help="the report's folder",
    )
    for command in (inspect, embed, scan):
        command.add_argument("study", metavar="FILE")
        command.add_argument(
            "--study-data", metavar="FILE", help="a local copy of the study's data"
        )
        command.add_argument(
            "--study-model", metavar="FOLDER", help="a local copy of the study's model"
        )
    for command in (embed, compare, scan, rank):
        command.add_argument(
            "--claims-scheduler", metavar="ADDRESS", help="compute on this Dask cluster"
        )
    add("cache", help="show the cache's place and size").add_argument(
        "--clear", action="store_true", help="empty it"
    )
    return top


def run(arguments: list[str]) -> int:
    import pytest

    from .plugin.discovery import INSTALLED

    named = bool(arguments) and not arguments[0].startswith("-")
    study, options = (arguments[0], arguments[1:]) if named else ("example", arguments)
    if not named and (
        misplaced := [word for word in options if word.endswith(".toml") and "=" not in word]
    ):
        raise StudyError(f"The study comes first: cellclaims run {misplaced[0]} [pytest options].")
    conftest = Path(study).absolute().with_name("conftest.py")
    if Path(study).is_file() and conftest.is_file() and b"claims_study" in conftest.read_bytes():
        # The study's folder may hold claims of its own.
        return pytest.main(
            [str(conftest.parent), f"--rootdir={conftest.parent}", f"--study={study}", *options]
        )
    alone = ["-c", os.devnull, "--noconftest", "-p", "no:cacheprovider", "--import-mode=importlib"]
    return pytest.main(
        [
            str(INSTALLED),
            f"--rootdir={INSTALLED.parent}",
            f"--confcutdir={INSTALLED.parent}",
            *alone,
            f"--study={study}",
            *options,
        ]
    )


def main(arguments: list[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(
            errors="backslashreplace"
        )  # labels are any text, and a terminal may be ASCII
    try:
        if arguments[:1] == ["run"]:
            return run(arguments[1:])
        options = make_parser().parse_args(arguments)
        from . import commands

        with progress.logging_to_stderr():
            return getattr(commands, options.command)(options) or 0
    except StudyError as error:
        print(f"ERROR: {error}", file=sys.stderr)
    except KeyboardInterrupt:
        print("Interrupted. Finished work is kept.", file=sys.stderr)
        return 130
    except Exception:  # Python's own exit code, 1, would say that a finding changed
        sys.excepthook(*sys.exc_info())  # pyright: ignore[reportArgumentType]
        return 3
    return 2
