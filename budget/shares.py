"""From a target's skills to its shares. Each share is one level less the next."""

from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from ..probes.pairs import obstacle
from ..probes.significance import critical, half_width, jackknife_error
from ..results.budget import TOKENS, Aspect, BestDepth, Part, Share, cells_for, reading_of
from .measure import CEILING, GAP, HEAD, RESCALED, RNA, alone, at_depth
from .skills import Skills

Between = tuple[str | None, str | None]  # a level and the one below it; above all is 1, and below all 0
FAR_BEYOND = 0.05


@dataclass(frozen=True)
class Ladder:
    """A model's levels, and how the shares between them are read. Intervals allow for a `family` of figures."""

    depths: list[str]
    has_rna: bool
    has_head: bool
    has_noise: bool
    family: int
    margin: float
    little: float
    fewest_cells: float
    cells: int  # in the study
    is_head_scaled: bool = True
    has_tokens: bool = False
    may_know_answers: bool = True  # not a model that we feed RNA alone
    too_wide: dict[str, int] = field(default_factory=dict)  # the cells that each such depth would need

    @property
    def levels(self) -> list[str]:
        return [RNA] * self.has_rna + [at_depth(depth) for depth in self._stages]

    @property
    def _stages(self) -> list[str]:
        return [TOKENS] * self.has_tokens + self.depths

    @property
    def parts(self) -> dict[Part, Between]:
        top, z = self.levels[0], self.levels[-1]
        parts: dict[Part, Between] = {"kept": (HEAD, None), "head": (z, HEAD)} if self.has_head else {"kept": (z, None)}
        if top != z:
            parts["encoder"] = top, z
        parts["unread"] = CEILING if self.has_noise else None, top
        if self.has_noise:
            parts["noise"] = None, CEILING
        return parts

    @property
    def steps(self) -> dict[str, Between]:
        """The encoder's, by the depth at which each ends. Without RNA, the first depth ends none."""
        ends = self._stages if self.has_rna else self._stages[1:]
        return dict(zip(ends, pairwise(self.levels), strict=True))

    @property
    def aspects(self) -> dict[Aspect, Between]:
        """The head's: what a new scale for its predictions would give back, and what it would not."""
        information: dict[Aspect, Between] = {"information": (self.levels[-1], RESCALED)}
        return {"scale": (RESCALED, HEAD), **information} if self.is_head_scaled else information

    def shares(self, skills: Skills, with_steps: bool) -> list[Share]:
        found = []
        for part, between in self.parts.items():
            found.append(self.share(skills, part, between))
            if part == "encoder" and with_steps:
                found += [self.share(skills, part, step, depth) for depth, step in self.steps.items()]
            if part == "head" and with_steps:
                found += [self.share(skills, part, step, aspect=aspect) for aspect, step in self.aspects.items()]
        return found

    def lost_so_far(self, skills: Skills) -> list[Share]:
        """For each depth before z, what the encoder has lost in all its steps until there."""
        earlier = self.steps.keys() - {self.depths[-1]}
        return [self.share(skills, "encoder", (self.levels[0], at_depth(depth)), depth) for depth in sorted(earlier)]

    def share(self, skills: Skills, part: Part, between: Between, depth: str = "", aspect: Aspect = "") -> Share:
        """A step's interval allows for the part's other steps too."""
        value, error = _difference(skills, between)
        family = self.family * (len(self.steps) if depth else len(self.aspects) if aspect else 1)
        half = half_width(error, skills.cells - 1, family)
        share = Share(part=part, depth=depth, aspect=aspect, value=value, low=value - half, high=value + half)
        if part in ("head", "encoder"):
            margin, little = self.margin, self.little
            share.reading = reading_of(share.low, share.high, margin, little)
            if share.reading == "unsure":
                share.cells_to_settle = cells_for(half, max(value - margin, little - value), self.cells)
            needed = part == "encoder" and self.too_wide.get(depth or self.depths[-1])
            if needed and share.reading != "little":  # a lossless map of the RNA could look like this
                share.reading, share.low, share.cells_to_settle, share.is_too_wide = (
                    "unsure",
                    min(share.low, 0),
                    needed,
                    True,
                )
        else:
            share.high = min(share.high, max(value, 1))
        if part == "noise":
            share.low = max(share.low, 0)
        return share

    def given_back(self, skills: Skills | None, genes: int) -> Share | None:
        """By the first so many, if that was measured."""
        if not (skills and genes and str(genes) in skills.names):
            return None
        return self.share(skills, "kept", (str(genes), "0"))

    def best_depth(self, skills: Skills) -> BestDepth | None:
        if len(self.depths) < 2:
            return None
        names = {depth: alone(at_depth(depth)) for depth in self.depths}
        held = {depth: skills.difference(name)[0] for depth, name in names.items()}
        best = max(held, key=held.__getitem__)
        behind = {}
        for depth in self.depths:
            value, error = skills.difference(names[best], names[depth])
            half = half_width(error, skills.cells - 1, len(self.depths) - 1)  # the best of many is partly luck
            behind[depth] = value - half, value + half
        z, earliest = self.depths[-1], next(depth for depth in self.depths if behind[depth][0] <= 0)
        return BestDepth(
            depth=best,
            skill=held[best],
            skill_at_z=held[z],
            earliest=earliest,
            within=behind[earliest][1],
            beats_z=behind[z][0] > 0,
        )

    def obstacle(self, skills: Skills | None, protein: str, pairs: int) -> str | None:
        """Why so many look-alike pairs give no shares."""
        if not skills:
            return obstacle(pairs, 0, self.fewest_cells, protein, False)
        gap, error = skills.difference(GAP)
        differ = abs(gap) > critical(skills.cells - 1) * error
        return obstacle(skills.pairs, skills.cells, self.fewest_cells, protein, differ)

    def add_population(self, shares: list[Share], refits: list[Skills | None]) -> None:
        """Gives each part its interval for donors like these, from fits without each donor in turn."""
        for share in shares:
            values = np.array([_difference(one, self.parts[share.part])[0] if one else np.nan for one in refits])
            if refits and not share.step and np.isfinite(values).all():
                half = half_width(jackknife_error(values), len(values) - 1)
                # What is unsure of these donors is unsure of others too.
                share.population = min(share.value - half, share.low), max(min(share.value + half, 1), share.high)

    def lead_over_rna(self, skills: Skills) -> dict[str, float]:
        """How far the embedding, and the head beyond that, are shown to outdo our own readers of the RNA."""
        if not self.has_rna:
            return {}
        z, found = alone(self.levels[-1]), {}
        contrasts = {"embedding": [(z, alone(RNA))]} if self.may_know_answers else {}
        if self.has_head:
            contrasts["head"] = [(HEAD, alone(RNA)), (HEAD, z)]
        for name, pairs in contrasts.items():
            leads = [skills.difference(*between) for between in pairs]
            if min(lead - half_width(error, skills.cells - 1, self.family) for lead, error in leads) > FAR_BEYOND:
                found[name] = leads[0][0]
        return found


def _difference(skills: Skills, between: Between) -> tuple[float, float]:
    value, error = skills.difference(*between)
    return value + (1 if between[0] is None else 0), error
