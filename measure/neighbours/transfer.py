"""Label transfer: how often a cell's voters, who are of other batches, give it its own label."""

from dataclasses import replace

import numpy as np

from ...probes.arrays import Array
from ...probes.sample import batch_sizes, centre_within
from ...probes.significance import wilson_interval
from ..figures import BUCKETS, Figure
from ..question.question import Question
from .search import Neighbours

FEWEST_CELLS = 15  # of a label
NO_LABEL = -1


def transfer_labels(voters: Neighbours, question: Question) -> list[Figure]:
    """Gives the balanced accuracy, and then each label's recall. A label's `note` is the one that it is most taken for.

    A cell without voters gets no label, and counts as an error. A label whose errors are mostly that has no note.
    """
    voters = voters.select(question.labels[voters.rows] != NO_LABEL)
    voters = voters.select(batch_sizes(question.labels[voters.rows]) >= FEWEST_CELLS)
    truths = question.labels[voters.rows]
    if len(np.unique(truths)) < 2:
        return []

    votes = voters.look_up(question.labels)
    predictions = _find_majority(votes)
    is_right = (predictions == truths).astype(float)
    effects = _measure_effects(votes, truths)

    def score(is_scored: Array, label: str) -> Figure:
        labels = truths[is_scored]
        weights = (
            1 / batch_sizes(labels) / len(np.unique(labels))
        )  # so that every label counts alike
        accuracy = float(weights @ is_right[is_scored])
        own = weights * centre_within(is_right[is_scored], labels)
        weighted_effects = weights[:, None] * effects[is_scored]
        by_bucket = voters.select(is_scored).influence(
            own, weighted_effects, question.layout.buckets, BUCKETS
        )
        figure = Figure.from_influences("label_transfer", accuracy, by_bucket, label)
        low, high = wilson_interval(figure.value, figure.standard_error**2, weights)
        return replace(figure, low=low, high=high)

    figures = [score(np.ones(len(truths), bool), "")]
    for code in np.unique(truths).tolist():
        figure = score(truths == code, question.label_names[code])
        mistakes, counts = np.unique(
            predictions[(truths == code) & (predictions != code)], return_counts=True
        )
        if len(mistakes) and mistakes[counts.argmax()] != NO_LABEL:
            figure = replace(figure, note=question.label_names[mistakes[counts.argmax()]])
        figures.append(figure)
    return figures


def _find_majority(votes: Array) -> Array:
    """Gives the commonest label in each row. A tie goes to the label of the nearer voter."""
    support = (votes[:, :, None] == votes[:, None, :]).sum(2)
    support[votes == NO_LABEL] = 0
    return votes[np.arange(len(votes)), support.argmax(1)]


def _measure_effects(votes: Array, truths: Array) -> Array:
    """Gives what each voter adds to the share of its cell's votes that are right.

    That share stands in for the majority, which is a step: a jackknife of the step doubles the standard error.
    """
    has_voted, is_right = votes != NO_LABEL, votes == truths[:, None]
    counts = np.maximum(has_voted.sum(1, keepdims=True), 1)
    right_share = is_right.sum(1, keepdims=True) / counts
    return has_voted * (is_right - right_share) / counts
