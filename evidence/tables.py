"""What a run of claims adds to the diagnosis for its report."""

from ..measure.measurements import read_reference
from ..pages.diagnosis.results import Results
from .evidence import Evidence
from .readouts.measurements import list_measurements, tabulate_pairs
from .readouts.names import HEAD_READOUT, Readout


def add_tables(answer: Results, evidence: Evidence, has_all_tables: bool) -> None:
    """To the figures that the claims consulted: their pairs and, where it `has_all_tables`, every other figure."""
    lines = [
        *(list_measurements(evidence.readouts) if has_all_tables else ()),
        *answer.measurements,
    ]
    answer.measurements = list({line.identity: line for line in lines}.values())
    scored = {(line.readout, line.depth) for line in lines if line.metric in ("gap_ratio", "skill")}
    shown = [HEAD_READOUT, Readout("linear", depth=evidence.z), Readout("mlp", depth=evidence.z)]
    if lines:
        answer.pairs = tabulate_pairs(
            evidence.figures, [one for one in shown if (one.name, one.depth or "") in scored]
        )
        answer.reference = read_reference(evidence.study)
    if evidence.fitting.tokens:
        answer.absent_markers = evidence.fitting.tokens.absent
