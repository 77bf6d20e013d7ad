"""The study file's keys. docs/study-file.md explains each."""

import re
from collections import Counter
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PrivateAttr, model_validator

from .errors import listed

Text = Annotated[str, Field(min_length=1)]
Names = Annotated[list[Text], Field(min_length=1)]
Share = Annotated[float, Field(ge=0, le=1)]
Method = Literal["calibrated", "published"]
MODEL_KEYS = {
    "precomputed": {"depths", "path", "ids"},
    "sentence": {"path", "revision", "precision", "genes", "symbols"},
    "teddy": {"path", "revision", "precision", "size", "medians", "symbols"},
    "geneformer": {"path", "revision", "precision", "size", "dictionaries", "symbols"},
    "python": {"path", "weights"},
}


def require(holds: object, message: str) -> None:
    if not holds:
        raise ValueError(message)


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False)


class Data(Section):
    path: Text
    label: Text
    donor: str | None = None
    proteins_key: str | None = None
    proteins_path: str | None = None
    obs_path: str | None = None
    protein_scale: Literal["counts", "as_is"] = "counts"
    rna_key: str | None = None
    counts: str | None = None
    sha256: str | None = None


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
        require(kinds.count(None) == 2, "give exactly one of column (with test), folds and leave_out")
        require(bool(self.column) == bool(self.test), "column and test go together")
        named = self.validation_column or self.column
        require(named or not self.validation, "validation needs a validation_column")
        require(self.validation or not self.validation_column, "validation_column needs validation")
        both = set(self.test) & set(self.validation) if named == self.column else None
        require(not both, f"{listed(sorted(both or ()))} cannot be both test and validation")
        return self


class Model(Section):
    kind: Literal["precomputed", "sentence", "teddy", "geneformer", "python"]
    path: str | None = None
    depths: dict[Text, Text] = {}
    ids: str | None = None
    revision: str | None = None
    size: str | None = None
    medians: str | None = None
    dictionaries: str | None = None
    symbols: str | None = None
    weights: str | None = None
    genes: Annotated[int, Field(ge=1, le=10_000)] = 30
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        foreign = self.model_fields_set - MODEL_KEYS[self.kind] - {"kind"}
        require(not foreign, f"a {self.kind} model does not take {listed(sorted(foreign))}")
        require("z" not in list(self.depths)[:-1], "depths go from shallow to deep, so z must come last")
        needed = "depths" if self.kind == "precomputed" else "path"
        require(getattr(self, needed), f"a {self.kind} model needs {needed}")
        return self


class Head(Section):
    predictions: str | None = None
    scale: Literal["counts", "clr", "as_is"] | None = None
    recipe: Literal["fair", "source"] = "fair"
    ablations: bool = False

    @model_validator(mode="after")
    def _scale_has_predictions(self) -> Self:
        require(self.predictions or not self.scale, "scale describes predictions, which are not given")
        return self


class Pairs(Section):
    neighbours: Annotated[int, Field(ge=1, le=1000)] = 10
    embedding: str | None = None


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
    gap_margin: Share = 0.05
    skill_margin: Share = 0.02
    ordered: Share = 0.7
    chance: Share = 0.6
    compressed: Share = 0.7
    min_cells: Annotated[float, Field(ge=2)] = 15


class Reference(Section):
    table: Text
    credit: Text
    differences: list[str] = []


class Study(Section):
    format: Literal[1] = 1
    name: str
    proteins: Names
    method: Method = "calibrated"
    seed: int = 0
    data: Data
    groups: dict[Text, Names]
    pair_sets: Annotated[dict[Text, PairSet], Field(min_length=1)] = {"all": PairSet()}
    split: Split = Split(folds=4)
    model: Model
    head: Head = Head()
    pairs: Pairs = Pairs()
    probes: Probes = Probes()
    tokens: Tokens | None = None
    controls: Controls = Controls()
    thresholds: Thresholds = Thresholds()
    reference: Reference | None = None
    _folder: Path = PrivateAttr(default_factory=Path.cwd)

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        plain = re.fullmatch(r"\w([\w .+-]{0,98}[\w+-])?", self.name)
        require(plain, f"name {self.name!r} becomes a folder: use letters, digits, spaces and . _ + -")
        require(len(self.groups) == 2, f"[groups] needs exactly two groups, not {listed(self.groups)}")
        labels = [label for group in self.groups.values() for label in set(group)]
        for values, where in ((self.proteins, "twice in proteins"), (labels, "in both groups")):
            repeated = [value for value, count in Counter(values).items() if count > 1]
            require(not repeated, f"{listed(repeated)} is {where}")
        require(self.thresholds.chance <= self.thresholds.ordered, "thresholds.chance is above ordered")
        kind = self.model.kind
        has_weights = kind not in ("precomputed", "python")
        require(has_weights or not self.controls.random_weights, f"a {kind} model has no random_weights")
        if self.tokens:
            require(kind != "precomputed", "[tokens] needs a model with tokens; this one is precomputed")
            known = self.tokens.pair_set in (None, *self.pair_sets)
            require(known, f"tokens.pair_set must be one of {listed(self.pair_sets)}")
        return self

    @property
    def folder(self) -> Path:
        return self._folder

    def locate(self, path: str) -> Path:
        return self._folder / Path(path).expanduser()

    def question(self) -> dict[str, Any]:
        """What is asked, as opposed to the model that answers. Findings compare only under one question."""
        split = self.split.model_dump()
        return {
            "proteins": sorted(self.proteins),
            "groups": [[name, sorted(set(labels))] for name, labels in self.groups.items()],
            "pair_sets": {name: sorted(set(kept.exclude)) for name, kept in self.pair_sets.items()},
            "method": self.method,
            "split": {key: sorted(to) if isinstance(to, list) else to for key, to in split.items() if to},
            "label": self.data.label,
            "protein_scale": self.data.protein_scale,
            "pairs": self.pairs.model_dump(),
            "thresholds": self.thresholds.model_dump(),
        }
