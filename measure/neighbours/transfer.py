"""Label transfer: the balanced accuracy of a kNN classifier, across batches.

A cell's voters are its nearest neighbours from other batches, and their majority predicts its
label. The standard error comes from each cell's influence, both as a classified cell and as a
voter. The influences are summed in buckets, which are fixed groups of cells through which two
models can be paired.
"""

from dataclasses import replace

import numpy as np

from ...probes.arrays import Array
from ...probes.sample import centre_within, count_batch_sizes
from ...probes.significance import compute_wilson_interval
from ..figures import Figure
from ..question.question import Question
from .search import Neighbours

FEWEST_CELLS = 15  # that a label needs to be scored
NO_LABEL = -1


def transfer_labels(voters: Neighbours, question: Question) -> list[Figure]:
    """Gives the balanced accuracy and then each label's recall, with Wilson's intervals.

    A label's `note` names the label for which it is most often mistaken. A cell without voters
    gets no label, and counts as an error. If that is a label's commonest error, it has no note.
    """
    voters = voters.select(question.labels[voters.rows] != NO_LABEL)
    label_sizes = count_batch_sizes(question.labels[voters.rows])
    voters = voters.select(label_sizes >= FEWEST_CELLS)

    true_labels = question.labels[voters.rows]
    scored_labels = np.unique(true_labels).tolist()
    if len(scored_labels) < 2:
        return []

    votes = voters.look_up(question.labels)
    predictions = _find_majority(votes)
    is_correct = (predictions == true_labels).astype(float)
    voter_effects = _compute_voter_effects(votes, true_labels)

    def score_cells(is_scored: Array, label: str) -> Figure:
        # The weights make every label count alike.
        labels = true_labels[is_scored]
        weights = 1 / count_batch_sizes(labels) / len(np.unique(labels))
        accuracy = float(weights @ is_correct[is_scored])

        own_influences = weights * centre_within(is_correct[is_scored], labels)
        effects = weights[:, None] * voter_effects[is_scored]
        scored = voters.select(is_scored)
        influences = scored.sum_influences(own_influences, effects, question.layout.buckets)

        figure = Figure.from_influences("label_transfer", accuracy, influences, label)
        low, high = compute_wilson_interval(figure.value, figure.standard_error**2, weights)
        return replace(figure, low=low, high=high)

    figures = [score_cells(np.ones(len(true_labels), bool), label="")]
    for code in scored_labels:
        is_in_label = true_labels == code
        figure = score_cells(is_in_label, label=question.label_names[code])

        mistaken_for = _find_commonest_mistake(predictions[is_in_label], code)
        if mistaken_for != NO_LABEL:
            figure = replace(figure, note=question.label_names[mistaken_for])
        figures.append(figure)
    return figures


def _find_majority(votes: Array) -> Array:
    """Finds each cell's commonest label in the (cells, voters) table of votes.

    A tie goes to the label of the nearer voter.
    """
    agreeing_voters = (votes[:, :, None] == votes[:, None, :]).sum(axis=2)
    agreeing_voters[votes == NO_LABEL] = 0
    return votes[np.arange(len(votes)), agreeing_voters.argmax(axis=1)]


def _find_commonest_mistake(predictions: Array, true_label: int) -> int:
    """Finds the commonest wrong prediction for one label's cells, or NO_LABEL if none is wrong."""
    mistakes, counts = np.unique(predictions[predictions != true_label], return_counts=True)
    if not len(mistakes):
        return NO_LABEL
    return int(mistakes[counts.argmax()])


def _compute_voter_effects(votes: Array, true_labels: Array) -> Array:
    """Computes what each voter adds to the fraction of its cell's votes that are correct.

    That fraction is a smooth stand-in for the majority vote, which is a step function. A
    jackknife of the step itself would double the standard error.
    """
    has_voted = votes != NO_LABEL
    is_correct = votes == true_labels[:, None]
    vote_counts = np.maximum(has_voted.sum(axis=1, keepdims=True), 1)
    correct_fraction = is_correct.sum(axis=1, keepdims=True) / vote_counts
    return has_voted * (is_correct - correct_fraction) / vote_counts
