"""Whether a new model is worse than an old one."""

from typing import Any

from ..results.comparison import ModelComparison, standings_of
from ..results.sentences import ABOUT_LABELS, beyond_rna
from ..study.errors import StudyError
from ..study.schema import Study
from .diagnosis import diagnose
from .models import comparable

ONE_HEAD = "Only one of the studies gives its head's predictions, so the heads are not compared."


def compare_models(old: Study, new: Study, in_memory: Any = None) -> ModelComparison:
    before, after = map(diagnose, comparable({"old": old, "new": new}, in_memory, needs_question=True))
    standings = standings_of(before.scores, after.scores, old.thresholds)
    if not standings:
        raise StudyError(f"The models cannot be compared: {before.budgets[0].overall_problem}.")
    notes = [ONE_HEAD] if before.setup.given_head != after.setup.given_head else []
    notes += [ABOUT_LABELS] if before.setup.is_of_labels else []
    for name, answer in (("OLD", before), ("NEW", after)):
        for budget in answer.budgets[: len(answer.setup.proteins)]:
            notes += [
                f"{name}, {budget.protein}: {doubt}"
                for doubt in beyond_rna(budget.beyond_rna, answer.setup.is_of_labels)
            ]
    return ModelComparison(old.name, new.name, old.thresholds, standings, notes)
