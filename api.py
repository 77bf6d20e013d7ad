"""The public calls. The examples use the 800 real cells that ship with cellclaims."""

import os
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from .engine.runner import Runner
from .engine.threads import use_one_thread
from .measure.monitor import prepare_monitor, score_embedding
from .measure.pipeline import load_cells_and_model
from .measure.provenance.cautions import list_data_cautions
from .pages.comparison import Comparison
from .pages.diagnosis.results import Results
from .pages.ranking.results import Ranking
from .pages.scan import Scan
from .reading.read import read_study_cells
from .study.errors import StudyError
from .study.keywords import make_study
from .study.model_studies import ModelStudies, make_studies_from_embeddings, make_studies_from_files
from .study.schema import PROGRAMMES, Study
from .workflows import compare_studies, diagnose_study, rank_studies, scan_study

if TYPE_CHECKING:
    from anndata import AnnData
    from mudata import MuData

# What the calls accept. Their docstrings say more.
File: TypeAlias = str | os.PathLike[str]
Source: TypeAlias = "File | AnnData | MuData | Study"
Groups: TypeAlias = Mapping[str, Sequence[str]]
Table: TypeAlias = Any  # an array, tensor or DataFrame with a row for each cell
Embedding: TypeAlias = File | Table | Mapping[Any, File | Table]
Keys: TypeAlias = Mapping[str, Any]
Metric: TypeAlias = Literal["euclidean", "cosine"]
Scale: TypeAlias = Literal["counts", "clr", "as_is", "log1p", "clr_across_cells", "unknown"]


def diagnose(
    study: Source,
    /,
    *,
    label: str | None = None,
    groups: Groups | None = None,
    proteins: Sequence[str] | None = None,
    embedding: Embedding | None = None,
    model: Keys | None = None,
    predictions: str | Table | None = None,
    scale: Scale | None = None,
    donor: str | None = None,
    batch: str | Sequence[str] | None = None,
    condition: str | None = None,
    control: str | float | None = None,
    metric: Metric | None = None,
    scheduler: str | None = None,
    progress: bool | None = None,
    **keys: Any,
) -> Results:
    """What a model keeps and loses of a whole atlas, or of the differences between two groups of
    cells; and where.

    Parameters
    ----------
    study
        An AnnData or MuData, which is not changed; a data file; a study file; or the name of a
        shipped study. With a study file, the other arguments add to its keys or take their place.
    label
        The column of cell labels. Without it, clusters of the RNA stand in.
    groups
        Two named lists of labels. Without them, the whole atlas is judged.
    proteins
        The antibodies to ask about, or other numeric columns. Without them an atlas is asked about
        its whole panel. Without antibodies its target is the RNA's gene programmes
        (``target="rna"``), and that of two groups is their labels (``target="label"``).
    embedding
        An obsm key, a file, or an array or tensor in the cells' order; or a dict of them by depth,
        shallow to deep.
    model
        In place of `embedding`, a model to run, with the keys of a study's [model].
    predictions, scale
        The obsm key or table in which the model's head predicts the proteins, and the scale of its
        values.
    donor
        The column of donors. Cells are compared only within one.
    batch
        The column whose values should mix, or a list of such columns; by default the donors. If no
        column looks like that of the donors, it stands for them too.
    condition
        The column whose values should not mix, such as a treatment.
    control
        In a screen, the value of `condition` that marks the controls. Each other value is then held
        against it.
    metric
        By which cells are neighbours: "euclidean", the default, or "cosine".
    scheduler
        The address of a Dask scheduler, whose workers then compute.
    progress
        Whether to show progress bars; by default, in a notebook or a terminal.
    **keys
        Any other key of a study file, alone or in its section: ``folds=5`` or
        ``split={"folds": 5}``.

    Returns
    -------
    Results
        `overall`, `depths`, `by_label`, `conditions`, `budget`, `mixing`, `genes` and `cells`
        are its tables, and `plot` its figure. `write` makes the report, and a notebook shows its
        first screen.

    Raises
    ------
    StudyError
        If the study or its data is wrong. The message names the cause and the fix.

    Examples
    --------
    >>> import cellclaims
    >>> groups = {"NK": ["NK"], "T": ["CD4 T", "CD8 T", "other T"]}
    >>> model = {"kind": "pca", "components": 3}
    >>> results = cellclaims.diagnose("example", groups=groups, proteins=["cd335"], model=model)
    >>> results.budget.query("depth == ''")["part"].unique().tolist()
    ['kept', 'encoder', 'unread', 'noise']
    """
    keys |= {"label": label, "groups": groups, "proteins": proteins, "donor": donor}
    keys |= {"batch": batch, "condition": condition, "control": control, "metric": metric}
    keys |= {"embedding": embedding, "model": model, "predictions": predictions, "scale": scale}
    full_study = make_study(study, keys)

    with Runner.open_for_analysis(scheduler, progress) as runner:
        loaded = load_cells_and_model(full_study, runner)
        loaded.study.require_question()
        return diagnose_study(loaded)


