"""The one way from a study to its figures. Every call, and every claim that reads the budget, comes through here."""

from dataclasses import dataclass

from ..encoders.loaded import LoadedModel
from ..encoders.loading import FoundModel, learns_proteins, load_model
from ..engine.jobs import Job
from ..engine.steps import cached
from ..reading.cells import Cells, Predictions
from ..reading.read import read
from ..study.errors import of_the_model
from ..study.schema import Study
from .asking import ask, with_target
from .embedded import Embedded, top_of
from .figures import Figure, Figures
from .levels import components_of
from .lookalikes import Lookalikes, find_lookalikes
from .measuring import Measured, Reference, measure, measure_reference
from .model_checks import checked, given_head, other_embedding, pairing_embedding
from .question import Question
from .seen_columns import seen_column
from .top_level import fit_top_level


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
    """Measures all that no model changes. Without RNA, a model is held against its own first depth."""
    top = top_of(cells, embedded)
    components = components_of(top, question.layout)
    top_level = cached("Reading the RNA's level", fit_top_level, question, top, components)
    return cached("Finding neighbours in the RNA", measure_reference, cells, question, top_level)


def measuring(opened: Opened, embedded: Embedded) -> Job[Measured]:
    """Names the measuring step without running it, so that several models can share the cores."""
    reference = reference_for(opened.cells, opened.question, embedded)
    return Job("Reading each level", measure, opened.cells, opened.question, reference, embedded)


def lookalikes_of(opened: Opened, embedded: Embedded) -> Lookalikes:
    pairing = pairing_embedding(opened.model, opened.cells, opened.question, embedded)
    return cached("Finding look-alike pairs", find_lookalikes, opened.cells, opened.question, pairing)


def tabulate_facts(opened: Opened, embedded: Embedded) -> Figures:
    """Gives a row for each thing that is known of a model beside its figures, and that bears on a verdict."""
    cells, question, model = opened.cells, opened.question, opened.model
    facts = Figures([Figure(name="cells", count=len(question.layout.order))])

    # We feed a model RNA alone, but one that was made elsewhere may have been given more.
    if model.is_stored or (question.kind.are_labels and model.files):
        facts.append(Figure(name="may_know_answers"))
    if embedded.silence:
        facts.append(Figure(name="negative_control", note=embedded.silence))
    elif cells.has_rna and (model.is_stored or model.files):
        z, components = embedded.depths[embedded.z], components_of(cells.rna, question.layout)
        if column := cached("Checking embeddings", seen_column, z, components, question, bool(cells.columns["label"])):
            facts.append(Figure(name="has_seen", note=column))
    return facts.assign(is_final=True)
