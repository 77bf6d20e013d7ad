"""What each command other than `run` does."""

import os
import tempfile
import tomllib
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from . import api
from .engine import cache as store
from .engine.machine import available_threads
from .engine.runner import Runner
from .engine.trimming import limit
from .evidence.evidence import Evidence
from .measure.model_sets import NotComparableError
from .measure.provenance.setup import list_choices
from .pages.comparison import write_no_comparison
from .pages.formats.folders import require_replaceable
from .pages.formats.notices import folder_of_refused, replace_page
from .pages.formats.writing import write_file
from .study.errors import StudyError
from .study.loading import load_study, relative_path, report_folder
from .study.schema import Data


def _open(options: Namespace) -> Evidence:
    runner = Runner(scheduler=getattr(options, "claims_scheduler", None))
    return Evidence(
        load_study(options.study, options.study_data, options.study_model), runner=runner
    )


def init(options: Namespace) -> None:
    from .starter import draft_study

    study, conftest, line = Path("study.toml"), Path("conftest.py"), 'claims_study = "study.toml"'
    if study.exists():
        raise StudyError("study.toml exists already. Move it away, or run init in another folder.")
    for path in (options.data, options.proteins_path, options.obs_path):
        if path and not path.exists():
            raise StudyError(f"There is no file {path}.")
    said = Data(
        path="?", label=options.label, proteins_key=options.proteins_key, rna_key=options.rna_key
    )
    text = draft_study(
        options.data, options.proteins_path, options.obs_path, said, Path.cwd(), not options.atlas
    )
    write_file(study, text)
    if conftest.exists():
        print(
            f"conftest.py is left as it is. For plain `pytest` to run this study, it needs the line: {line}"
        )
    else:
        write_file(conftest, f"{line}  # the study that `pytest` runs in this folder\n")
    _ignore_reports(Path(".gitignore"), tomllib.loads(text)["name"])
    print(
        "Wrote study.toml. Check its guesses, then run:\n  cellclaims inspect study.toml\n  pytest -n auto"
    )


def _ignore_reports(path: Path, study_name: str) -> None:
    """Reports hold cell ids, and only the accepted findings belong in version control. Other lines stay."""
    rules = [
        f"/reports/{study_name}/*",
        f"!/reports/{study_name}/accepted.json",
        "/reports/ranking/",
    ]
    before = path.read_bytes() if path.exists() else b""
    if {rule.encode() for rule in rules} <= set(before.splitlines()):
        return
    lines = [
        "# The reports of cellclaims, which hold cell ids. If you rename the study, rename it here too.",
        *rules,
    ]
    with path.open("ab") as file:
        if before:
            file.write(b"\n")
        file.writelines(f"{line}\n".encode() for line in lines)


def inspect(options: Namespace) -> None:
    evidence = _open(options)
    loaded = evidence.loaded
    for name, choice in {
        "Study": evidence.study.name,
        **list_choices(evidence.loaded, evidence.depths),
    }.items():
        print(f"{name:12} {choice}")
    if not evidence.study.has_pairs:
        return
    counts = count_cells_by_group(evidence)
    width = max(12, *map(len, counts))
    is_folded = len(evidence.material.folds) > 1
    header = ["train", "validation", "test", "test, all folds"][: 3 + is_folded]
    for name, row in [("\nFirst fold" if is_folded else "\nCells", header), *counts.items()]:
        print(
            f"{name:{width + name.count(chr(10))}}"
            + "".join(f"{cell:>16}" for cell in row[: len(header)])
        )
    if loaded.model.is_ready(loaded.question.folds[0]):
        by_set = {
            name: evidence.lookalikes().among(kept.mask(loaded.cells))
            for name, kept in evidence.selections.items()
        }
        pairs = [f"{len(lookalikes.pairs):,} in {name}" for name, lookalikes in by_set.items()]
        print(f"\nLook-alike pairs: {', '.join(pairs)}")
    else:
        print("\nLook-alike pairs: known once the cells are embedded (cellclaims embed)")
    times = [
        f"{seconds / 60:.1f} min for {step}"
        for step, seconds in estimate_seconds(evidence).items()
        if seconds
    ]
    print(
        f"Expected time, roughly, on {available_threads()} cores: {' and '.join(times)}. Finished work is reused."
    )


def embed(options: Namespace) -> None:
    out: Path | None = options.out
    if out:
        _require_new_file(out)
    evidence = _open(options)
    cells, depths = evidence.loaded.cells, evidence.material.embedded().depths
    precision = evidence.loaded.model.choose_precision().format
    state = (
        "cached"
        if evidence.loaded.model.is_reusable
        else "embedded, and not kept without model.reads"
    )
    print(f"{len(cells):,} cells at depths {', '.join(depths)} are {state} ({precision}).")
    if out:
        from .reading.embeddings import write_embeddings

        columns = {name: cells.labels for name in [evidence.study.data.label] if name}
        try:
            with tempfile.TemporaryDirectory(dir=out.parent) as aside:
                write_embeddings(Path(aside) / out.name, cells.ids, columns, depths.items())
                _require_new_file(out)  # again, as embedding may have taken hours
                (Path(aside) / out.name).rename(out)
        except OSError as error:
            raise StudyError(f"Cannot write {out}: {error}.") from None
        print(f"Wrote {out}.")


