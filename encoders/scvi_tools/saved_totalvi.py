"""Which proteins a saved totalVI trained on: of which batches, and whether of a test cell."""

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
from .training import Decoder

RETRAIN = "Or drop model.path, and cellclaims trains one fairly."
CHANCE_OF_ONE_BARCODE = 0.1  # two samples share fewer than this


class Panels:
    """scvi-tools notes which antibodies were measured for each panel. Without a `panel_key`, each batch is one."""

    def __init__(self, saved: SavedModel, annotations: dict[str, Array], size: int) -> None:
        self.saved, self.field = saved, "panel" if saved.setup.get("panel_key") else "batch"
        self.batches, self.panels = (
            saved.codes_in_data(field, annotations, size) for field in ("batch", self.field)
        )
        self.masks = {
            int(code): mask
            for code, mask in saved.state("proteins").get("protein_batch_mask", {}).items()
        }
        self.blank = [code for code, mask in self.masks.items() if not mask.any()]
        if not self.blank or saved.options.get("override_missing_proteins"):
            raise StudyError(
                "By its files, this totalVI never trained on a batch without proteins, so it cannot embed a cell from "
                "its RNA alone. Train it with the test cells as a batch whose proteins are all 0, and without "
                f"override_missing_proteins. {RETRAIN}"
            )
        if "log_per_batch_efficiency" not in saved.weights:
            raise StudyError(
                "This totalVI was saved by an older scvi-tools, whose files do not show which batches had proteins. "
                f"Train and save it with the installed version. {RETRAIN}"
            )
        self.names = list(map(str, saved.state("proteins")["column_names"]))
        if all(map(str.isdigit, self.names)):
            raise StudyError(
                f"This totalVI has no antibody names. Train it with protein_names_uns_key. {RETRAIN}"
            )
        # Proteins pull a batch's factors apart. Without any they move as one, and a query's stay frozen at 0.
        factors = np.asarray(saved.weights["log_per_batch_efficiency"])
        had_proteins = np.ptp(factors, axis=0) > 1e-3
        pairs = self._batches_with_panels()
        self.measured = np.zeros((len(had_proteins), len(self.names)), bool)
        for batch, panel in pairs:
            self.measured[batch] |= self.masks[panel]
        self.blank_in = {batch: panel for batch, panel in pairs if panel in self.blank}
        if not self.blank_in:
            raise StudyError(
                "Cannot tell which of this totalVI's batches had the panel without proteins. Give the data its columns "
                f"{quote_all([saved.setup['batch_key'], saved.setup['panel_key']])}, or save it with save_anndata=True."
            )
        is_listed = np.isin(np.arange(len(self.measured)), pairs[:, 0])
        self.is_unlisted, is_frozen = had_proteins & ~is_listed, is_listed & ~factors.any(0)
        split = [
            saved.attributes.get(f"{part}_indices_", ()) for part in ("train", "validation", "test")
        ]
        self.had_other_cells = bool(
            is_frozen.any()
            or (had_proteins & ~self.measured.any(1)).any()
            or sum(map(np.size, split)) != saved.size
        )
        self.is_guessed = self.is_unlisted.any() & ~self.measured.any(0)
        guess = "its files do not say which antibodies its other batches measured, so its head takes it to be all"
        self.notes = [guess] if self.is_guessed.any() else []

    def _batches_with_panels(self) -> Array:
        pairs = np.c_[list(self.masks), list(self.masks)]
        if self.field == "panel":
            with self.saved.cells() as cells:
                both = (
                    [self.saved.codes(field, cells) for field in ("batch", "panel")]
                    if cells
                    else None
                )
            pairs = np.unique(np.stack(both or [self.batches, self.panels], 1), axis=0)
        return pairs[(pairs[:, 0] >= 0) & np.isin(pairs[:, 1], list(self.masks))]

    def without_proteins(self) -> dict[str, Any]:
        """Columns that put each cell in a batch that had cells without proteins: its own, if that had."""
        batches = np.where(
            np.isin(self.batches, list(self.blank_in)), self.batches, min(self.blank_in)
        )
        codes = {"panel": np.full(len(batches), self.blank[0]), "batch": batches}
        return {
            name: self.saved.state(field)["categorical_mapping"][codes[field]]
            for field in codes
            if (name := self.saved.setup.get(f"{field}_key"))
        }

    def decoder(self) -> Decoder:
        return Decoder(
            self.names, self.measured | np.outer(self.is_unlisted, self.is_guessed), self.batches
        )


