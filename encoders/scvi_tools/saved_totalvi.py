"""Which proteins a saved totalVI trained on: those of which batches, and whether of a test cell.

totalVI's encoder reads the measured proteins. It can embed a cell from its RNA alone only if it
trained on some cells whose proteins were all 0, and its head can be judged only on cells whose
proteins it never saw. This file works out both from the saved files.

scvi-tools notes which antibodies were measured for each *panel*. For a model that was set up
without a `panel_key`, each batch is a panel. A panel in which nothing was measured is called
*blank* here. A *query* model is one that scArches has adapted from a reference model.
"""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from ...probes.arrays import Array
from ...reading.features import find_matches
from ...reading.matrices import read_table
from ...reading.stores import Store
from ...study.errors import StudyError, quote_all
from ..fitted import BlindedPanel
from ..model import Outputs
from .saved_files import SavedModel
from .training import ProteinHead

RETRAIN = "Or drop model.path, and cellclaims trains one fairly."

# Two unrelated samples share a smaller fraction of their barcodes than this.
MAX_BARCODES_SHARED_BY_CHANCE = 0.1
# A batch had proteins if its log efficiencies differ between antibodies by more than this.
MIN_EFFICIENCY_RANGE = 1e-3


class Panels:
    """Which antibodies a saved totalVI measured in each of its batches and panels.

    Making one stops the run if the model cannot embed a cell from its RNA alone.
    """

    def __init__(self, saved: SavedModel, annotations: dict[str, Array], n_cells: int) -> None:
        self.saved = saved
        # The field of the registry whose codes are the panels.
        self.panel_field = "panel" if saved.get_column_name("panel") else "batch"
        # The model's codes for each of the study's cells.
        self.cell_batches = saved.encode_study_cells("batch", annotations, n_cells)
        self.cell_panels = saved.encode_study_cells(self.panel_field, annotations, n_cells)

        # For each panel's code, whether each antibody was measured.
        saved_masks = saved.get_state("proteins").get("protein_batch_mask", {})
        self.panel_masks = {int(panel): mask for panel, mask in saved_masks.items()}
        self.blank_panels = [panel for panel, mask in self.panel_masks.items() if not mask.any()]
        self._require_blank_panel()

        log_efficiencies = _get_log_efficiencies(saved)  # (antibodies, batches)
        self.proteins = _get_protein_names(saved)

        pairs = self._list_batch_panel_pairs()
        self.blank_batches = sorted({batch for batch, panel in pairs if panel in self.blank_panels})
        self._require_blank_batch()

        n_batches = log_efficiencies.shape[1]
        is_listed = np.isin(np.arange(n_batches), pairs[:, 0])
        is_measured = np.zeros((n_batches, len(self.proteins)), bool)
        for batch, panel in pairs:
            is_measured[batch] |= self.panel_masks[panel]

        # The weights are a second witness. Training on proteins pulls a batch's efficiencies apart.
        # Without proteins they move as one, and those of a query's batches stay frozen at 0.
        had_proteins = np.ptp(log_efficiencies, axis=0) > MIN_EFFICIENCY_RANGE
        is_frozen = is_listed & ~log_efficiencies.any(axis=0)
        had_unrecorded_proteins = had_proteins & ~is_measured.any(axis=1)
        # Whether it learnt from other cells than those of its last training.
        self.had_other_cells = bool(
            is_frozen.any()
            or had_unrecorded_proteins.any()
            or _count_split_cells(saved) != saved.n_cells
        )

        # An antibody that no listed batch measured is assumed for the unlisted ones with proteins.
        is_assumed = np.outer(had_proteins & ~is_listed, ~is_measured.any(axis=0))
        self.is_measured = is_measured | is_assumed  # (batches, antibodies)
        self.notes = []  # for the report
        if is_assumed.any():
            self.notes.append(
                "its files do not say which antibodies its other batches measured, so its head "
                "takes it to be all"
            )

    def assign_blank_batches(self) -> dict[str, Any]:
        """Gives the columns of obs that pass every cell off as one without proteins.

        Each cell gets a blank panel, and a batch that had such a panel: its own if that had one,
        and otherwise the first.
        """
        has_blank_batch = np.isin(self.cell_batches, self.blank_batches)
        batches = np.where(has_blank_batch, self.cell_batches, self.blank_batches[0])
        panels = np.full(len(batches), self.blank_panels[0])

        columns = {}
        for field, codes in (("panel", panels), ("batch", batches)):
            name = self.saved.get_column_name(field)
            if name:
                columns[name] = self.saved.get_categories(field)[codes]
        return columns

    def build_head(self) -> ProteinHead:
        return ProteinHead(self.proteins, self.is_measured, self.cell_batches)

    def _list_batch_panel_pairs(self) -> Array:
        """Lists the codes of each batch and panel that are known to occur together, as (pairs, 2).

        The registry does not hold these. They come from the cells that were saved with the model,
        or else from the study's.
        """
        panels = list(self.panel_masks)
        if self.panel_field == "batch":
            pairs = np.c_[panels, panels]
        else:
            codes = [self.cell_batches, self.cell_panels]
            with self.saved.open_saved_cells() as cells:
                if cells:
                    codes = [
                        self.saved.read_saved_codes(name, cells) for name in ("batch", "panel")
                    ]
            pairs = np.unique(np.stack(codes, axis=1), axis=0)

        is_known = (pairs[:, 0] >= 0) & np.isin(pairs[:, 1], panels)
        return pairs[is_known]

    def _require_blank_panel(self) -> None:
        if not self.blank_panels or self.saved.init_args.get("override_missing_proteins"):
            raise StudyError(
                "By its files, this totalVI never trained on a batch without proteins, so it "
                "cannot embed a cell from its RNA alone. Train it with the test cells as a batch "
                f"whose proteins are all 0, and without override_missing_proteins. {RETRAIN}"
            )

    def _require_blank_batch(self) -> None:
        if not self.blank_batches:
            setup_args = self.saved.setup_args
            columns = quote_all([setup_args["batch_key"], setup_args["panel_key"]])
            raise StudyError(
                "Cannot tell which of this totalVI's batches had the panel without proteins. Give "
                f"the data its columns {columns}, or save it with save_anndata=True."
            )


