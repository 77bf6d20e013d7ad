"""The study file's keys. docs/study-file.md explains each."""

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PrivateAttr, model_validator

from .errors import StudyError, quote_all
from .section import Section, Text, require

LABEL = "label"  # the one "protein" of a study whose target is its groups
ALL = "all"  # in place of a protein: all the targets together
PROGRAMMES = "rna"  # as a target
Names = Annotated[list[Text], Field(min_length=1)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Label = Annotated[
    str, BeforeValidator(lambda value: str(value) if isinstance(value, bool) else value)
]


def _as_list(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


class Data(Section):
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
    exclude: dict[Text, Annotated[list[Label], BeforeValidator(_as_list)]] = {}

    @property
    def batch_columns(self) -> list[str]:
        """A batch is each combination of their values."""
        return (
            [self.batch]
            if self.batch and isinstance(self.batch, str)
            else sorted(set(self.batch or ()))
        )

    @property
    def batch_name(self) -> str:
        return " + ".join(self.batch_columns)


class PairSet(Section):
    exclude: list[str] = []


class Split(Section):
    column: str | None = None
    test: list[str] = []
    validation: list[str] = []
    validation_column: str | None = None
    folds: Annotated[int, Field(ge=2, le=100)] | None = None
    leave_out: str | None = None

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        kinds = [self.column, self.folds, self.leave_out]
        require(
            kinds.count(None) == 2, "give exactly one of column (with test), folds and leave_out"
        )
        require(bool(self.column) == bool(self.test), "column and test go together")
        named = self.validation_column or self.column
        require(named or not self.validation, "validation needs a validation_column")
        require(self.validation or not self.validation_column, "validation_column needs validation")
        both = set(self.test) & set(self.validation) if named == self.column else None
        require(not both, f"{quote_all(sorted(both or ()))} cannot be both test and validation")
        return self


class Head(Section):
    predictions: str | None = None
    names: dict[Text, Text] = {}
    scale: Literal["counts", "clr", "as_is", "log1p", "clr_across_cells", "unknown"] | None = None
    recipe: Literal["fair", "source"] = "fair"
    ablations: bool = False


class Pairs(Section):
    neighbours: Annotated[int, Field(ge=1, le=1000)] = 10
    embedding: str | None = None

    @property
    def given_neighbours(self) -> int | None:
        """Unless the study gives a number, the budget takes a share of the cells."""
        return self.neighbours if "neighbours" in self.model_fields_set else None


class Probes(Section):
    nonlinear_depths: Names | None = None
    seeds: Annotated[int, Field(ge=2, le=100)] = 3


class Tokens(Section):
    markers: Names
    depths: Names | None = None
    pair_set: str | None = None


class Controls(Section):
    random_weights: bool = False


class Thresholds(Section):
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
    table: Text
    credit: Text
    differences: list[str] = []


@dataclass(frozen=True)
class AskedTargets:
    """What reading the data must know of the question. Without a `target`, the data decides."""

    target: str | None = None
    proteins: list[str] = field(default_factory=list)
    first_group: list[str] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)  # all that the study names


class Study(Section):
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
    def _is_consistent(self) -> Self:
        plain = re.fullmatch(r"\w([\w .+-]{0,98}[\w+-])?", unicodedata.normalize("NFC", self.name))
        require(
            plain, f"name {self.name!r} becomes a folder: use letters, digits, spaces and . _ + -"
        )
        require(
            len(self.groups) in (0, 2),
            f"[groups] needs exactly two groups, not {quote_all(self.groups)}",
        )
        labels = [label for group in self.groups.values() for label in set(group)]
        for values, where in ((self.proteins, "twice in proteins"), (labels, "in both groups")):
            repeated = [value for value, count in Counter(values).items() if count > 1]
            require(not repeated, f"{quote_all(repeated)} is {where}")
        require(
            self.thresholds.chance <= self.thresholds.ordered, "thresholds.chance is above ordered"
        )
        strangers = self.display_names.keys() - set(self.proteins)
        require(
            not strangers,
            f"[display_names] has {quote_all(sorted(strangers))}, which is not in proteins",
        )
        require(
            self.target != LABEL or self.proteins in ([], [LABEL]),
            'target = "label" takes the place of proteins',
        )
        require(
            self.target != PROGRAMMES or not self.proteins,
            'target = "rna" takes the place of proteins',
        )
        require(
            self.data.label or not self.groups,
            "[groups] needs data.label, the column that has their labels",
        )
        require(self.data.label or self.target != LABEL, 'target = "label" needs data.label')
        require(
            self.data.condition or self.data.control is None,
            "data.control is a value of data.condition: name that",
        )
        if self.tokens:
            known = self.tokens.pair_set in (None, *self.pair_sets)
            require(known, f"tokens.pair_set must be one of {quote_all(self.pair_sets)}")
        return self

    @property
    def folder(self) -> Path:
        return self._folder

    @property
    def in_memory(self) -> dict[str, Any]:
        """The cells and arrays that a call was given, by the names that stand for them among the keys."""
        return self._in_memory

    def locate(self, path: str) -> Path:
        return self._folder / Path(path).expanduser()

    def asked_targets(self) -> AskedTargets:
        expects_panel = (
            self.proteins
            or self.data.proteins_key
            or self.data.proteins_path
            or self.head.predictions
        )
        target = self.target or ("proteins" if expects_panel else None)
        first_group = next(iter(self.groups.values()), [])
        named = [*self.groups.values(), *(pair_set.exclude for pair_set in self.pair_sets.values())]
        labels = sorted({label for some in named for label in some})
        return AskedTargets(
            target, self.proteins, [] if target == "proteins" else first_group, labels
        )

    def without_arrays(self) -> Self:
        """Gives its keys alone, which are light enough to send to another process."""
        study = self.model_copy()
        study._in_memory = {}
        return study

    def split_seeds(self) -> list[Self]:
        """Gives a study for each of the model's seeds. A list for a depth has one place for each seed."""
        depths = self.model.get("depths")
        if self.model.get("kind") != "precomputed" or not isinstance(depths, dict):
            return [self]
        counts = {len(places) for places in depths.values() if isinstance(places, list)}
        if not counts:
            return [self]
        if len(counts) > 1 or 0 in counts:
            raise StudyError(
                "A list in model.depths is the model's seeds, so each list must have one entry a seed."
            )
        studies = []
        for seed in range(counts.pop()):
            of_seed = {
                depth: places[seed] if isinstance(places, list) else places
                for depth, places in depths.items()
            }
            studies.append(self.model_copy(update={"model": self.model | {"depths": of_seed}}))
        return studies

    def with_labels_as_targets(self) -> Self:
        """Once the labels are known to be the target."""
        return self.model_copy(update={"target": LABEL, "proteins": [LABEL] if self.groups else []})

    def for_a_scan(self, keeps_groups: bool, keeps_proteins: bool) -> Self:
        groups = self.groups if keeps_groups else {}
        proteins = self.proteins if keeps_proteins else []
        return self.model_copy(
            update={"groups": groups, "proteins": proteins, "pair_sets": {"all": PairSet()}}
        )

    @property
    def has_pairs(self) -> bool:
        """Whether look-alike pairs are sought. That takes two groups, and their proteins or labels as the target."""
        return bool(self.groups) and self.target != PROGRAMMES

    @property
    def asked_about(self) -> list[str]:
        """The targets that get an answer. Look-alikes differ in single ones, so a study of those reports no ALL."""
        return self.proteins if self.has_pairs else [ALL, *self.proteins]

    def require_question(self) -> None:
        if not self.asked_about:
            raise StudyError(
                "The study has groups and no proteins. Give them, or let `cellclaims scan` find them."
            )
        if self.method == "published" and not self.has_pairs:
            raise StudyError(
                'method = "published" needs two groups and their proteins. Give them, or leave it out.'
            )

    def question(self) -> dict[str, Any]:
        """What is asked, as opposed to the model that answers. Findings compare only under one question."""
        split = self.split.model_dump()
        excluded = {name: sorted(values) for name, values in self.data.exclude.items()}
        return {
            "excluded cells": excluded or None,
            "proteins": sorted(self.proteins),
            "groups": [[name, sorted(set(labels))] for name, labels in self.groups.items()],
            "pair_sets": {name: sorted(set(kept.exclude)) for name, kept in self.pair_sets.items()},
            "method": self.method,
            "split": {
                key: sorted(to) if isinstance(to, list) else to for key, to in split.items() if to
            },
            "label": self.data.label,
            "batch": self.data.batch and self.data.batch_name,
            "condition": self.data.condition,
            "control": self.data.control,
            "metric": None if self.metric == "euclidean" else self.metric,
            "target": None if self.proteins or self.target == "proteins" else self.target,
            "protein_scale": self.data.protein_scale,
            "pairs": self.pairs.model_dump(),
            "thresholds": self.thresholds.model_dump(),
        }


def list_differences(one: dict[str, Any], other: dict[str, Any]) -> list[str]:
    """The parts in which two questions differ. What a group is called is no part of a question."""

    def asked(question: dict[str, Any], part: str) -> object:
        return (
            [labels for _, labels in question.get(part, ())]
            if part == "groups"
            else question.get(part)
        )

    return [part for part in other if asked(one, part) != asked(other, part)]
