"""What users see of a classifier without probabilities: its accuracy, and how it ranks the rows."""

import numpy as np

from fastsgd._data import sums
from fastsgd._data.dataset import Summable
from fastsgd._data.sums import ThetaList
from fastsgd._kernels.batch.scans import Selection, count_pairs
from fastsgd._kernels.examples import Examples
from fastsgd._kernels.losses import LOSSES
from fastsgd._simd.types import Floats
from fastsgd._solvers.optimum import Problem


def is_rank_only(problem: Problem) -> bool:
    """Whether users see only the classes' order, to which inflated weights do no harm."""
    has_probabilities = LOSSES[problem.objectives[0].loss.code].has_probabilities
    return problem.data.classes is not None and not has_probabilities


def accuracy_and_gini(data: Summable, thetas: ThetaList) -> Floats:
    """Accuracy and mean Gini. Rows are ranked only against others of their block."""
    (right, *leads), (weight, *pairs) = data.total(_counts, thetas, data.class_weights).tolist()
    ginis = [lead / count for lead, count in zip(leads, pairs, strict=True) if count] or [0.0]
    return np.array((right / weight if weight else 0.0, sum(ginis) / len(ginis)))


def _counts(
    examples: Examples, selection: Selection, thetas: ThetaList, class_weights: Floats
) -> Floats:
    """Two lines: the weight of correct rows and each model's lead in pairs, over their totals."""
    scores = sums.predictions(examples.rows, selection, thetas)
    classes, weights = sums.targets_and_weights(examples, selection)
    weights *= class_weights[examples.role.first, classes.astype(np.intp)]
    predicted = scores.argmax(1) if scores.shape[1] > 1 else scores[:, 0] > 0
    pairs = [(weights[predicted == classes].sum(), weights.sum())]
    for positive, own in enumerate(scores.T.copy(), scores.shape[1] == 1):
        pairs.append(count_pairs(own, own.argsort(), classes, weights, float(positive)))
    return np.array(pairs).T
