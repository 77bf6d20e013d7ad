"""A whole atlas's first screen: one sentence, a few figures beside those of plain PCA, and what to do next."""

import math
from typing import TYPE_CHECKING

from ..measure.budget import Budget
from ..measure.figures import find_score
from ..measure.neighbours import RNA
from ..probes.verdicts import Estimate
from ..study.schema import ALL
from .advice import KEEP_THE_RESPONSE
from .formats.blocks import PARTS, Bold, Page, paragraph, section, table
from .label_tables import erased, labels_table, responses_table
from .sentences import in_a_row, in_points, named, percent, place_of, some_of, with_range

if TYPE_CHECKING:
    from .results import Results

WELL_MIXED = 0.7
NAMED = 3


def atlas_screen(results: "Results") -> Page:
    budget = results.budget_of(ALL, results.setup.pair_sets[0])
    if not budget.overall:
        return paragraph(Bold(f"No answer: {budget.overall_problem}."))
    verdict = f"The embedding {in_a_row([_against_pca(results), *side_findings(results)])}."
    if (in_head := budget.total("head")) and in_head.reading == "loses":
        verdict += f" Its head loses {in_points(in_head.value)}."
    return paragraph(Bold(verdict)) + _figures_table(results, budget)


def side_findings(results: "Results") -> list[str]:
    """What is wrong within labels, with batches or with the condition. Each follows "the embedding"."""
    setup, found = results.setup, []
    if setup.is_of_an_atlas and results.weak_labels:
        found.append(f"loses detail within {some_of(list(map(named, results.weak_labels)), NAMED)}")
    if _keeps_batches_apart(results):
        found.append("keeps batches apart")
    return [*found, *filter(None, [erased(results.responses)])]


def atlas_advice(results: "Results") -> str:
    """For the gravest finding."""
    setup, budget = results.setup, results.budget_of(ALL, results.setup.pair_sets[0])
    if not budget.overall:
        return ""
    if erased(results.responses):
        return KEEP_THE_RESPONSE
    if budget.best_depth and budget.best_depth.beats_z:
        return f"Read {place_of(budget.best_depth.depth, setup)} instead: it holds {percent(budget.best_depth.skill)}."
    if results.weak_labels or _gain_over_pca(results).high < 0:
        return "Run scan to find the cell types and states that it loses, with their genes."
    if _keeps_batches_apart(results):
        return f"Integrate over {setup.columns['batch']!r}, and let rank choose among the results."
    return "Run scan to look for small blind spots."


def atlas_details(results: "Results") -> Page:
    setup = results.setup
    if not setup.is_of_an_atlas:
        return responses_table({"this embedding": results.responses})
    spaces = {"this embedding": setup.z} | ({"PCA of the RNA": RNA} if setup.has_rna else {})
    return [
        *labels_table(setup.label_sizes, {name: results.at(depth) for name, depth in spaces.items()}),
        *responses_table({"this embedding": results.responses}),
        *_worst_targets(results),
    ]


def _gain_over_pca(results: "Results") -> Estimate:
    ours, theirs = (find_score(results.at(depth), "shown") for depth in (results.setup.z, RNA))
    return ours.minus(theirs, 1) if ours and theirs else Estimate("shown")


def _against_pca(results: "Results") -> str:
    gain, shown = _gain_over_pca(results), find_score(results.at(results.setup.z), "shown")
    if math.isnan(gain.value):
        return f"shows {percent(shown.value)} of how the cells vary" if shown else "has too few cells to show"
    if gain.low > 0 or gain.high < 0:
        return f"shows {in_points(abs(gain.value))} {'more' if gain.low > 0 else 'less'} biology than plain PCA"
    return "shows about as much biology as plain PCA"


def _keeps_batches_apart(results: "Results") -> bool:
    mixing = find_score(results.scores, "batch_mixing")
    return bool(mixing and mixing.high < WELL_MIXED)


def _figures_table(results: "Results", budget: Budget) -> Page:
    setup, rows = results.setup, []
    titles = {
        "shown": "Biology shown by neighbours",
        "batch_mixing": f"Batch mixing ({setup.columns['batch']})",
        "condition_kept": f"Response kept ({setup.columns['condition']})",
    }
    for figure, title in titles.items():
        ours, theirs = (find_score(results.at(depth), figure) for depth in (setup.z, RNA))
        rows += [[title, with_range(ours), percent(theirs.value) if theirs else ""]] if ours else []
    for part in ("kept", "encoder", "head"):
        if (share := budget.total(part)) and (part == "kept" or share.reading == "loses"):
            title = "Readable by regression" if part == "kept" else PARTS[part].label.capitalize()
            rows.append([title, with_range(share), ""])
    note = f"Biology is {setup.kind.counted(setup.targets)}, in {setup.cells:,} cells."
    return table(["", "This embedding", "PCA"], rows) + paragraph(f"{note} Brackets hold 95% intervals.")


def _worst_targets(results: "Results") -> Page:
    setup = results.setup
    budgets = [one for one in results.budgets if one.pair_set == setup.pair_sets[0] and one.protein != ALL]
    losses = [(share, one) for one in budgets if (share := one.total("encoder")) and share.reading == "loses"]
    losses.sort(key=lambda loss: -loss[0].low)
    rows = ([setup.display_names[one.protein], with_range(share)] for share, one in losses[:10])
    return section(f"The {setup.kind.plural} that the encoder loses most", table(["", "lost"], rows))


def seen_in_words(column: str) -> str:
    """Of a model that has seen the "labels" or the "conditions"."""
    example = " (as scANVI has)" if column == "labels" else ""
    return (
        f"gives the {column} far more exactly than the RNA does, so it has seen them{example}. "
        f"What it shows between {column} is no test of it."
    )
