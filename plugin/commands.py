"""What each command other than `run` does."""

import os
import tempfile
from argparse import Namespace
from pathlib import Path

from ..evidence import cache as store
from ..evidence.checkpoints import PROBES, NotComparableError, compare_models, open_both
from ..evidence.evidence import Evidence
from ..evidence.jobs import gather
from ..evidence.machine import settings
from ..evidence.overview import cells_by_group, choices, expected_seconds
from ..study.errors import StudyError
from ..study.loading import load_study, report_folder
from ..study.schema import Data
from .report.comparison import mixing_rates, shown, write_comparison, write_not_comparable
from .report.files import write_text


def _open(options: Namespace) -> Evidence:
    settings.scheduler = getattr(options, "claims_scheduler", None)
    return Evidence(load_study(options.study, options.study_data, options.study_model))


def init(options: Namespace) -> None:
    from ..study.starter import starter_study

    study, conftest, line = Path("study.toml"), Path("conftest.py"), 'claims_study = "study.toml"'
    if study.exists():
        raise StudyError("study.toml exists already. Move it away, or run init in another folder.")
    for path in (options.data, options.proteins_path, options.obs_path):
        if path and not path.exists():
            raise StudyError(f"There is no file {path}.")
    said = Data(path="?", label=options.label, proteins_key=options.proteins_key, rna_key=options.rna_key)
    write_text(study, starter_study(options.data, options.proteins_path, options.obs_path, said, Path.cwd()))
    if conftest.exists():
        print(f"conftest.py is left as it is. For plain `pytest` to run this study, it needs the line: {line}")
    else:
        write_text(conftest, f"{line}  # the study that `pytest` runs in this folder\n")
    print("Wrote study.toml. Set its groups and proteins, then run:\n  cellclaims inspect study.toml\n  pytest -n auto")


def inspect(options: Namespace) -> None:
    evidence = _open(options)
    for name, choice in {"Study": evidence.study.name, **choices(evidence)}.items():
        print(f"{name:12} {choice}")
    counts = cells_by_group(evidence)
    width = max(12, *map(len, counts))
    is_folded = len(evidence.inputs.tasks) > 1
    header = ["train", "validation", "test", "test, all folds"][: 3 + is_folded]
    for name, row in [("\nFirst fold" if is_folded else "\nCells", header), *counts.items()]:
        print(f"{name:{width + name.count(chr(10))}}" + "".join(f"{cell:>16}" for cell in row[: len(header)]))
    times = [f"{seconds / 60:.1f} min for {step}" for step, seconds in expected_seconds(evidence).items() if seconds]
    print(f"\nExpected time, roughly, on {settings.threads} cores: {' and '.join(times)}. Finished work is reused.")


def embed(options: Namespace) -> None:
    out: Path | None = options.out
    if out and (out.exists() or not out.parent.is_dir()):
        raise StudyError(f"--out needs a new file in a folder that exists, and {out} is not one.")
    inputs = _open(options).inputs
    gather(map(inputs.check, inputs.depths))
    print(f"{inputs.rna['cells']:,} cells at depths {', '.join(inputs.depths)} are cached ({inputs.precision()[0]}).")
    if out:
        from ..study.export import write_embeddings

        columns = {inputs.study.data.label: inputs.cells["labels"]}
        depths = ((depth, inputs.features(depth)["values"]) for depth in inputs.depths)
        try:
            with tempfile.TemporaryDirectory(dir=out.parent) as aside:
                write_embeddings(Path(aside) / out.name, inputs.cells["ids"], columns, depths)
                (Path(aside) / out.name).rename(out)
        except OSError as error:
            raise StudyError(f"Cannot write {out}: {error}.") from None
        print(f"Wrote {out}.")


def compare(options: Namespace) -> int:
    settings.scheduler = options.claims_scheduler
    studies = load_study(options.old), load_study(options.new)
    folder = report_folder(studies[1], Path.cwd())
    try:
        old, new = open_both(*studies)
        standings = compare_models(old, new)
    except NotComparableError as error:
        write_not_comparable(str(error), folder)
        raise
    write_comparison(old, new, standings, folder)
    for own in standings:
        gains = ", ".join(f"{probe} {shown(gain)}" for probe, gain in zip(PROBES, own.on_old_pairs, strict=True))
        print(f"{own.protein}, {own.pair_set}: {own.verdict}. Skill gain on OLD's pairs: {gains}")
    print("Own mixing rate: OLD {:.4f}, NEW {:.4f}".format(*mixing_rates(old, new)))
    print(f"Report: {os.path.relpath(folder / 'comparison.md')}")
    if all(gain.problem for own in standings for gain in own.on_old_pairs):
        raise StudyError("OLD has too few look-alike pairs for any comparison. Raise pairs.neighbours in both.")
    return int(any(own.verdict == "worse" for own in standings))


def cache(options: Namespace) -> None:
    sizes = store.sizes()
    print(f"{store.root()}: {sum(sizes.values()) / 1e6:,.1f} MB, with {sizes['downloads'] / 1e6:,.1f} MB of downloads")
    if options.clear:
        store.clear()
        print("Cleared.")