def scan(
    study: Source,
    /,
    *,
    label: str | None = None,
    groups: Groups | None = None,
    proteins: Sequence[str] | None = None,
    embedding: Embedding | None = None,
    model: Keys | None = None,
    predictions: str | Table | None = None,
    scale: Scale | None = None,
    donor: str | None = None,
    batch: str | Sequence[str] | None = None,
    condition: str | None = None,
    control: str | float | None = None,
    metric: Metric | None = None,
    scheduler: str | None = None,
    progress: bool | None = None,
    **keys: Any,
) -> Scan:
    """Where a model loses the most, over all pairs of labels and all antibodies, and within each
    label.

    Parameters
    ----------
    groups, proteins
        These narrow the scan. A study file's own are set aside.
    study, label, embedding, model, predictions, scale, donor, batch, condition, control, metric
        As for `diagnose`.
    scheduler, progress, **keys
        As for `diagnose`.

    Returns
    -------
    Scan
        `table` is scan.csv, `plot` draws it, `write` makes the pages, and a notebook shows the
        first screen.

    Examples
    --------
    >>> import cellclaims
    >>> found = cellclaims.scan("example", model={"kind": "pca", "components": 3})
    >>> found.table.columns[:3].tolist()
    ['first', 'second', 'protein']
    """
    if keys.get("pair_sets"):
        raise StudyError(
            "A scan has no pair sets. To leave labels out, use exclude={column: [labels]}."
        )

    keys |= {"label": label, "groups": groups, "proteins": proteins, "donor": donor}
    keys |= {"batch": batch, "condition": condition, "control": control, "metric": metric}
    keys |= {"embedding": embedding, "model": model, "predictions": predictions, "scale": scale}
    full_study = make_study(study, keys)

    with Runner.open_for_analysis(scheduler, progress) as runner:
        if groups and full_study.target == PROGRAMMES:
            raise StudyError(
                "A scan asks two groups about their labels. For their programmes, use diagnose."
            )

        # The cells are read before the study's own groups and proteins are set aside, because
        # those proteins say in which table the targets are.
        cells = read_study_cells(full_study, runner)
        widened_study = full_study.copy_for_scan(
            keeps_groups=groups is not None, keeps_proteins=proteins is not None
        )
        loaded = load_cells_and_model(widened_study, runner, cells, is_scan=True)
        return scan_study(loaded)


