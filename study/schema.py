"""The keys of a study file, as one pydantic model for each section.

docs/study-file.md explains every key. A study is either of a whole atlas, or of two groups of
labels. Two groups are also compared through their look-alike pairs: two cells, one of each group,
that are neighbours in the embedding. A target is something measured that the embedding should
hold: a protein, a gene programme or the label.
"""

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PrivateAttr, model_validator

from .errors import StudyError, quote_all
from .section import Section, Text, require

LABEL = "label"  # as `target`, and then also as the only name in `proteins`
PROGRAMMES = "rna"  # as `target`: the RNA's gene programmes
ALL = "all"  # in place of a protein's name: all the targets together
DEFAULT_NAME = "study"  # of one that is made in Python and is given no name

# A study's name becomes that of a folder. It has at most 100 characters, and Windows would drop a
# final dot or space.
FOLDER_NAME = r"\w([\w .+-]{0,98}[\w+-])?"


def _convert_boolean_to_text(value: object) -> object:
    return str(value) if isinstance(value, bool) else value


def _wrap_in_list(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


Names = Annotated[list[Text], Field(min_length=1)]
Fraction = Annotated[float, Field(ge=0, le=1)]
# A value of a column of annotations. A Boolean column's is written without quotes.
Label = Annotated[str, BeforeValidator(_convert_boolean_to_text)]


class Data(Section):
    """Where the cells are, and which of their columns and matrices mean what."""

    path: Text
    label: str = ""
    donor: str | None = None
    batch: str | list[Text] | None = None
    condition: str | None = None
    control: Label | None = None
    proteins_key: str | None = None
    proteins_path: str | None = None
    proteins_layer: str | None = None
    obs_path: str | None = None
    protein_scale: Literal["counts", "as_is"] = "counts"
    rna_key: str | None = None
    counts: str | None = None
    sha256: str | None = None
    keep_features: list[str] = []
    drop_features: list[str] = []
    exclude: dict[Text, Annotated[list[Label], BeforeValidator(_wrap_in_list)]] = {}

    @property
    def batch_columns(self) -> list[str]:
        """The columns that define the batches. Each combination of their values is one batch."""
        if not self.batch:
            return []
        if isinstance(self.batch, str):
            return [self.batch]
        return sorted(set(self.batch))

    @property
    def batch_name(self) -> str:
        """The batch columns as one name, such as "chemistry + site"."""
        return " + ".join(self.batch_columns)


class PairSet(Section):
    """A selection of the cells, with the look-alike pairs among them: all but some labels."""

    exclude: list[str] = []


class Split(Section):
    """How the test cells are chosen: by a column's values, in folds, or one value at a time."""

    column: str | None = None
    test: list[str] = []
    validation: list[str] = []
    validation_column: str | None = None
    folds: Annotated[int, Field(ge=2, le=100)] | None = None
    leave_out: str | None = None

    @model_validator(mode="after")
    def _check_keys_agree(self) -> Self:
        kinds = [self.column, self.folds, self.leave_out]
        kinds_given = sum(kind is not None for kind in kinds)
        require(kinds_given == 1, "give exactly one of column (with test), folds and leave_out")
        require(bool(self.column) == bool(self.test), "column and test go together")

        validation_column = self.validation_column or self.column
        if self.validation:
            require(validation_column, "validation needs a validation_column")
        if self.validation_column:
            require(self.validation, "validation_column needs validation")

        if validation_column == self.column:
            overlap = sorted(set(self.test) & set(self.validation))
            require(not overlap, f"{quote_all(overlap)} cannot be both test and validation")
        return self


class Head(Section):
    """The model's own predictions of the targets, or how to train a stand-in for its head."""

    predictions: str | None = None
    names: dict[Text, Text] = {}
    scale: Literal["counts", "clr", "as_is", "log1p", "clr_across_cells", "unknown"] | None = None
    recipe: Literal["fair", "source"] = "fair"
    ablations: bool = False


class Pairs(Section):
    """How look-alike pairs are chosen."""

    neighbours: Annotated[int, Field(ge=1, le=1000)] = 10
    embedding: str | None = None

    @property
    def explicit_neighbours(self) -> int | None:
        """The number of neighbours if the study sets it, and otherwise None.

        The default of `neighbours` is for the read-outs. The loss budget has another default, which
        is a fraction of the cells.
        """
        if "neighbours" in self.model_fields_set:
            return self.neighbours
        return None


class Probes(Section):
    """Settings of the read-outs, the predictors that claims fit on an embedding."""

    nonlinear_depths: Names | None = None
    seeds: Annotated[int, Field(ge=2, le=100)] = 3


class Tokens(Section):
    """Settings of the probes that read a transformer's tokens before they are pooled."""

    markers: Names
    depths: Names | None = None
    pair_set: str | None = None


class Controls(Section):
    """Negative controls that are run only on request."""

    random_weights: bool = False


class Thresholds(Section):
    """The margins and limits against which intervals are read."""

    gap_margin: Fraction = 0.05
    skill_margin: Fraction = 0.02
    little_loss: Fraction = 0.1
    mixing_margin: Fraction = 0.05
    batch_margin: Fraction = 0.1
    programme_margin: Fraction = 0.05
    ordered: Fraction = 0.7
    chance: Fraction = 0.6
    compressed: Fraction = 0.7
    min_cells: Annotated[float, Field(ge=2)] = 15


class Reference(Section):
    """Published figures to set beside those of the run."""

    table: Text
    credit: Text
    differences: list[str] = []


@dataclass(frozen=True)
class TargetRequest:
    """The part of a study's question that is needed to read its data."""

    target: str | None = None  # the kind of target; with None, the data decides
    proteins: list[str] = field(default_factory=list)
    first_group: list[str] = field(default_factory=list)  # its labels, unless proteins are targets
    labels: list[str] = field(default_factory=list)  # all that the groups and pair sets name


class Study(Section):
    """A whole study file: the cells, the question that is asked of them, and the model."""

    format: Literal[1] = 1
    name: str
    proteins: list[Text] = []
    target: Literal["proteins", "label", "rna"] | None = None
    display_names: dict[Text, Text] = {}
    method: Literal["calibrated", "published"] = "calibrated"
    gate: Literal["changed", "worse"] = "changed"
    metric: Literal["euclidean", "cosine"] = "euclidean"
    seed: int = 0
    data: Data
    groups: dict[Text, Names] = {}
    pair_sets: Annotated[dict[Text, PairSet], Field(min_length=1)] = {"all": PairSet()}
    split: Split = Split(folds=4)
    model: dict[str, Any]  # its keys depend on its kind, so `encoders` checks them
    head: Head = Head()
    pairs: Pairs = Pairs()
    probes: Probes = Probes()
    tokens: Tokens | None = None
    controls: Controls = Controls()
    thresholds: Thresholds = Thresholds()
    reference: Reference | None = None
    _folder: Path = PrivateAttr(default_factory=Path.cwd)
    _in_memory: dict[str, Any] = PrivateAttr(default_factory=dict)

    @model_validator(mode="after")
    def _check_keys_agree(self) -> Self:
        self._check_name()
        self._check_groups_and_proteins()
        require(
            self.thresholds.chance <= self.thresholds.ordered, "thresholds.chance is above ordered"
        )
        self._check_target_names()
        self._check_columns()
        if self.tokens and self.tokens.pair_set is not None:
            require(
                self.tokens.pair_set in self.pair_sets,
                f"tokens.pair_set must be one of {quote_all(self.pair_sets)}",
            )
        return self

    def _check_name(self) -> None:
        # In composed form, an accented letter is one word character.
        composed = unicodedata.normalize("NFC", self.name)
        require(
            re.fullmatch(FOLDER_NAME, composed),
            f"name {self.name!r} becomes a folder: use letters, digits, spaces and . _ + -",
        )

    def _check_groups_and_proteins(self) -> None:
        require(
            len(self.groups) in (0, 2),
            f"[groups] needs exactly two groups, not {quote_all(self.groups)}",
        )
        _require_unique(self.proteins, "twice in proteins")

        labels = []
        for group in self.groups.values():
            labels.extend(set(group))
        _require_unique(labels, "in both groups")

    def _check_target_names(self) -> None:
        unknown = sorted(self.display_names.keys() - set(self.proteins))
        require(not unknown, f"[display_names] has {quote_all(unknown)}, which is not in proteins")

        if self.target == LABEL:
            require(self.proteins in ([], [LABEL]), 'target = "label" takes the place of proteins')
        if self.target == PROGRAMMES:
            require(not self.proteins, 'target = "rna" takes the place of proteins')

    def _check_columns(self) -> None:
        if self.groups:
            require(self.data.label, "[groups] needs data.label, the column that has their labels")
        if self.target == LABEL:
            require(self.data.label, 'target = "label" needs data.label')
        if self.data.control is not None:
            require(self.data.condition, "data.control is a value of data.condition: name that")

    @property
    def folder(self) -> Path:
        """The folder to which the study's paths are relative."""
        return self._folder

    @property
    def in_memory(self) -> dict[str, Any]:
        """The cells and arrays that a call was given, by their placeholders among the keys."""
        return self._in_memory

    @property
    def has_pairs(self) -> bool:
        """Whether look-alike pairs are sought. That takes groups, and no programmes as targets."""
        return bool(self.groups) and self.target != PROGRAMMES

    @property
    def reported_targets(self) -> list[str]:
        """The targets that get an answer in the report.

        Look-alike cells differ in single targets, so a study of such pairs has no answer for all
        the targets together.
        """
        if self.has_pairs:
            return self.proteins
        return [ALL, *self.proteins]

    def locate(self, path: str) -> Path:
        """Gives the path that one of the study's keys means."""
        return self._folder / Path(path).expanduser()

    def require_question(self) -> None:
        """Refuses a study that asks nothing, or whose method cannot answer what it asks.

        This is apart from validation, as `scan` takes a study that has no proteins yet.
        """
        if not self.reported_targets:
            raise StudyError(
                "The study has groups and no proteins. "
                "Give them, or let `cellclaims scan` find them."
            )
        if self.method == "published" and not self.has_pairs:
            raise StudyError(
                'method = "published" needs two groups and their proteins. '
                "Give them, or leave it out."
            )

    def describe_question(self) -> dict[str, Any]:
        """Describes what the study asks, as opposed to the model that answers.

        Findings can be compared only under the same question, so accepted.json records this. Lists
        are sorted where their order means nothing. Several parts are None at their default, which
        is also how a record that lacks them is read.
        """
        excluded = {column: sorted(values) for column, values in self.data.exclude.items()}
        groups = [[name, sorted(set(labels))] for name, labels in self.groups.items()]
        pair_sets = {name: sorted(set(cells.exclude)) for name, cells in self.pair_sets.items()}

        split = {}
        for key, value in self.split.model_dump().items():
            if value:
                split[key] = sorted(value) if isinstance(value, list) else value

        batch = self.data.batch_name if self.data.batch else self.data.batch
        metric = None if self.metric == "euclidean" else self.metric
        is_about_proteins = self.proteins or self.target == "proteins"
        target = None if is_about_proteins else self.target

        return {
            "excluded cells": excluded or None,
            "proteins": sorted(self.proteins),
            "groups": groups,
            "pair_sets": pair_sets,
            "method": self.method,
            "split": split,
            "label": self.data.label,
            "batch": batch,
            "condition": self.data.condition,
            "control": self.data.control,
            "metric": metric,
            "target": target,
            "protein_scale": self.data.protein_scale,
            "pairs": self.pairs.model_dump(),
            "thresholds": self.thresholds.model_dump(),
        }

    def describe_targets(self) -> TargetRequest:
        """Collects what the reading of the data must know about the targets and labels."""
        expects_antibodies = (
            self.proteins
            or self.data.proteins_key
            or self.data.proteins_path
            or self.head.predictions
        )
        target = self.target
        if target is None and expects_antibodies:
            target = "proteins"

        groups = list(self.groups.values())
        first_group = groups[0] if groups and target != "proteins" else []

        labels = set()
        for group in groups:
            labels.update(group)
        for pair_set in self.pair_sets.values():
            labels.update(pair_set.exclude)

        return TargetRequest(target, self.proteins, first_group, sorted(labels))

    def split_seeds(self) -> list[Self]:
        """Splits the study into one for each of the model's seeds, or training runs.

        Only a precomputed model has seeds: a list in its `depths` has one embedding for each. A
        depth that is no list is shared by all the seeds.
        """
        depths = self.model.get("depths")
        if self.model.get("kind") != "precomputed" or not isinstance(depths, dict):
            return [self]

        seeds_by_depth = {depth: keys for depth, keys in depths.items() if isinstance(keys, list)}
        if not seeds_by_depth:
            return [self]

        seed_counts = {len(keys) for keys in seeds_by_depth.values()}
        if len(seed_counts) > 1 or 0 in seed_counts:
            raise StudyError(
                "A list in model.depths is the model's seeds, so each list must have one entry "
                "for each seed."
            )

        studies = []
        for seed in range(seed_counts.pop()):
            seed_keys = {depth: keys[seed] for depth, keys in seeds_by_depth.items()}
            model = self.model | {"depths": depths | seed_keys}
            studies.append(self.model_copy(update={"model": model}))
        return studies

    def copy_without_arrays(self) -> Self:
        """Copies the study's keys alone, which are light enough to send to another process."""
        study = self.model_copy()
        study._in_memory = {}
        return study

    def copy_with_labels_as_targets(self) -> Self:
        """Copies the study, once the data has shown that the labels are its target."""
        proteins = [LABEL] if self.groups else []
        return self.model_copy(update={"target": LABEL, "proteins": proteins})

    def copy_for_scan(self, keeps_groups: bool, keeps_proteins: bool) -> Self:
        """Copies the study for a scan, without the groups or proteins that the scan should seek.

        A scan takes all the cells, so the study's pair sets are dropped too.
        """
        groups = self.groups if keeps_groups else {}
        proteins = self.proteins if keeps_proteins else []
        pair_sets = {"all": PairSet()}
        return self.model_copy(
            update={"groups": groups, "proteins": proteins, "pair_sets": pair_sets}
        )


def _require_unique(values: list[str], complaint: str) -> None:
    repeated = [value for value, count in Counter(values).items() if count > 1]
    require(not repeated, f"{quote_all(repeated)} is {complaint}")


def list_differences(first: dict[str, Any], second: dict[str, Any]) -> list[str]:
    """Lists the parts of the second question in which the first differs from it."""
    return [part for part in second if _read_part(first, part) != _read_part(second, part)]


def _read_part(question: dict[str, Any], part: str) -> object:
    """Reads one part of a question. Of the groups only the labels count, and not the names."""
    if part == "groups":
        return [labels for _, labels in question.get(part, ())]
    return question.get(part)