def _require_new_file(path: Path) -> None:
    if os.path.lexists(path) or not path.parent.is_dir():
        raise StudyError(f"--out needs a new file in a folder that exists, and {path} is not one.")


def compare(options: Namespace) -> int:
    folder = folder_of_refused(options.new, Path.cwd())
    if folder:
        write_no_comparison(folder, None)
    try:
        old, new = load_study(options.old), load_study(options.new)
        comparison = api.compare(old, new, scheduler=options.claims_scheduler)
    except Exception as error:
        if folder:
            write_no_comparison(folder, str(error), isinstance(error, NotComparableError))
        raise
    folder = report_folder(new, Path.cwd())
    comparison.write(folder)
    print(f"{comparison!r}\nReport: {relative_path(folder / 'comparison.md')}")
    return 1 if comparison.verdict == "worse" else 0


def scan(options: Namespace) -> None:
    folder = folder_of_refused(options.study, Path.cwd())
    with _noting_a_break(folder, "scan"):
        study = load_study(options.study, options.study_data, options.study_model)
        found = api.scan(study, scheduler=options.claims_scheduler)
    folder = report_folder(study, Path.cwd())
    found.write(folder)
    print(f"{found!r}\nReport: {relative_path(folder / 'scan.html')}")


def rank(options: Namespace) -> None:
    with _noting_a_break(options.out, "ranking"):
        found = api.rank(options.studies, scheduler=options.claims_scheduler)
    found.write(options.out)
    print(f"{found!r}\nReport: {relative_path(options.out / 'ranking.html')}")


@contextmanager
def _noting_a_break(folder: Path | None, stem: str) -> Iterator[None]:
    """A run that is killed must not leave the last report looking current."""
    if folder:
        require_replaceable(folder, stem, [f"{stem}.md", f"{stem}.html", f"{stem}.csv"])
        replace_page(folder, stem)
    try:
        yield
    except Exception as error:
        if folder:
            replace_page(folder, stem, str(error))
        raise


def cache(options: Namespace) -> None:
    sizes = store.sizes()
    print(
        f"{store.root()}: {sum(sizes.values()) / 1e6:,.1f} MB, with {sizes['downloads'] / 1e6:,.1f} MB of downloads"
    )
    print(f"The limit is {limit() / 1e9:g} GB; CELLCLAIMS_CACHE_GB sets another.")
    if options.clear:
        store.clear()
        print("Cleared.")


# Seconds of one core, fitted by eye to the runs in docs/speed.md.
SECONDS_A_TRAINING_CELL = {"mlp": 5e-4, "head": 2e-3}
SECONDS_A_COMPARED_PAIR = 2e-8
SECONDS_A_TABLE_ROW = 0.1


def count_cells_by_group(evidence: Evidence) -> dict[str, list[int]]:
    """Training, validation and test cells of the first fold, and the test cells of all folds."""
    groups, first = evidence.loaded.question.groups, evidence.material.folds[0]
    parts = [first.train, first.validation, first.test, evidence.loaded.question.layout.tested]
    return {
        name: [int((groups[rows] == group).sum()) for rows in parts]
        for name, group in zip([*evidence.study.groups, "(neither)"], (0, 1, -1), strict=True)
    }


def estimate_seconds(evidence: Evidence) -> dict[str, float]:
    """A rough guide for a cold run here."""
    study, folds = evidence.study, evidence.material.folds
    train, depths = sum(len(fold.train) for fold in folds), len(evidence.nonlinear_depths)
    heads = len(evidence.ablations) + (
        1 if evidence.ablations or evidence.fitting.has_head > evidence.material.has_head else 0
    )
    a_cell = depths * SECONDS_A_TRAINING_CELL["mlp"] + heads * SECONDS_A_TRAINING_CELL["head"]
    compared = sum(len(fold.train) * (len(fold.test) + len(fold.validation)) for fold in folds)
    tables = (
        4
        * len(evidence.depths)
        * len(evidence.pair_sets)
        * len(evidence.proteins)
        * SECONDS_A_TABLE_ROW
    )
    fits = (
        study.probes.seeds * train * a_cell
        + 2 * depths * compared * SECONDS_A_COMPARED_PAIR
        + tables
    )
    passes = 2 if study.controls.random_weights else 1
    return {
        "embedding": passes * evidence.loaded.model.estimate_seconds() / available_threads(),
        "fits and intervals": 15 + fits / available_threads(),
    }
