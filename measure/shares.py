"""From a target's skills to its shares. Each share is one level less the next."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np

from ..probes.pairs import obstacle
from ..probes.significance import critical, half_width
from ..study.schema import Thresholds
from .budget import TOKENS, Aspect, BestDepth, Part, Share, cells_for, reading_of
from .embedded import Embedded
from .pipeline import Opened
from .scores import Scores
from .skills import Skills
from .targets import CEILING, GAP, HEAD, RESCALED, TOP, TOP_ALONE, Z, alone, own

Between = tuple[str | None, str | None]  # a level and the one below it; above all is 1, and below all 0
FAR_BEYOND = 0.05


@dataclass(frozen=True, kw_only=True)
class ShareRules:
    """Which shares a model has, and how they are read. Intervals allow for a `family` of figures."""

    depths: list[str]
    has_rna: bool
    has_head: bool
    is_head_scaled: bool
    has_tokens: bool
    has_noise: bool
    may_know_answers: bool  # not a model that we feed RNA alone
    cells_needed: dict[str, int]  # by a depth that is too wide for these cells
    cells: int  # in the study
    limits: Thresholds
    family: int

    @property
    def parts(self) -> dict[Part, Between]:
        parts = parts_of_a_model(self.has_head, has_encoder=self.has_rna or len(self.depths) > 1)
        parts["unread"] = CEILING if self.has_noise else None, TOP
        if self.has_noise:
            parts["noise"] = None, CEILING
        return parts

    @property
    def steps(self) -> dict[str, Between]:
        """The encoder's, by the depth at which each ends. Without RNA, the first depth ends none."""
        depths = self.depths if self.has_rna else self.depths[1:]
        ends = [TOKENS] * self.has_tokens + depths
        levels = [TOP, *[TOKENS] * self.has_tokens, *map(alone, depths[:-1]), Z]
        return dict(zip(ends, pairwise(levels), strict=False))

    @property
    def aspects(self) -> dict[Aspect, Between]:
        """The head's: what a new scale for its predictions would give back, and what it would not."""
        information: dict[Aspect, Between] = {"information": (Z, RESCALED)}
        return {"scale": (RESCALED, HEAD), **information} if self.is_head_scaled else information

    def for_skills(self, skills: Skills) -> Self:
        """A head may predict only some of a panel."""
        return replace(self, has_head=HEAD in skills.names)

    def own(self, depth: str) -> str:
        return own(depth, self.depths, self.has_rna)

    def shares(self, skills: Skills, with_steps: bool) -> list[Share]:
        found = []
        for part, between in self.parts.items():
            found.append(self.share(skills, part, between))
            if part == "encoder" and with_steps:
                found += [self._step(skills, depth) for depth in self.steps]
            if part == "head" and with_steps:
                found += [self.share(skills, part, step, aspect=aspect) for aspect, step in self.aspects.items()]
        return found

    def lost_so_far(self, skills: Skills) -> list[Share]:
        """For each depth before z, what neither it nor a later one has. It `loses` only once a step is to blame."""
        found, is_located = [], False
        for depth in list(self.steps)[:-1]:
            is_located = is_located or self._falls_for_good(skills, depth)
            share = self.share(skills, "encoder", (TOP, self._best_from(skills, depth)), depth)
            found.append(share if is_located else _unblamed(share))
        return found

    def share(self, skills: Skills, part: Part, between: Between, depth: str = "", aspect: Aspect = "") -> Share:
        """A step's interval allows for the part's other steps too."""
        value, error = _difference(skills, between)
        family = self.family * (len(self.steps) if depth else len(self.aspects) if aspect else 1)
        half = half_width(error, skills.cells - 1, family)
        share = Share(part=part, depth=depth, aspect=aspect, value=value, low=value - half, high=value + half)
        if part in ("head", "encoder"):
            return self._read(share)
        share.high = min(share.high, max(value, 1))
        if part == "noise":
            share.low = max(share.low, 0)
        return share

    def _read(self, share: Share) -> Share:
        margin, little = self.limits.skill_margin, self.limits.little_loss
        share.reading = reading_of(share.low, share.high, margin, little)
        if share.reading == "unsure":
            distance = max(share.value - margin, little - share.value)
            share.cells_to_settle = cells_for(share.high - share.value, distance, self.cells)
        needed = share.part == "encoder" and self.cells_needed.get(share.depth or self.depths[-1])
        if needed and share.reading != "little":  # a lossless map of the RNA could look like this
            share.reading = "unsure"
            share.low = min(share.low, 0)
            share.cells_to_settle = needed
            share.is_too_wide = True
        return share

    def _step(self, skills: Skills, depth: str) -> Share:
        share = self.share(skills, "encoder", self.steps[depth], depth)
        is_whole_loss = len(self.depths) == 1
        return share if is_whole_loss or self._falls_for_good(skills, depth) else _unblamed(share)

    def _falls_for_good(self, skills: Skills, depth: str) -> bool:
        """Whether this depth and all later ones are shown to have less than an earlier one.

        That the first depth has less than the RNA shows nothing: its tokens may hold what their mean does not.
        """
        if depth not in self.depths:
            return self.share(skills, "encoder", (TOP, TOKENS), depth).reading == "loses"
        earlier = [self.own(one) for one in self.depths[: self.depths.index(depth)]]
        if not earlier:
            return False
        between = _best(skills, earlier), self._best_from(skills, depth)
        return self.share(skills, "encoder", between, depth).reading == "loses"

    def _best_from(self, skills: Skills, depth: str) -> str:
        if depth not in self.depths:
            return TOKENS
        return _best(skills, [*map(self.own, self.depths[self.depths.index(depth) : -1]), Z])

    def given_back(self, skills: Skills | None, genes: int) -> Share | None:
        """By the first so many, if that was measured."""
        if not (skills and genes and str(genes) in skills.names):
            return None
        return self.share(skills, "kept", (str(genes), "0"))

    def best_depth(self, skills: Skills) -> BestDepth | None:
        if len(self.depths) < 2:
            return None
        held = {depth: skills.difference(self.own(depth))[0] for depth in self.depths}
        best = max(held, key=held.__getitem__)
        least_behind, most_behind = {}, {}
        for depth in self.depths:
            value, error = skills.difference(self.own(best), self.own(depth))
            half = half_width(error, skills.cells - 1, len(self.depths) - 1)  # the best of many is partly luck
            least_behind[depth], most_behind[depth] = value - half, value + half
        first, *_, z = self.depths
        earliest = next(depth for depth in self.depths if least_behind[depth] <= 0)
        return BestDepth(
            depth=best,
            skill=held[best],
            skill_at_z=held[z],
            earliest=earliest,
            within=most_behind[earliest],
            beats_z=least_behind[z] > 0,
            gain_over_first=held[best] - held[first] if least_behind[first] > 0 else 0,
        )

    def obstacle(self, skills: Skills | None, protein: str, pairs: int) -> str | None:
        """Why so many look-alike pairs give no shares."""
        if not skills:
            return obstacle(pairs, 0, self.limits.min_cells, protein, False)
        gap, error = skills.difference(GAP)
        differ = abs(gap) > critical(skills.cells - 1) * error
        return obstacle(skills.pairs, skills.cells, self.limits.min_cells, protein, differ)

    def add_population(self, shares: list[Share], skills: Skills, donors: int) -> None:
        """Gives each part its interval for donors like these, by the jackknife over so many."""
        for share in shares:
            if not share.step:
                moves = skills.without_each_donor(*self.parts[share.part])
                half = half_width(float(np.sqrt(moves @ moves * (donors - 1) / donors)), donors - 1)
                # What is unsure of these donors is unsure of others too.
                share.population = min(share.value - half, share.low), max(min(share.value + half, 1), share.high)

    def lead_over_rna(self, skills: Skills) -> dict[str, float]:
        """How far the embedding, and the head beyond that, are shown to outdo our own readers of the RNA."""
        if not self.has_rna:
            return {}
        z, found = alone(self.depths[-1]), {}
        contrasts = {"embedding": [(z, TOP_ALONE)]} if self.may_know_answers else {}
        if self.has_head:
            contrasts["head"] = [(HEAD, TOP_ALONE), (HEAD, z)]
        for name, pairs in contrasts.items():
            leads = [skills.difference(*between) for between in pairs]
            if min(lead - half_width(error, skills.cells - 1, self.family) for lead, error in leads) > FAR_BEYOND:
                found[name] = leads[0][0]
        return found


