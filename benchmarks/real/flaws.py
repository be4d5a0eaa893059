"""Real tables with a flaw put in, fitted by default and under "auto". Nothing here is timed."""

import warnings
import zlib
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp

import fastsgd
from benchmarks.real import exact
from benchmarks.real.fits import EXACT, OURS, estimator, is_wrong, worst
from benchmarks.real.quality import losses_for, measures, scores_of

WILD, RARE_SHARE, FEWEST_RARE_ROWS, COMMON_FACTOR = 1e5, 0.01, 20, 30.0
FITS = {"default": {}, "auto": {"learning_rate": "auto"}}


class Flawed(NamedTuple):
    X: Any
    y: np.ndarray
    X_test: Any
    test_weights: np.ndarray | None = None


def _wild_cell(task, X, y, X_test, y_test, generator):
    X, column = X.copy(), generator.integers(X.shape[1])
    X[generator.integers(len(X)), column] += WILD * X[:, column].std()
    return Flawed(X, y, X_test)


def _wild_target(task, X, y, X_test, y_test, generator):
    if task.has_classes:
        return None
    y = y.copy()
    y[generator.integers(len(y))] += WILD * y.std()
    return Flawed(X, y, X_test)


def _rare_class(task, X, y, X_test, y_test, generator):
    """Held-out rows of that class all stay, and weigh that much less."""
    if not task.has_classes:
        return None
    rare = np.bincount(y).argmin()
    rows, wanted = np.flatnonzero(y == rare), max(FEWEST_RARE_ROWS, int(RARE_SHARE * len(y)))
    if wanted > rows.size / 2 or wanted > 2 * RARE_SHARE * len(y):
        return None
    dropped = generator.permutation(rows)[wanted:]
    weights = np.where(y_test == rare, wanted / rows.size, 1.0)
    return Flawed(np.delete(X, dropped, 0), np.delete(y, dropped), X_test, weights)


def _collinear(task, X, y, X_test, y_test, generator):
    """One large factor is added to every column, and is a column too: y depends on the rest."""
    loadings, parts = COMMON_FACTOR * np.append(X.std(axis=0), 1.0), []
    for rows in X, X_test:
        factor = generator.standard_normal((len(rows), 1))
        parts.append(np.c_[rows, 0 * factor] + factor * loadings)
    return Flawed(parts[0], y, parts[1])


FLAWS = {
    "none": lambda task, X, y, X_test, *_: Flawed(X, y, X_test),
    "wild cell": _wild_cell,
    "wild target": _wild_target,
    "rare class": _rare_class,
    "collinear": _collinear,
}


def _losses(task, flaw):
    """A wild target ruins even the optimum of a loss that is not robust."""
    if flaw == "wild target":
        return "huber", "quantile"
    if task.has_classes or sp.issparse(task.X):
        return losses_for(task)
    return *losses_for(task), "quantile", *(["poisson"] if task.y.min() >= 0 else [])


def records(task):
    """A line for each flaw, loss and kind of fit. Texts get no flaws."""
    (X, y), (X_test, y_test) = task.split()
    for flaw, put_in in list(FLAWS.items())[: 1 if sp.issparse(X) else None]:
        generator = np.random.default_rng(zlib.crc32(task.name.encode()))
        if not (data := put_in(task, X, y, X_test, y_test, generator)):
            continue
        units = (X, y) if flaw.startswith("wild") else (data.X, data.y)
        for loss in _losses(task, flaw):
            best = exact.scores(loss, data.X, data.y, data.X_test, task.has_classes, units)
            for fit, settings in FITS.items():
                if fit == "default" and loss not in losses_for(task):
                    continue  # it is the same fit
                with warnings.catch_warnings(record=True, action="always") as caught:
                    model = estimator(fastsgd, task, loss, **settings).fit(data.X, data.y)
                scores = {OURS: scores_of(model, data.X_test), EXACT: best}
                yield {
                    "task": task.name,
                    "form": task.form,
                    "shape": "{:,} x {:,}".format(*data.X.shape),
                    "flaw": flaw,
                    "loss": loss,
                    "fit": fit,
                    "rescued": model.rescued_,
                    "gave up": any("gave up" in str(each.message) for each in caught),
                    **{
                        f"{side} quality": measures(loss, y_test, own, data.test_weights)["quality"]
                        for side, own in scores.items()
                    },
                }


def tables(results):
    """{title: frame}"""
    results = results.assign(wrong=is_wrong(results, OURS))
    groups = results.groupby(["loss", "fit"], sort=False)
    by_flaw = results.pivot_table("wrong", ["loss", "fit"], "flaw", sort=False)
    shares = by_flaw.assign(all=groups.wrong.mean()).map(lambda share: f"{share:.1%}", "ignore")
    counts = pd.DataFrame({"fits": groups.size(), "solver gave up": groups["gave up"].sum()})
    return {
        "Wrong fits with a flaw put in": shares.fillna("").join(counts).reset_index(),
        "The worst of them": worst(results).drop(columns=["gave up", "wrong"]),
    }
