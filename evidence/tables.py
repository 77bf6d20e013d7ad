"""Adds the tables of the read-outs to a diagnosis, for the report of a pytest run."""

from ..measure.measurements import Measurement, read_reference
from ..pages.diagnosis.results import Results
from .evidence import Evidence
from .readouts.measurements import list_measurements
from .readouts.names import HEAD_READOUT, Readout
from .readouts.pair_table import tabulate_pairs


def add_tables(results: Results, evidence: Evidence, has_all_tables: bool) -> None:
    """Completes the results of a run, in place.

    They come with the measurements that the claims consulted. This adds the look-alike pairs behind
    those, any published figures to set beside them and, with `has_all_tables`, every other
    measurement of the study.
    """
    lines = list(results.measurements)
    if has_all_tables:
        lines = list_measurements(evidence.readouts) + lines
    lines_by_identity = {line.identity: line for line in lines}
    results.measurements = list(lines_by_identity.values())

    if lines:
        readouts = _list_scored_readouts(lines, evidence.z)
        results.pairs = tabulate_pairs(evidence.resampling, readouts)
        results.reference = read_reference(evidence.study)

    if evidence.fitting.tokens:
        results.absent_markers = evidence.fitting.tokens.absent_markers


def _list_scored_readouts(lines: list[Measurement], z: str) -> list[Readout]:
    """Lists those of the read-outs of pairs.csv that were scored, so none is fitted just for it."""
    scored = {(line.readout, line.depth) for line in lines if line.metric in ("gap_ratio", "skill")}
    candidates = [HEAD_READOUT, Readout("linear", depth=z), Readout("mlp", depth=z)]
    return [readout for readout in candidates if (readout.name, readout.depth or "") in scored]
