"""report.md: the answer on one screen, then what a reader checks first."""

from collections.abc import Iterator

from ...evidence.evidence import Evidence
from ...evidence.overview import choices
from ...probes.verdicts import Verdict
from ..outcome import Outcome
from .cautions import cautions
from .markdown import bullets, figure, page, section, table, text

HEADLINES = {
    "not_evaluable": "not evaluable",
    "head": "lost in the head",
    "head_nonlinear": "lost in the head (non-linear read-out)",
    "representation": "lost in the representation",
    "head_inaccurate": "the head is inaccurate",
    "no_loss": "no loss",
    "unlocated": "lost, but not located",
    "undecided": "undecided",
}
AT_Z = {
    "head": "head",
    "linear": "linear probe on z",
    "mlp": "MLP on z",
    "linear_on_random_weights": "control: random weights",
    "linear_on_pca": "control: RNA components",
    "linear_on_library_size": "control: sequencing depth",
    "shuffled": "control: shuffled targets",
    "group_mean": "control: group means (knows the labels)",
    "": "ceiling from counting noise",
}
PAGES = {
    "claims.md": "every verdict with its intervals",
    "tables.md": "every table and figure",
    "robustness.md": "verdicts by donor, without each label or donor, and by the published method",
    "published.md": "our figures beside the published ones",
    "measurements.csv": "every figure",
    "pairs.csv": "the cells behind the verdicts",
    "findings.json": "the record that the gate compares",
}


def head_source(evidence: Evidence) -> str:
    key = evidence.study.head.predictions
    return f"your own head ({key})" if key else "a stand-in head that cellclaims trained on z, not the model's own"


def front_page(outcome: Outcome, figures: dict[str, str], files: list[str], note: str) -> str:
    evidence, study = outcome.evidence, outcome.evidence.study
    model = study.model.path if study.model.kind != "precomputed" else "precomputed embeddings"
    first, second = study.groups
    gap_figures = [f"![{text(title)}]({name})" for name, title in figures.items() if "gap_ratio" in name]
    changes = [(c.subject, c.what, "fails" if c.fails else "listed", c.old, c.new) for c in outcome.changes]
    return page(
        f"# {text(study.name)}",
        text(f"Where is the protein gap between look-alike {first} and {second} cells lost? Model: {model}. ")
        + f" The verdicts are about **{text(head_source(evidence))}**. {text(outcome.status())}",
        f"**Partial run**: only {len(outcome.findings):,} claims were evaluated, and only their figures are here."
        * (not outcome.is_full),
        bullets(f"**Error:** {text(message)}" for message in outcome.broke),
        section("Diagnosis", page(*_diagnoses(outcome)).strip() or "The claims that ran give no diagnosis."),
        "\n>\n".join(f"> **Caution:** {text(caution)}" for caution in cautions(outcome)),
        note,
        *gap_figures,
        "A gap ratio of 1 keeps the measured gap, and 0 loses it. Intervals speak of the donors at hand, not of "
        f"a population. Verdicts follow the `{study.method}` method. Pairs are neighbours in "
        f"{text(study.pairs.embedding or 'z')}, which handicaps read-outs of that embedding.",
        section("Changes against accepted.json", table(["", "change", "gate", "accepted", "now"], changes)),
        section("Read-outs, controls and ceiling", _AT_Z_NOTE, page(*_at_z(outcome)).strip()),
        section("Claims", _counts(outcome)),
        section("More", bullets(f"[{name}]({name}): {about}" for name, about in PAGES.items() if name in files)),
        section("Choices made", table(["", ""], choices(evidence).items())),
    )


_AT_Z_NOTE = "A skill of 1 is perfect, and 0 is as good as predicting no gap. Intervals are pointwise, at 95%."


def _diagnoses(outcome: Outcome) -> Iterator[str]:
    evidence = outcome.evidence
    ratios = {
        (r.pair_set, r.protein, r.readout): r
        for r in outcome.rows
        if r.metric == "gap_ratio" and r.depth in ("", evidence.z)
    }
    for pair_set, selection in evidence.selections.items():
        lines = []
        for own in outcome.diagnoses:
            if own.pair_set == pair_set:
                shown = [ratios.get((pair_set, own.protein, name)) for name in ("head", "linear", "mlp")]
                kept = ", ".join(f"{row.readout} {row.value:.2f}" for row in shown if row)
                numbers = f" Gap ratio: {kept}." * (own.diagnosis != "not_evaluable")
                lines.append(f"**{text(own.protein)}: {HEADLINES[own.diagnosis]}.** {text(own.detail)}{numbers}")
        if lines:
            pairs = evidence.plan.pairs(selection)["pairs"]
            sides = [
                f"{len(set(side.tolist())):,} {text(name)}"
                for side, name in zip(pairs.T, evidence.study.groups, strict=True)
            ]
            yield f"Pair set **{text(pair_set)}**: {len(pairs):,} pairs of {' and '.join(sides)} cells."
            yield bullets(lines)


def _at_z(outcome: Outcome) -> Iterator[str]:
    evidence = outcome.evidence
    rows = {(r.metric, r.pair_set, r.readout, r.protein): r for r in outcome.rows if r.depth in ("", evidence.z)}
    for pair_set in evidence.pair_sets:
        for metric in ("gap_ratio", "skill"):
            cells = {
                title: [
                    figure(rows.get((metric if name else f"{metric}_ceiling", pair_set, name, p)))
                    for p in evidence.proteins
                ]
                for name, title in AT_Z.items()
            }
            header = [f"{pair_set}: {metric.replace('_', ' ')}", *evidence.proteins]
            yield table(header, ([title, *own] for title, own in cells.items() if any(own)))


def _counts(outcome: Outcome) -> str:
    rows = ([claim, *counts, outcome.statements[claim]] for claim, counts in outcome.counts().items())
    return table(["claim", *Verdict, "what it says"], rows)
