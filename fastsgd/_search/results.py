"""GridSearchCV's `cv_results_`."""

from typing import Any, NamedTuple

import numpy as np
from scipy.stats import rankdata


class Trial(NamedTuple):
    """One candidate on one fold. A failed fit has an `error` and no scores."""

    fit_time: float = 0.0
    score_time: float = 0.0
    test: Any = None  # a number, or a dict of them
    train: Any = None
    error: Exception | None = None


def tabulate(
    candidates: list[dict[str, Any]],
    trials: list[list[Trial]],
    metrics: list[str] | None,
    error_score: float,
) -> dict[str, Any]:
    """`trials` has a line for each candidate; `metrics` is None for a single, unnamed score."""
    results: dict[str, Any] = {}

    def summarise(name: str, values: Any) -> None:
        results[f"mean_{name}"], results[f"std_{name}"] = values.mean(axis=1), values.std(axis=1)

    summarise("fit_time", np.array([[trial.fit_time for trial in line] for line in trials]))
    summarise("score_time", np.array([[trial.score_time for trial in line] for line in trials]))
    for name in dict.fromkeys(name for candidate in candidates for name in candidate):
        results[f"param_{name}"] = _parameter_column(name, candidates)
    results["params"] = candidates

    has_train = any(trial.train is not None for line in trials for trial in line)
    for metric in metrics or ["score"]:
        for side in ("test", "train") if has_train else ("test",):
            scores = np.full((len(trials), len(trials[0])), error_score, float)
            for candidate, fold in np.ndindex(scores.shape):
                if (score := getattr(trials[candidate][fold], side)) is not None:
                    scores[candidate, fold] = score[metric] if metrics else score
            name = f"{side}_{metric}"
            results.update({f"split{fold}_{name}": column for fold, column in enumerate(scores.T)})
            summarise(name, scores)
            if side == "test":
                means = np.nan_to_num(results[f"mean_{name}"], nan=-np.inf)
                results[f"rank_{name}"] = rankdata(-means, method="min").astype(np.int32)
    return results


def _parameter_column(name: str, candidates: list[dict[str, Any]]) -> Any:
    values = {at: candidate[name] for at, candidate in enumerate(candidates) if name in candidate}
    is_numeric = all(isinstance(value, (int, float, np.number)) for value in values.values())
    dtype = np.array([*values.values()]).dtype if is_numeric else object
    column = np.ma.array(np.zeros(len(candidates), dtype), mask=True)
    for at, value in values.items():
        column[at] = value
    return column