def _get_log_efficiencies(saved: SavedModel) -> Array:
    """Gives the learnt logs of how well each batch captures each antibody."""
    if "log_per_batch_efficiency" not in saved.weights:
        raise StudyError(
            "This totalVI was saved by an older scvi-tools, whose files do not show which batches "
            f"had proteins. Train and save it with the installed version. {RETRAIN}"
        )
    return np.asarray(saved.weights["log_per_batch_efficiency"])


def _get_protein_names(saved: SavedModel) -> list[str]:
    names = [str(name) for name in saved.get_state("proteins")["column_names"]]
    if all(name.isdigit() for name in names):
        raise StudyError(
            f"This totalVI has no antibody names. Train it with protein_names_uns_key. {RETRAIN}"
        )
    return names


def _count_split_cells(saved: SavedModel) -> int:
    """Counts the cells that the model's last training divided into its three parts."""
    parts = ("train", "validation", "test")
    return sum(np.size(saved.attributes.get(f"{part}_indices_", ())) for part in parts)


def require_blind(
    panels: Panels, counts: Any, ids: Array, is_test: Array, is_declared_blind: bool
) -> str:
    """Stops the run unless the model trained on no test cell's proteins.

    It gives the grounds for believing that, as a note for the report. The user's declaration
    settles a doubt, but it never overrules the cells that were saved with the model.
    """
    saved = panels.saved
    panel_key = saved.get_column_name(panels.panel_field)
    blank_names = quote_all(saved.get_categories(panels.panel_field)[panels.blank_panels], 5)
    is_outside_blank = ~np.isin(panels.cell_panels[is_test], panels.blank_panels)

    with saved.open_saved_cells() as cells:
        has_saved_cells = bool(cells)
        is_leaked = np.zeros(len(ids), bool)
        is_conclusive = False
        if cells:
            is_leaked, is_conclusive = _find_leaked_cells(panels, cells, counts, ids, is_test)
    if is_leaked.any():
        raise StudyError(
            f"This totalVI trained on the proteins of {is_leaked.sum():,} test cells, such as "
            f"{quote_all(ids[is_leaked][:3])}. Test only on cells that it had without proteins "
            f"({panel_key} {blank_names}), by [split]. {RETRAIN}"
        )

    if panels.had_other_cells:
        doubt = (
            "it learnt from cells that its files do not list, such as a query model's reference."
        )
    elif is_conclusive:
        return "the cells saved with it hold no test cell's proteins"
    elif has_saved_cells:
        doubt = "the cells saved with it have other counts than the data's, or none."
    elif not is_outside_blank.any():
        return (
            "its cells were not saved, so that it saw no test cell's proteins rests on the data's "
            f"column {panel_key!r}"
        )
    else:
        doubt = (
            f"its cells were not saved, and the data does not put {is_outside_blank.sum():,} test "
            f"cells in {panel_key} {blank_names}, which had no proteins. Save it with "
            "save_anndata=True, or test on those by [split]."
        )

    if is_declared_blind:
        return "that it saw no test cell's proteins could not be checked, and rests on your word"
    raise StudyError(
        f"Cannot tell which cells' proteins this totalVI trained on: {doubt} If you know that it "
        f"never had a test cell's, set never_saw_test_proteins = true under [model]. {RETRAIN}"
    )


