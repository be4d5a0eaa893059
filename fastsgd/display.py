"""Plotting how training went."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from fastsgd._docs import documented


@documented
@dataclass(eq=False, repr=False, kw_only=True)
class LossCurveDisplay:
    """Training loss by epoch, and validation scores on a second axis if there are any.

    Make one with `from_estimator`. After `plot`, it has `figure_`, `ax_`, `lines_`, and
    `score_ax_`, which is None without validation scores.
    """

    loss_curve: Any
    validation_scores: Any = None
    name: str | None = None

    @classmethod
    def from_estimator(
        cls, estimator: Any, *, name: str | None = None, ax: Any = None, **line_options: Any
    ) -> Self:
        """Plot a fitted estimator, a Pipeline that ends in one, or a search's best."""
        while hasattr(estimator, "best_estimator_") or hasattr(estimator, "steps"):
            estimator = estimator[-1] if hasattr(estimator, "steps") else estimator.best_estimator_
        check_is_fitted(estimator)
        if not hasattr(estimator, "loss_curve_"):
            raise ValueError(
                f"This {type(estimator).__name__} has no loss_curve_: only gradient fits have one."
            )
        name = name or type(estimator).__name__
        display = cls(
            loss_curve=estimator.loss_curve_,
            validation_scores=getattr(estimator, "validation_scores_", None),
            name=f"{name}, discarded run" if getattr(estimator, "rescued_", False) else name,
        )
        return display.plot(ax, **line_options)

    def plot(self, ax: Any = None, *, name: str | None = None, **line_options: Any) -> Self:
        """Draw on `ax`, or on a new figure. `line_options` go to matplotlib's `plot`."""
        from matplotlib import pyplot, ticker

        self.ax_ = pyplot.subplots(layout="constrained")[1] if ax is None else ax
        self.figure_ = self.ax_.figure
        self.score_ax_ = None
        name = name or self.name or "training loss"
        self.lines_ = _draw(self.ax_, self.loss_curve, name, line_options)
        self.ax_.set(xlabel="Epoch", ylabel="Training loss")
        self.ax_.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
        handles = self.ax_.get_legend_handles_labels()[0]
        if self.validation_scores is not None:
            self.score_ax_ = self.ax_.twinx()
            self.score_ax_.set_ylabel("Validation score")
            label, style = f"{name}, validation", {"linestyle": "--"}
            handles += _draw(self.score_ax_, self.validation_scores, label, style)
        self.ax_.legend(handles=handles, loc="center right" if self.score_ax_ else "upper right")
        return self


def _draw(ax: Any, curves: Any, name: str, options: dict[str, Any]) -> list[Any]:
    labelled = {name: curves}
    if np.ndim(curves[0]):
        labelled = {f"{name}, target {k}": curve for k, curve in enumerate(curves)}
    lines = []
    for label, curve in labelled.items():
        style = {"label": label, "marker": "o" if len(curve) == 1 else None, **options}
        lines += ax.plot(np.arange(1, len(curve) + 1), curve, **style)
    return lines
