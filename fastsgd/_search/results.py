"""GridSearchCV's `cv_results_`."""

from typing import Any, NamedTuple

import numpy as np
from scipy.stats import rankdata


class Trial(NamedTuple):
    """One candidate on one fold."""

    fit_time: float
    score_time: float
    test: Any  # a number, or a dict of them
    train: Any  # or None
    is_rescued: bool


def tabulate(
    candidates: list[dict[str, Any]], trials: list[list[Trial]], metrics: list[str] | None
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

    for metric in metrics or ["score"]:
        for side in ["test"] if trials[0][0].train is None else ["test", "train"]:
            cells = [[getattr(trial, side) for trial in line] for line in trials]
            cells = [[cell[metric] for cell in line] for line in cells] if metrics else cells
            scores = np.array(cells, float)
            if not np.isfinite(scores).all():
                raise ValueError("A score is not finite.")
            name = f"{side}_{metric}"
            results.update({f"split{fold}_{name}": column for fold, column in enumerate(scores.T)})
            summarise(name, scores)
            if side == "test":
                means = results[f"mean_{name}"]
                results[f"rank_{name}"] = rankdata(-means, method="min").astype(np.int32)
    results["share_rescued"] = np.mean([[t.is_rescued for t in line] for line in trials], axis=1)
    return results


def _parameter_column(name: str, candidates: list[dict[str, Any]]) -> Any:
    values = {at: candidate[name] for at, candidate in enumerate(candidates) if name in candidate}
    is_numeric = all(isinstance(value, (int, float, np.number)) for value in values.values())
    dtype = np.array([*values.values()]).dtype if is_numeric else object
    column = np.ma.array(np.zeros(len(candidates), dtype), mask=True)
    for at, value in values.items():
        column[at] = value
    return column
