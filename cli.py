"""The command line: its arguments and its exit codes.

`cellclaims run` is handed to pytest here. Every other command is carried out by `commands.py`,
which is imported only once the arguments are known to be valid, so that `--help` is fast.
"""

import argparse
import io
import os
import sys
from pathlib import Path

from . import __version__
from .engine import progress
from .study.errors import StudyError

# Exit code 1 is kept for a finding: the new model is worse, or the CI gate fails.
EXIT_STUDY_ERROR = 2
EXIT_CRASH = 3
EXIT_INTERRUPTED = 130  # the shell's convention for Ctrl-C


def main(arguments: list[str] | None = None) -> int:
    """Runs the command in `arguments`, by default those of the process, and gives its exit code."""
    if arguments is None:
        arguments = sys.argv[1:]
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Cell labels may be any text, and a terminal may show only ASCII.
        sys.stdout.reconfigure(errors="backslashreplace")

    try:
        return _dispatch(arguments)
    except StudyError as error:
        print(f"ERROR: {error}", file=sys.stderr)
        return EXIT_STUDY_ERROR
    except KeyboardInterrupt:
        print("Interrupted. Finished work is kept.", file=sys.stderr)
        return EXIT_INTERRUPTED
    except Exception:
        # Python itself would exit with 1, which would say that a finding has changed.
        sys.excepthook(*sys.exc_info())  # pyright: ignore[reportArgumentType]
        return EXIT_CRASH


def _dispatch(arguments: list[str]) -> int:
    # The options of `run` are pytest's, so our own parser must not see them.
    if arguments[:1] == ["run"]:
        return run_claims(arguments[1:])

    options = make_parser().parse_args(arguments)
    from .commands import COMMANDS

    with progress.log_to_stderr():
        exit_code = COMMANDS[options.command](options)
    return exit_code or 0


def run_claims(arguments: list[str]) -> int:
    """Runs pytest on a study's claims. The `arguments` are an optional study, and pytest's own."""
    import pytest

    from .plugin.discovery import SHIPPED_CLAIMS

    study, pytest_options = _split_off_study(arguments)
    conftest = Path(study).absolute().with_name("conftest.py")
    if Path(study).is_file() and _names_a_study(conftest):
        # The study's folder is set up for pytest, and may hold claims of its own.
        folder = conftest.parent
        collection_options = [str(folder), f"--rootdir={folder}"]
    else:
        # Only the shipped claims run, free of any configuration around the working directory.
        package = SHIPPED_CLAIMS.parent
        collection_options = [
            str(SHIPPED_CLAIMS),
            f"--rootdir={package}",
            f"--confcutdir={package}",
        ]
        collection_options += ["-c", os.devnull, "--noconftest"]
        collection_options += ["-p", "no:cacheprovider", "--import-mode=importlib"]
    return pytest.main([*collection_options, f"--study={study}", *pytest_options])


def _split_off_study(arguments: list[str]) -> tuple[str, list[str]]:
    """Gives the study, which is the shipped example unless one is named, and pytest's options."""
    if arguments and not arguments[0].startswith("-"):
        return arguments[0], arguments[1:]

    for word in arguments:
        if word.endswith(".toml") and "=" not in word:
            raise StudyError(f"The study comes first: cellclaims run {word} [pytest options].")
    return "example", arguments


def _names_a_study(conftest: Path) -> bool:
    return conftest.is_file() and b"claims_study" in conftest.read_bytes()


def make_parser() -> argparse.ArgumentParser:
    """Makes the parser of all the commands. `run` is there only so that the help lists it."""
    parser = argparse.ArgumentParser(
        "cellclaims", description="Findings about single-cell models, as pytest tests."
    )
    parser.add_argument("--version", action="version", version=__version__)
    add_command = parser.add_subparsers(dest="command", required=True).add_parser

    run_help = "evaluate the claims: run [FILE] [pytest options]; no FILE means the example"
    add_command("run", help=run_help, add_help=False)

    init = add_command("init", help="write a starter study for a data file, in this folder")
    _add_init_arguments(init)

    inspect_help = "show every choice made about the data, and the size of the job"
    inspect = add_command("inspect", help=inspect_help)
    _add_study_arguments(inspect)

    embed = add_command("embed", help="fill the cache with the model's embeddings")
    out_help = "also write them to this new file"
    embed.add_argument("--out", type=Path, metavar="X.h5ad", help=out_help)
    _add_study_arguments(embed)
    _add_scheduler_argument(embed)

    compare_help = "compare two models on the same cells; exit 1 if NEW is worse"
    compare = add_command("compare", help=compare_help)
    compare.add_argument("old", metavar="OLD")
    compare.add_argument("new", metavar="NEW")
    _add_scheduler_argument(compare)

    scan_help = "find where the model loses the most, over all labels and antibodies"
    scan = add_command("scan", help=scan_help)
    _add_study_arguments(scan)
    _add_scheduler_argument(scan)

    rank = add_command("rank", help="order models or checkpoints by what their embeddings hold")
    rank.add_argument("studies", nargs="+", metavar="STUDY")
    folder = Path("reports/ranking")
    rank.add_argument("--out", type=Path, default=folder, metavar="DIR", help="the report's folder")
    _add_scheduler_argument(rank)

    cache = add_command("cache", help="show the cache's place and size")
    cache.add_argument("--clear", action="store_true", help="empty it")
    return parser


def _add_init_arguments(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("data", type=Path)
    add("--proteins-path", type=Path, metavar="FILE", help="the antibodies, if in a second file")
    add("--obs-path", "--labels", type=Path, metavar="FILE", help="a table of labels by barcode")
    add("--label", default="?", metavar="COLUMN", help="the column of cell labels")
    add("--atlas", action="store_true", help="judge all cells, and not two groups")
    add("--proteins-key", metavar="KEY", help="the obsm table or modality of the antibodies")
    add("--rna-key", metavar="KEY", help="the modality of the RNA")


def _add_study_arguments(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("study", metavar="FILE")
    add("--study-data", metavar="FILE", help="a local copy of the study's data")
    add("--study-model", metavar="FOLDER", help="a local copy of the study's model")


def _add_scheduler_argument(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--claims-scheduler", metavar="ADDRESS", help="compute on this Dask cluster")
