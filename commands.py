"""What each command of the command line does, other than `run`.

Each `run_…` function takes the options that `cli.py` has parsed, and prints for the user. Only
`compare` has an exit code of its own.
"""

import os
import tempfile
import tomllib
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from . import api
from .engine import cache
from .engine.machine import count_available_threads
from .engine.runner import Runner
from .engine.trimming import read_size_limit
from .evidence.evidence import Evidence
from .measure.model_sets import NotComparableError
from .measure.provenance.setup import list_choices
from .pages.comparison import write_no_comparison
from .pages.formats.folders import require_replaceable
from .pages.formats.notices import guess_report_folder, replace_page
from .pages.formats.writing import write_file
from .probes.arrays import Array
from .study.errors import StudyError
from .study.loading import find_report_folder, format_relative_path, load_study
from .study.schema import Data

CONFTEST_LINE = 'claims_study = "study.toml"'

# The widths of the columns that `inspect` prints, in characters.
NAME_WIDTH = 12
COUNT_WIDTH = 16

# What a run costs, in seconds of one core. These were fitted by eye to the runs in docs/speed.md.
SECONDS_PER_MLP_CELL = 5e-4  # for each cell that an MLP is trained on
SECONDS_PER_HEAD_CELL = 2e-3  # the same, for a stand-in of the model's head
SECONDS_PER_DISTANCE = 2e-8  # between two cells, in a kNN regression
SECONDS_PER_TABLE_ROW = 0.1
SECONDS_OF_OVERHEAD = 15  # which more cores do not shorten
KNN_FITS_PER_DEPTH = 2  # on standardised and on raw features
TABLE_ROWS_PER_PROTEIN = 4  # for each depth and pair set


def run_init(options: Namespace) -> None:
    """Writes a first study.toml here, with a conftest.py and lines for .gitignore."""
    from .starter import draft_study

    study_file = Path("study.toml")
    if study_file.exists():
        raise StudyError("study.toml exists already. Move it away, or run init in another folder.")
    for path in (options.data, options.proteins_path, options.obs_path):
        if path and not path.exists():
            raise StudyError(f"There is no file {path}.")

    settings = Data(
        path="?", label=options.label, proteins_key=options.proteins_key, rna_key=options.rna_key
    )
    text = draft_study(
        options.data,
        options.proteins_path,
        options.obs_path,
        settings,
        folder=Path.cwd(),
        wants_groups=not options.atlas,
    )
    write_file(study_file, text)
    _write_conftest(Path("conftest.py"))
    _ignore_reports(Path(".gitignore"), study_name=tomllib.loads(text)["name"])

    print(
        "Wrote study.toml. Check its guesses, then run:\n"
        "  cellclaims inspect study.toml\n"
        "  pytest -n auto"
    )


def _write_conftest(path: Path) -> None:
    """Writes the conftest.py that names the study, but never changes one that is there."""
    if path.exists():
        print(
            "conftest.py is left as it is. "
            f"For plain `pytest` to run this study, it needs the line: {CONFTEST_LINE}"
        )
    else:
        write_file(path, f"{CONFTEST_LINE}  # the study that `pytest` runs in this folder\n")


def _ignore_reports(path: Path, study_name: str) -> None:
    """Appends rules for the study's reports to a .gitignore, unless it has them all.

    Reports hold cell ids, so only the accepted findings belong in version control.
    """
    rules = [
        f"/reports/{study_name}/*",
        f"!/reports/{study_name}/accepted.json",
        "/reports/ranking/",
    ]
    # The file is handled as bytes, so that its other lines stay as they are in any encoding.
    content = path.read_bytes() if path.exists() else b""
    existing_lines = content.splitlines()
    if all(rule.encode() in existing_lines for rule in rules):
        return

    comment = (
        "# The reports of cellclaims, which hold cell ids. "
        "If you rename the study, rename it here too."
    )
    with path.open("ab") as file:
        if content:
            file.write(b"\n")
        file.writelines(f"{line}\n".encode() for line in [comment, *rules])


def run_inspect(options: Namespace) -> None:
    """Prints how the study's data is read and, for two groups, how large the job is."""
    evidence = _load_evidence(options)
    choices = {"Study": evidence.study.name, **list_choices(evidence.loaded, evidence.depths)}
    for name, choice in choices.items():
        print(f"{name:{NAME_WIDTH}} {choice}")

    if evidence.study.has_pairs:
        _print_cell_counts(evidence)
        _print_pair_counts(evidence)
        _print_expected_time(evidence)