def rank(
    studies: "Source | Sequence[File] | Mapping[str, Source]",
    /,
    *,
    embeddings: Sequence[str] | Mapping[str, Embedding | Keys] | None = None,
    label: str | None = None,
    groups: Groups | None = None,
    proteins: Sequence[str] | None = None,
    predictions: Mapping[str, str | Table] | None = None,
    scale: Scale | None = None,
    donor: str | None = None,
    batch: str | Sequence[str] | None = None,
    condition: str | None = None,
    control: str | float | None = None,
    metric: Metric | None = None,
    scheduler: str | None = None,
    progress: bool | None = None,
    **keys: Any,
) -> Ranking:
    """Orders models by the response that they keep, the biology that they show, label transfer and
    batch mixing.

    Parameters
    ----------
    studies
        A list of study files that differ only in their model and head; or, with `embeddings`, what
        `diagnose` takes, or a dict of several data sets by name. Any argument may then be a dict by
        those names.
    embeddings
        Keys of obsm, or of obsp for neighbour graphs; or by name, such a key, an array, a dict of
        depths, or a model's keys. A list of those is one model's seeds.
    predictions
        By model, the obsm table of its head.
    groups, proteins
        Without them, all count.
    label, scale, donor, batch, condition, control, metric, scheduler, progress, **keys
        As for `diagnose`.

    Returns
    -------
    Ranking
        `table`, `by_label`, `conditions`, `by_dataset` and `for_a_paper` are its tables. `plot`
        draws it, and `write` makes the pages.

    Examples
    --------
    >>> import cellclaims
    >>> models = {
    ...     "few": {"kind": "pca", "components": 2},
    ...     "many": {"kind": "pca", "components": 20},
    ... }
    >>> cellclaims.rank("example", embeddings=models).table["model"].tolist()
    ['many', 'few']
    """
    keys |= {"label": label, "groups": groups, "proteins": proteins, "donor": donor}
    keys |= {"batch": batch, "condition": condition, "control": control, "metric": metric}
    if embeddings is None:
        by_dataset = make_studies_from_files(
            studies, keys | {"predictions": predictions, "scale": scale}
        )
    else:
        by_dataset = make_studies_from_embeddings(
            studies, embeddings, predictions or {}, scale, keys
        )

    models = next(iter(by_dataset.values()))  # every data set has the same ones
    if len(models) < 2:
        raise StudyError(
            "A ranking needs two models or more: several study files, or several embeddings."
        )

    with Runner.open_for_analysis(scheduler, progress) as runner:
        return rank_studies(by_dataset, runner)


def compare(
    study: "Source | Mapping[str, Source] | None" = None,
    new_study: "File | Study | None" = None,
    /,
    *,
    old: Embedding | Keys | None = None,
    new: Embedding | Keys | None = None,
    label: str | None = None,
    groups: Groups | None = None,
    proteins: Sequence[str] | None = None,
    predictions: Mapping[str, str | Table] | None = None,
    scale: Scale | None = None,
    donor: str | None = None,
    batch: str | Sequence[str] | None = None,
    condition: str | None = None,
    control: str | float | None = None,
    metric: Metric | None = None,
    scheduler: str | None = None,
    progress: bool | None = None,
    **keys: Any,
) -> Comparison:
    """Whether a new model is worse than an old one, on the same cells.

    Parameters
    ----------
    study, new_study
        Two study files that differ only in their model and head; or, with `old` and `new`, what
        `diagnose` takes, or a dict of several data sets by name, as for `rank`.
    old, new
        Each an obsm or obsp key, an array, a dict of depths, or a model's keys; or a list of those,
        as its seeds.
    predictions
        The obsm tables of the heads, as ``{"old": ..., "new": ...}``.
    label, groups, proteins, scale, donor, batch, condition, control, metric
        As for `diagnose`.
    scheduler, progress, **keys
        As for `diagnose`.

    Returns
    -------
    Comparison
        `verdict` is "worse", "not worse", "better" or "undecided", and `table` has each figure of
        both models.

    Examples
    --------
    >>> import cellclaims
    >>> many, few = {"kind": "pca", "components": 20}, {"kind": "pca", "components": 2}
    >>> cellclaims.compare("example", old=many, new=few).table["figure"].unique().tolist()
    ['embedding', 'mixing']
    """
    keys |= {"label": label, "groups": groups, "proteins": proteins, "donor": donor}
    keys |= {"batch": batch, "condition": condition, "control": control, "metric": metric}
    head_keys = {"predictions": predictions, "scale": scale}

    arguments = {"study": study, "new_study": new_study, "old": old, "new": new}
    passed_arguments = {name for name, value in arguments.items() if value is not None}
    if passed_arguments == {"study", "old", "new"}:
        embeddings = {"old": old, "new": new}
        by_dataset = make_studies_from_embeddings(study, embeddings, predictions or {}, scale, keys)
        old_name = old if isinstance(old, str) else "old"
        new_name = new if isinstance(new, str) else "new"
        names = [old_name, new_name]
    elif passed_arguments == {"study", "new_study"}:
        by_dataset, names = _read_two_studies(study, new_study, keys | head_keys)
    elif passed_arguments == {"old", "new"}:
        by_dataset, names = _read_two_studies(old, new, keys | head_keys)
    else:
        raise StudyError(
            "Give two study files, or cells with two embeddings: "
            "compare(adata, old=..., new=..., ...)."
        )

    with Runner.open_for_analysis(scheduler, progress) as runner:
        return compare_studies(by_dataset, runner, names)


