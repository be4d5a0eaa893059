"""How good held-out scores are."""

import numpy as np
from scipy.special import logit
from sklearn.metrics import r2_score, roc_auc_score

from benchmarks.real.exact import mean_loss

REGRESSION_LOSSES = "squared_error", "huber"
CLASS_LOSSES = "hinge", "log_loss", "modified_huber"
SHORT = 0.15
"""A model that is further than this below the optimum's quality is wrong."""


def losses_for(task):
    return CLASS_LOSSES if task.has_classes else REGRESSION_LOSSES


def scores_of(model, X):
    return getattr(model, "decision_function", model.predict)(X).reshape(X.shape[0], -1)


def measures(loss, y, scores, weights=None):
    """`quality` is 1 for a perfect model and 0 for a constant: Gini under the hinge loss, and
    otherwise the share of a constant's loss that is saved, which for squared error is R².
    `weights` are for the loss of a classifier."""
    if not np.isfinite(scores).all():
        return {"quality": -np.inf}
    if loss in ("huber", "quantile", "poisson"):
        constant = mean_loss(loss, y, (np.mean if loss == "poisson" else np.median)(y)[None])
        return {"quality": 1 - mean_loss(loss, y, scores) / constant, "R²": r2_score(y, scores)}
    if loss == "squared_error":
        return dict.fromkeys(("quality", "R²"), r2_score(y, scores[:, 0]))
    is_binary = scores.shape[1] == 1
    members = y[:, None] == ([1] if is_binary else np.arange(scores.shape[1]))
    result = {
        "accuracy": np.mean(y == (scores[:, 0] > 0 if is_binary else scores.argmax(axis=1))),
        "AUC": np.mean([roc_auc_score(*pair) for pair in zip(members.T, scores.T, strict=True)]),
    }
    if loss == "hinge":
        return {"quality": 2 * result["AUC"] - 1, **result}
    shares, value = np.average(members, 0, weights), mean_loss(loss, y, scores, weights)
    constant = mean_loss(loss, y, logit(shares) if loss == "log_loss" else 2 * shares - 1, weights)
    if loss == "log_loss":
        result["log loss"] = value
    return {"quality": 1 - value / constant, **result}
