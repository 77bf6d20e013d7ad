"""The jobs that read one model: its levels on any sample of its cells, and its neighbours."""

from collections.abc import Sequence

from ..budget.lookalikes import Layout
from ..budget.measure import Measured, Subset
from ..budget.mixing import Neighbours, find_neighbours
from ..budget.shares import Ladder
from ..engine.inputs import Input, all_later
from ..engine.jobs import Job, gather
from ..inputs.inputs import Inputs
from ..probes.arrays import Array
from ..probes.decoding import Decoder, fit_decoder, teachers_of
from ..probes.sample import Sample
from . import jobs


def layout_of(inputs: Inputs) -> Input[Layout]:
    return Job("Ordering the cells", jobs.layout, inputs.data.cells.later, inputs.order.later, inputs.holdouts).part()


def neighbours_in(inputs: Inputs, embedding: Input[Array], rows: Array) -> Job[Neighbours]:
    return Job("Finding neighbours", find_neighbours, embedding.later, layout_of(inputs).later, rows)


def repeats(inputs: Inputs, sample: Job[Sample], columns: Array) -> Job[Array] | None:
    """If the targets are labels: for each in `columns`, whether it marks more than counting noise."""
    data = inputs.data
    if not data.kind.are_labels:
        return None
    return Job("Splitting the counts", jobs.repeats, data.rna.later, data.targets.later, columns, sample.later)


class Levels:
    """A model's `depths`, ready to be measured on samples of the cells in `rows`."""

    def __init__(self, inputs: Inputs, depths: list[str], rows: Array, with_tokens: bool = False) -> None:
        self.tokens = inputs.embeddings.tokens() if with_tokens else None
        self.inputs, self.depths = inputs, {depth: inputs.embeddings.at(depth) for depth in depths}
        self.top: Input[jobs.Top] = inputs.data.rna if inputs.data.has_rna else self.depths[depths[0]]
        cells, self.decoders = layout_of(inputs).result.order, dict[str, Job[Decoder]]()
        for depth in depths if inputs.data.has_rna else depths[1:]:
            teachers = teachers_of(cells, self.depths[depth].result.shape[1])
            known = Job("Finding RNA components", jobs.components, self.top.later, teachers).later
            self.decoders[depth] = Job(
                "Decoding the RNA", fit_decoder, self.depths[depth].later, cells, teachers, known, rows
            )
        gather(self.decoders.values())

    def measured(
        self,
        sample: Job[Sample],
        columns: Array,
        subsets: list[Subset],
        left_out: Sequence[Array] = (),
        keeps_top: bool = True,
        names_genes: bool = True,
    ) -> Job[list[list[Measured]]]:
        """The top level is the same for every model, so it is kept in the cache unless there are many samples."""
        inputs, top = self.inputs, self.top.later
        prepared = Job("Preparing readers", jobs.top_level, top, sample.read("rows")).later if keeps_top else None
        depths, decoders, head = (
            all_later(self.depths),
            all_later(self.decoders),
            inputs.predictions and inputs.predictions.later,
        )
        return Job(
            "Reading each level",
            jobs.measure_model,
            sample.later,
            top,
            prepared,
            depths,
            decoders,
            self.tokens and self.tokens.later,
            inputs.data.targets.later,
            head,
            columns,
            subsets,
            list(left_out),
            names_genes,
        )

    def ladder(self, family: int) -> Ladder:
        """How this model's shares are read, with intervals that allow for so many figures."""
        inputs, limits = self.inputs, self.inputs.study.thresholds
        needed = {depth: decoder.result.cells_needed for depth, decoder in self.decoders.items()}
        return Ladder(
            depths=list(self.depths),
            has_rna=inputs.data.has_rna,
            has_head=inputs.has_head,
            has_noise=inputs.data.kind.are_counts,
            family=family,
            margin=limits.skill_margin,
            little=limits.little_loss,
            fewest_cells=limits.min_cells,
            cells=len(inputs.used),
            is_head_scaled=inputs.data.head_scale != "unknown",
            has_tokens=self.tokens is not None,
            may_know_answers=inputs.may_know_answers,
            too_wide={depth: cells for depth, cells in needed.items() if cells},
        )