def _load_evidence(options: Namespace) -> Evidence:
    # `inspect` has no option for a scheduler.
    runner = Runner(scheduler=getattr(options, "claims_scheduler", None))
    study = load_study(options.study, options.study_data, options.study_model)
    return Evidence(study, runner=runner)


def _print_cell_counts(evidence: Evidence) -> None:
    """Prints a table of how many cells each group has in each part of the split."""
    first_fold = evidence.inputs.folds[0]
    title = "Cells"
    parts = {
        "train": first_fold.train,
        "validation": first_fold.validation,
        "test": first_fold.test,
    }
    if len(evidence.inputs.folds) > 1:
        title = "First fold"
        parts["test, all folds"] = evidence.loaded.question.layout.test_rows

    groups = evidence.loaded.question.groups
    group_names = [*evidence.study.groups, "(neither)"]
    counts_by_group = {}
    for name, code in zip(group_names, (0, 1, -1), strict=True):
        counts_by_group[name] = [int((groups[rows] == code).sum()) for rows in parts.values()]

    name_width = max(NAME_WIDTH, *map(len, counts_by_group))
    print()
    for name, entries in [(title, list(parts)), *counts_by_group.items()]:
        columns = "".join(f"{entry:>{COUNT_WIDTH}}" for entry in entries)
        print(f"{name:{name_width}}{columns}")


def _print_pair_counts(evidence: Evidence) -> None:
    """Prints how many look-alike pairs each pair set has, if that needs no run of the model."""
    loaded = evidence.loaded
    if not loaded.model.is_ready(loaded.question.folds[0]):
        print("\nLook-alike pairs: known once the cells are embedded (cellclaims embed)")
        return

    counts = []
    for pair_set, selection in evidence.selections.items():
        lookalikes = evidence.lookalikes().select_pairs(selection.mark_cells(loaded.cells))
        counts.append(f"{len(lookalikes.pairs):,} in {pair_set}")
    print(f"\nLook-alike pairs: {', '.join(counts)}")


def _print_expected_time(evidence: Evidence) -> None:
    """Prints a rough guide to how long a run with an empty cache takes on this machine."""
    cores = count_available_threads()
    # A control with random weights has to embed all the cells a second time.
    passes = 2 if evidence.study.controls.random_weights else 1
    seconds_by_step = {
        "embedding": passes * evidence.loaded.model.estimate_seconds() / cores,
        "fits and intervals": SECONDS_OF_OVERHEAD + _estimate_fitting_seconds(evidence) / cores,
    }

    durations = []
    for step, seconds in seconds_by_step.items():
        if seconds:
            durations.append(f"{seconds / 60:.1f} min for {step}")
    print(
        f"Expected time, roughly, on {cores} cores: {' and '.join(durations)}. "
        "Finished work is reused."
    )


def _estimate_fitting_seconds(evidence: Evidence) -> float:
    """Estimates how long one core takes to fit the predictors and to compute their intervals."""
    folds = evidence.inputs.folds
    depth_count = len(evidence.nonlinear_depths)

    # Each ablation is a stand-in head with one change, and needs the unchanged one beside it.
    head_count = len(evidence.ablations)
    needs_stand_in = evidence.fitting.has_head and not evidence.inputs.has_head
    if evidence.ablations or needs_stand_in:
        head_count += 1

    training_cells = sum(len(fold.train) for fold in folds)
    seconds_per_cell = depth_count * SECONDS_PER_MLP_CELL + head_count * SECONDS_PER_HEAD_CELL
    training_seconds = evidence.study.probes.seeds * training_cells * seconds_per_cell

    distances = sum(len(fold.train) * (len(fold.test) + len(fold.validation)) for fold in folds)
    knn_seconds = KNN_FITS_PER_DEPTH * depth_count * distances * SECONDS_PER_DISTANCE

    combinations = len(evidence.depths) * len(evidence.pair_sets) * len(evidence.proteins)
    table_seconds = TABLE_ROWS_PER_PROTEIN * combinations * SECONDS_PER_TABLE_ROW
    return training_seconds + knn_seconds + table_seconds


def run_embed(options: Namespace) -> None:
    """Runs the model, so that its embeddings are cached, and may write them to a file."""
    out: Path | None = options.out
    if out:
        _require_new_file(out)

    evidence = _load_evidence(options)
    embeddings = evidence.inputs.get_embeddings().depths

    model = evidence.loaded.model
    precision = model.choose_precision().format
    state = (
        "cached"
        if model.is_reusable
        else "embedded; to cache it, list the files that the model opens as model.reads"
    )
    cell_count = len(evidence.loaded.cells)
    print(f"{cell_count:,} cells at depths {', '.join(embeddings)} are {state} ({precision}).")

    if out:
        _export_embeddings(evidence, embeddings, out)
        print(f"Wrote {out}.")