def rules_for(opened: Opened, embedded: Embedded, scores: Scores, family: int) -> ShareRules:
    question, model = opened.question, opened.model
    return ShareRules(
        depths=list(embedded.depths),
        has_rna=opened.cells.has_rna,
        has_head=embedded.head is not None,
        is_head_scaled=embedded.head is None or embedded.head.is_scaled,
        has_tokens=embedded.tokens is not None,
        has_noise=question.kind.are_counts or question.kind.are_programmes,
        # We feed a model RNA alone, but one that was trained elsewhere may have learnt these cells' labels.
        may_know_answers=model.is_stored or (question.kind.are_labels and bool(model.files)),
        cells_needed=scores.cells_needed,
        cells=len(question.layout.order),
        limits=opened.study.thresholds,
        family=family,
    )


def _unblamed(share: Share) -> Share:
    return share.model_copy(update={"reading": "unsure"}) if share.reading == "loses" else share


def _best(skills: Skills, names: list[str]) -> str:
    return max(names, key=lambda name: skills.difference(name)[0])


def _difference(skills: Skills, between: Between) -> tuple[float, float]:
    value, error = skills.difference(*between)
    return value + (1 if between[0] is None else 0), error


def parts_of_a_model(has_head: bool, has_encoder: bool) -> dict[Part, Between]:
    parts: dict[Part, Between] = {"kept": (HEAD, None), "head": (Z, HEAD)} if has_head else {"kept": (Z, None)}
    return {**parts, "encoder": (TOP, Z)} if has_encoder else parts
