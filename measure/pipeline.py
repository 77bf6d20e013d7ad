"""The one way from a study to its figures. Every call, and every claim that reads the budget, comes through here."""

from dataclasses import dataclass, replace

from ..encoders.loaded import LoadedModel
from ..encoders.loading import FoundModel, learns_proteins, load_model
from ..engine.jobs import Job
from ..engine.steps import cached, results_of
from ..reading.cells import Cells, Predictions
from ..reading.read import read
from ..study.errors import of_the_model
from ..study.schema import Study
from .asking import ask, with_target
from .embedded import Embedded, top_of
from .levels import components_of
from .lookalikes import Lookalikes, find_lookalikes
from .model_checks import checked, given_head, other_embedding, pairing_embedding
from .neighbourhood import survey
from .question import Question
from .reference import Reference, prepare
from .scores import Scores, measure
from .seen_columns import seen_column


@dataclass(frozen=True)
class Opened:
    """A study that has passed every guard that needs no long work."""

    study: Study
    cells: Cells
    model: LoadedModel
    question: Question
    head: Predictions | None  # those that the study gives


def open_study(
    study: Study,
    cells: Cells | None = None,
    found: FoundModel | None = None,
    is_halved: bool = False,
    is_scan: bool = False,
) -> Opened:
    """Studies of the same data may share their `cells`."""
    cells = cells or read(study)
    study = with_target(study, cells)
    with of_the_model():
        model = load_model(study, cells, found)
    question = ask(study, cells, model.has_genes, is_halved or learns_proteins(study), is_scan)
    with of_the_model():
        head = given_head(study, cells, question, model)
    return Opened(study, cells, model, question, head)


def embed(opened: Opened, may_be_silent: bool = False) -> Embedded:
    """Runs the model, and checks what it gives. Only a negative control may say nothing of its cells."""
    with of_the_model():
        outputs = opened.model.run(opened.cells, opened.question.folds[0])
        return checked(outputs, opened.head, opened.model, opened.cells, opened.question, may_be_silent)


def depths_of(opened: Opened) -> list[str]:
    """With every embedding checked that can be had without long work."""
    depths = opened.model.depths or list(embed(opened).depths)
    if (paired_on := opened.study.pairs.embedding) and paired_on not in depths:
        other_embedding(paired_on, opened.model, opened.cells, opened.question)
    return depths


def reference_for(cells: Cells, question: Question, embedded: Embedded | None = None) -> Reference:
    """All that no model changes. Without RNA, a model is held against its own first depth."""
    top = top_of(cells, embedded)
    components = components_of(top, question.layout)
    reference = cached("Reading the RNA's level", prepare, question, top, components)
    return replace(reference, survey=cached("Finding neighbours in the RNA", survey, cells, question, components))


def score(opened: Opened, embedded: Embedded, lookalikes: Lookalikes | None = None, explains: bool = False) -> Scores:
    """With `lookalikes`, also the shares among them. If it `explains`, also a loss's genes."""
    (scores,) = results_of([scoring(opened, embedded, lookalikes, explains)])
    return scores


def scoring(
    opened: Opened, embedded: Embedded, lookalikes: Lookalikes | None = None, explains: bool = False
) -> Job[Scores]:
    """The same as a job, so that several models can share the cores."""
    reference = reference_for(opened.cells, opened.question, embedded)
    return Job("Reading each level", measure, opened.cells, opened.question, reference, embedded, lookalikes, explains)


def lookalikes_of(opened: Opened, embedded: Embedded) -> Lookalikes:
    pairing = pairing_embedding(opened.model, opened.cells, opened.question, embedded)
    return cached("Finding look-alike pairs", find_lookalikes, opened.cells, opened.question, pairing)


def has_seen(opened: Opened, embedded: Embedded) -> str:
    """We feed a model RNA alone, but one from elsewhere may have been given the cells' "labels" or "conditions"."""
    cells, question = opened.cells, opened.question
    if not (cells.has_rna and (opened.model.is_stored or opened.model.files)):
        return ""
    z, components = embedded.depths[embedded.z], components_of(cells.rna, question.layout)
    return cached("Checking embeddings", seen_column, z, components, question, bool(cells.columns["label"]))