def _export_embeddings(evidence: Evidence, embeddings: dict[str, Array], out: Path) -> None:
    """Writes the embeddings to a new .h5ad file, which appears only once it is complete."""
    from .reading.embeddings import write_embeddings

    cells = evidence.loaded.cells
    label_column = evidence.study.data.label
    columns = {label_column: cells.labels} if label_column else {}
    try:
        with tempfile.TemporaryDirectory(dir=out.parent) as temporary_folder:
            draft = Path(temporary_folder) / out.name
            write_embeddings(draft, cells.ids, columns, embeddings.items())
            _require_new_file(out)  # again, because embedding may have taken hours
            draft.rename(out)
    except OSError as error:
        raise StudyError(f"Cannot write {out}: {error}.") from None


def _require_new_file(path: Path) -> None:
    if os.path.lexists(path) or not path.parent.is_dir():
        raise StudyError(f"--out needs a new file in a folder that exists, and {path} is not one.")


def run_compare(options: Namespace) -> int:
    """Compares two studies' models and writes the report. Gives 1 if the new one is worse."""
    # The last report is replaced by a notice first, so that it cannot outlive a run that breaks.
    notice_folder = guess_report_folder(options.new, Path.cwd())
    if notice_folder:
        write_no_comparison(notice_folder, None)

    try:
        old = load_study(options.old)
        new = load_study(options.new)
        comparison = api.compare(old, new, scheduler=options.claims_scheduler)
    except Exception as error:
        if notice_folder:
            is_not_comparable = isinstance(error, NotComparableError)
            write_no_comparison(notice_folder, str(error), is_not_comparable)
        raise

    folder = find_report_folder(new, Path.cwd())
    comparison.write(folder)
    print(f"{comparison!r}\nReport: {format_relative_path(folder / 'comparison.md')}")
    return 1 if comparison.verdict == "worse" else 0


def run_scan(options: Namespace) -> None:
    """Scans a study's model for its largest losses, and writes the report."""
    notice_folder = guess_report_folder(options.study, Path.cwd())
    with _mark_report_unfinished(notice_folder, stem="scan"):
        study = load_study(options.study, options.study_data, options.study_model)
        scan = api.scan(study, scheduler=options.claims_scheduler)

    folder = find_report_folder(study, Path.cwd())
    scan.write(folder)
    print(f"{scan!r}\nReport: {format_relative_path(folder / 'scan.html')}")


def run_rank(options: Namespace) -> None:
    """Ranks several studies' models, and writes the report."""
    with _mark_report_unfinished(options.out, stem="ranking"):
        ranking = api.rank(options.studies, scheduler=options.claims_scheduler)

    ranking.write(options.out)
    print(f"{ranking!r}\nReport: {format_relative_path(options.out / 'ranking.html')}")


@contextmanager
def _mark_report_unfinished(folder: Path | None, stem: str) -> Iterator[None]:
    """Replaces the last report by a notice that a run has begun, and then by its error, if any.

    A run that breaks or is killed must not leave the last report looking current. `stem` is the
    name of the report's files, without a suffix.
    """
    if folder:
        require_replaceable(folder, stem, [f"{stem}.md", f"{stem}.html", f"{stem}.csv"])
        replace_page(folder, stem)

    try:
        yield
    except Exception as error:
        if folder:
            replace_page(folder, stem, str(error))
        raise


def run_cache(options: Namespace) -> None:
    """Prints where the cache is and how large, and may empty it."""
    byte_counts = cache.measure_sizes()
    total_mb = sum(byte_counts.values()) / 1e6
    downloads_mb = byte_counts["downloads"] / 1e6
    print(f"{cache.find_root()}: {total_mb:,.1f} MB, with {downloads_mb:,.1f} MB of downloads")
    print(f"The limit is {read_size_limit() / 1e9:g} GB; CELLCLAIMS_CACHE_GB sets another.")

    if options.clear:
        cache.clear()
        print("Cleared.")


COMMANDS: dict[str, Callable[[Namespace], int | None]] = {
    "init": run_init,
    "inspect": run_inspect,
    "embed": run_embed,
    "compare": run_compare,
    "scan": run_scan,
    "rank": run_rank,
    "cache": run_cache,
}