def _read_two_studies(
    old_file: Any, new_file: Any, keys: dict[str, Any]
) -> tuple[ModelStudies, list[str]]:
    """Reads two study files as the models "old" and "new" of one data set, with their names."""
    old = make_study(old_file, keys)
    new = make_study(new_file, keys)
    return {"": {"old": [old], "new": [new]}}, [old.name, new.name]


class Monitor:
    """Scores one embedding after another on the same cells, as during training. Its figures equal
    `diagnose`'s.

    Making it does all the work that no checkpoint changes. It uses no cache, and leaves no file.

    Parameters
    ----------
    cells
        An AnnData or MuData, or a data file. The model must not train on these cells' proteins.
    scale
        That of the predictions, if you will give any.
    label, groups, proteins, donor, batch, condition, control, metric, **keys
        As for `diagnose`.

    Examples
    --------
    >>> import anndata, cellclaims
    >>> from cellclaims.study.loading import SHIPPED
    >>> cells = anndata.read_h5ad(SHIPPED / "example.h5ad")
    >>> groups = {"NK": ["NK"], "T": ["CD4 T", "CD8 T"]}
    >>> monitor = cellclaims.Monitor(cells, label="celltype", groups=groups, proteins=["cd335"])
    >>> list(monitor(cells.X[:, :50].toarray()))
    ['kept/cd335', 'encoder/cd335', 'mixing']
    """

    def __init__(
        self,
        cells: Source,
        /,
        *,
        label: str | None = None,
        groups: Groups | None = None,
        proteins: Sequence[str] | None = None,
        scale: Scale | None = None,
        donor: str | None = None,
        batch: str | Sequence[str] | None = None,
        condition: str | None = None,
        control: str | float | None = None,
        metric: Metric | None = None,
        **keys: Any,
    ) -> None:
        for name in ("embedding", "model", "predictions", "pair_sets"):
            if keys.get(name) is not None:
                raise StudyError(
                    f"A Monitor takes no {name}. "
                    "Give each embedding and its predictions when you call it."
                )

        keys |= {"label": label, "groups": groups, "proteins": proteins, "scale": scale}
        keys |= {"donor": donor, "model": {}}
        keys |= {"batch": batch, "condition": condition, "control": control, "metric": metric}
        prepared = prepare_monitor(make_study(cells, keys))
        self._prepared = prepared

        for caution in list_data_cautions(prepared.cells, prepared.question, prepared.unjudged):
            warnings.warn(caution, stacklevel=2)

    def __call__(self, embedding: Any, predictions: Any = None) -> dict[str, float]:
        """Fractions by name; NaN for one that does not apply.

        An atlas has "kept", "encoder", "shown", "label_transfer", "batch_mixing" and
        "condition_kept", and the last four for each label too, as "shown/<label>". Two groups have
        "mixing". Each named protein has "kept/<protein>", "encoder/<protein>" and, with
        predictions, "head/<protein>".

        `embedding` is an array or tensor with a row for each cell, in the cells' order. So is
        `predictions`, with a column for each of the proteins or of the whole panel; or it is a
        DataFrame with named columns.

        With a dict of embeddings by depth, those figures are of the last, and each depth adds
        "kept@<depth>" and "shown@<depth>" for the atlas, and "kept/<protein>@<depth>" for each
        protein.

        An embedding that has collapsed or is not finite gets NaN, so that the training goes on.
        """
        with use_one_thread(with_torch=False):
            return score_embedding(self._prepared, embedding, predictions)