def require_blind(
    panels: Panels, counts: Any, ids: Array, is_test: Array, is_declared: bool
) -> str:
    """That it trained on no test cell's proteins; and what that rests on. No declaration overrules its own cells."""
    key, in_blank = (
        panels.saved.setup.get(f"{panels.field}_key"),
        np.isin(panels.panels[is_test], panels.blank),
    )
    blank = quote_all(panels.saved.state(panels.field)["categorical_mapping"][panels.blank], 5)
    resplit = f"Test only on cells that it had without proteins ({key} {blank}), by [split]."
    with panels.saved.cells() as cells:
        seen, is_certain = (
            _among_saved(panels, cells, counts, ids, is_test)
            if cells
            else (np.zeros(0, bool), False)
        )
    if seen.any():
        raise StudyError(
            f"This totalVI trained on the proteins of {seen.sum():,} test cells, such as {quote_all(ids[seen][:3])}. "
            f"{resplit} {RETRAIN}"
        )
    if panels.had_other_cells:
        doubt = (
            "it learnt from cells that its files do not list, such as a query model's reference."
        )
    elif is_certain:
        return "the cells saved with it hold no test cell's proteins"
    elif cells:
        doubt = "the cells saved with it have other counts than the data's, or none."
    elif in_blank.all():
        return f"its cells were not saved, so that it saw no test cell's proteins rests on the data's column {key!r}"
    else:
        doubt = (
            f"its cells were not saved, and the data does not put {(~in_blank).sum():,} test cells in {key} {blank}, "
            "which had no proteins. Save it with save_anndata=True, or test on those by [split]."
        )
    if is_declared:
        return "that it saw no test cell's proteins could not be checked, and rests on your word"
    raise StudyError(
        f"Cannot tell which cells' proteins this totalVI trained on: {doubt} If you know that it never had a test "
        f"cell's, set never_saw_test_proteins = true under [model]. {RETRAIN}"
    )


def _among_saved(
    panels: Panels, cells: Store, counts: Any, ids: Array, is_test: Array
) -> tuple[Array, bool]:
    """The test cells that it had with proteins, and whether there can be no more. Ids change, so RNA tells a cell."""
    saved = panels.saved
    rna, (modality, place) = saved.rna(cells), saved.location("proteins")
    assert rna
    stored = cells[modality].matrices[place].node if saved.is_mudata else cells[""].obsm[place]
    is_stained = ~np.isin(saved.codes(panels.field, cells), panels.blank) | read_table(
        stored, place, "antibodies"
    )[0].any(1)
    weights = np.random.default_rng(0).integers(2**62, size=counts.shape[1])
    ours = counts.astype(np.int64) @ weights
    theirs = np.concatenate([block.astype(np.int64) @ weights for block in rna.blocks()])
    unexplained = list(Counter(theirs[is_stained].tolist()) - Counter(ours[~is_test].tolist()))
    seen = is_test & (ours != 0) & np.isin(ours, unexplained)
    by_id = is_test & np.isin(
        ids, cells[""].obs.index[np.isin(theirs, unexplained) & is_stained].to_numpy(str)
    )
    were_all_blank = theirs.any() and np.isin(ours[is_test], theirs[~is_stained]).all()
    if not were_all_blank and by_id.sum() > CHANCE_OF_ONE_BARCODE * is_test.sum():
        seen |= by_id
    return seen, bool(were_all_blank or not unexplained)


def scale_to_whole_panel(outputs: Outputs, panel: BlindedPanel, used: Array) -> Outputs:
    """CLR divides by a mean over the whole panel. The part of it that a head lacks is estimated from training cells."""
    found = [find_matches(name, outputs.proteins) for name in panel.names]
    reverse = [find_matches(name, panel.names) for name in outputs.proteins]
    found = [
        [own for own, of in enumerate(reverse) if of == [at]] or places
        for at, places in enumerate(found)
    ]
    is_lacking = np.array([len(places) != 1 for places in found])
    if not is_lacking.any() or is_lacking.all():
        return outputs
    assert outputs.predicted is not None
    counts = outputs.predicted[:, [places[0] for places in found if len(places) == 1]]
    logs, rows = np.log1p(counts), used[~panel.is_test[used]]
    # Only the difference between the two means is estimated, so that a head's general level cancels as in any CLR.
    measured = np.ma.masked_invalid(np.log1p(panel.counts[rows]))
    shift = (measured.mean(1) - measured[:, ~is_lacking].mean(1)).filled(np.nan)
    design, known = np.c_[logs, np.ones(len(logs))], np.isfinite(shift)
    level = logs.mean(1) + design @ np.linalg.lstsq(design[rows[known]], shift[known])[0]
    return replace(
        outputs,
        note=f"{outputs.note}; its head lacks {is_lacking.sum()} of the {len(is_lacking)} antibodies",
        proteins=np.array(panel.names)[~is_lacking].tolist(),
        predicted=np.log1p(counts / np.exp(level)[:, None]).astype(np.float32),
        scale="clr",
    )
