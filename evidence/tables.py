"""What a run of claims adds to the diagnosis for its report."""

from ..readouts.measurements import all_measurements, pair_table
from ..readouts.readouts import HEAD_READOUT, Readout
from ..results.answer import Answer
from ..results.reference import read_reference
from ..study.errors import listed
from .evidence import Evidence


def add_tables(answer: Answer, evidence: Evidence, is_full: bool) -> None:
    """To the figures that the claims consulted: their pairs and, in a full run, every other figure."""
    lines = [*(all_measurements(evidence.scores) if is_full else ()), *answer.measurements]
    answer.measurements = list({line.identity: line for line in lines}.values())
    scored = {(line.readout, line.depth) for line in lines if line.metric in ("gap_ratio", "skill")}
    shown = [HEAD_READOUT, Readout("linear", depth=evidence.z), Readout("mlp", depth=evidence.z)]
    if lines:
        answer.pairs = pair_table(evidence.figures, [one for one in shown if (one.name, one.depth or "") in scored])
        answer.reference = read_reference(evidence.study)
    tokens = evidence.fitting.tokens
    if tokens and tokens.absent:
        answer.cautions = [*answer.cautions, f"The data lacks the marker genes {listed(tokens.absent)}."]