def _find_leaked_cells(
    panels: Panels, saved_cells: Store, counts: Any, ids: Array, is_test: Array
) -> tuple[Array, bool]:
    """Marks the test cells that were saved with proteins, and says whether there can be no more.

    Cell ids often change between files, so a cell is recognised by a hash of its RNA counts: their
    product with a fixed random vector of integers. An empty cell's hash is 0.
    """
    saved_rna = panels.saved.find_saved_rna(saved_cells)
    assert saved_rna
    had_proteins = _mark_cells_with_proteins(panels, saved_cells)

    multipliers = np.random.default_rng(0).integers(2**62, size=counts.shape[1])
    study_hashes = counts.astype(np.int64) @ multipliers
    by_block = [block.astype(np.int64) @ multipliers for block in saved_rna.read_blocks()]
    saved_hashes = np.concatenate(by_block)

    # The saved cells with proteins that the study's other cells do not account for. Hashes are
    # counted, as two cells may have the same RNA.
    hashes_with_proteins = Counter(saved_hashes[had_proteins].tolist())
    non_test_hashes = Counter(study_hashes[~is_test].tolist())
    unaccounted_hashes = list(hashes_with_proteins - non_test_hashes)
    is_leaked = is_test & (study_hashes != 0) & np.isin(study_hashes, unaccounted_hashes)

    is_saved_blank = np.isin(study_hashes[is_test], saved_hashes[~had_proteins])
    if saved_hashes.any() and is_saved_blank.all():
        return is_leaked, True

    # The model may have had other counts of the same cells, which only their ids can show.
    is_unaccounted = had_proteins & np.isin(saved_hashes, unaccounted_hashes)
    unaccounted_ids = saved_cells[""].obs.index[is_unaccounted].to_numpy(str)
    has_saved_id = is_test & np.isin(ids, unaccounted_ids)
    if has_saved_id.sum() > MAX_BARCODES_SHARED_BY_CHANCE * is_test.sum():
        is_leaked |= has_saved_id
    return is_leaked, not unaccounted_hashes


def _mark_cells_with_proteins(panels: Panels, saved_cells: Store) -> Array:
    """Marks the saved cells that are outside the blank panels, or have any antibody count."""
    saved = panels.saved
    modality, location = saved.locate("proteins")
    if saved.is_mudata:
        stored_table = saved_cells[modality].matrices[location].node
    else:
        stored_table = saved_cells[""].obsm[location]

    saved_panels = saved.read_saved_codes(panels.panel_field, saved_cells)
    protein_counts, _ = read_table(stored_table, location, "antibodies")
    return ~np.isin(saved_panels, panels.blank_panels) | protein_counts.any(axis=1)


def scale_to_whole_panel(outputs: Outputs, panel: BlindedPanel, rows_in_use: Array) -> Outputs:
    """Puts a head that predicts only some of the study's antibodies on the whole panel's CLR scale.

    The centred log ratio (CLR) divides each count by the exponential of the cell's mean log count
    over the whole panel, and such a head gives only a part of that mean. The rest is estimated
    from the head's outputs, by least squares on those of the `rows_in_use` that are not test cells.

    If the head has all the antibodies, or none, its outputs are given back as they are.
    """
    matches = _match_antibodies(panel.names, outputs.proteins)
    is_predicted = np.array([len(columns) == 1 for columns in matches])
    if is_predicted.all() or not is_predicted.any():
        return outputs

    assert outputs.predicted is not None
    head_columns = [columns[0] for columns in matches if len(columns) == 1]
    predicted_counts = outputs.predicted[:, head_columns]
    predicted_logs = np.log1p(predicted_counts)

    # The regression's target is only the difference between the whole panel's mean and that of the
    # predicted antibodies. So a head's general level cancels, as it does in any CLR.
    training_rows = rows_in_use[~panel.is_test[rows_in_use]]
    measured_logs = np.ma.masked_invalid(np.log1p(panel.counts[training_rows]))
    whole_means = measured_logs.mean(axis=1)
    partial_means = measured_logs[:, is_predicted].mean(axis=1)
    differences = (whole_means - partial_means).filled(np.nan)

    design = np.c_[predicted_logs, np.ones(len(predicted_logs))]
    is_known = np.isfinite(differences)
    coefficients = np.linalg.lstsq(design[training_rows[is_known]], differences[is_known])[0]
    estimated_means = predicted_logs.mean(axis=1) + design @ coefficients

    clr = np.log1p(predicted_counts / np.exp(estimated_means)[:, None]).astype(np.float32)
    n_lacking = np.sum(~is_predicted)
    return replace(
        outputs,
        note=f"{outputs.note}; its head lacks {n_lacking} of the {len(is_predicted)} antibodies",
        proteins=np.array(panel.names)[is_predicted].tolist(),
        predicted=clr,
        scale="clr",
    )


def _match_antibodies(panel_names: list[str], head_names: list[str]) -> list[list[int]]:
    """Lists, for each antibody of the panel, the head's columns that may stand for it.

    Names are matched loosely, and the match is not symmetric. Columns whose own name matches this
    antibody and no other are preferred. Failing those, the antibody's name is looked up.
    """
    antibodies_by_column = [find_matches(name, panel_names) for name in head_names]

    matches = []
    for position, name in enumerate(panel_names):
        columns = [
            column
            for column, antibodies in enumerate(antibodies_by_column)
            if antibodies == [position]
        ]
        matches.append(columns or find_matches(name, head_names))
    return matches
