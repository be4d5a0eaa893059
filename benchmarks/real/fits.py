"""Default fits: their held-out quality and their time."""

import statistics
import time
from functools import partial

import numpy as np
import pandas as pd
from sklearn import linear_model

import fastsgd
from benchmarks.real import exact
from benchmarks.real.quality import SHORT, losses_for, measures, scores_of

OURS, PLAIN, PEER, EXACT = "fastsgd", "plain", "scikit-learn", "exact"
LISTED, _SLOW_SECONDS = 6, 0.2


def estimator(library, task, loss, **settings):
    name = "SGDClassifier" if task.has_classes else "SGDRegressor"
    return getattr(library, name)(loss, **{"random_state": 0, **settings})


def seconds_of(call):
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def _timed_fits(models, X, y, rounds):
    """Each model's median time over interleaved rounds. Slow fits get one round."""
    times = [{side: seconds_of(partial(model.fit, X, y)) for side, model in models.items()}]
    if rounds > 1 and max(times[0].values()) < _SLOW_SECONDS:
        times += [_timed_fits(models, X, y, 1) for _ in range(rounds - 1)]
    return {side: statistics.median(each[side] for each in times) for side in models}


def records(task, rounds=3, stops=(False, True)):
    """A line for each loss, with and without early stopping."""
    (X, y), (X_test, y_test) = task.split()
    for loss in losses_for(task):
        best = exact.scores(loss, X, y, X_test, task.has_classes)
        for early_stopping in stops:
            settings = {"task": task, "loss": loss, "early_stopping": early_stopping}
            models = {
                OURS: estimator(fastsgd, **settings),
                PEER: estimator(linear_model, **settings),
            }
            seconds = _timed_fits(models, X, y, 1 if early_stopping else rounds)
            models[PLAIN] = estimator(fastsgd, **settings, safeguard=False).fit(X, y)
            scores = {side: scores_of(model, X_test) for side, model in models.items()}
            yield {
                "task": task.name,
                "form": task.form,
                "kind": task.kind,
                "shape": "{:,} x {:,}".format(*X.shape),
                "loss": loss,
                "early stopping": early_stopping,
                "rescued": models[OURS].rescued_,
                "is plain": np.array_equal(scores[OURS], scores.pop(PLAIN)),
                **{f"{side} seconds": value for side, value in seconds.items()},
                **{
                    f"{side} {name}": value
                    for side, each in {**scores, EXACT: best}.items()
                    for name, value in measures(loss, y_test, each).items()
                },
            }


def is_wrong(results, side):
    return results[f"{side} quality"] < results[f"{EXACT} quality"] - SHORT


def _summary(results):
    ratios = results["speed-up"]
    return pd.Series(
        {
            "fits": len(results),
            "wrong": f"{is_wrong(results, OURS).mean():.1%}",
            "wrong in scikit-learn": f"{is_wrong(results, PEER).mean():.1%}",
            "rescued": f"{results.rescued.mean():.0%}",
            "speed-up": f"{statistics.geometric_mean(ratios):.1f}x",
            "lowest": f"{ratios.min():.2g}x",
            "under 1x": f"{(ratios < 1).mean():.0%}",
        }
    )


def _by_loss(results):
    both = pd.concat([results, results.assign(loss="all")])
    return both.groupby("loss", sort=False).apply(_summary).reset_index()


def tables(results, held_out=None):
    """{title: frame}. `held_out` are the results on packages that were not used for tuning."""
    everything = pd.concat([results, held_out], ignore_index=True)
    everything["speed-up"] = everything[f"{PEER} seconds"] / everything[f"{OURS} seconds"]
    is_held_out, is_early = everything.index >= len(results), everything["early stopping"]
    is_table = everything.form.isin(["raw", "standardised"])
    parts = {
        "Default fits on tables that were not used for tuning": is_held_out,
        "Default fits on the tables that were": is_table & ~is_held_out & ~is_early,
        "The same with early stopping": is_table & is_early,
        "Default fits on text": ~is_table & ~is_early,
    }
    defaults, listed = everything[~is_early], ["task", "form", "shape", "loss", "rescued"]
    qualities = [f"{side} quality" for side in (OURS, PEER, EXACT)]
    return {title: _by_loss(everything[own]) for title, own in parts.items() if own.any()} | {
        "The worst default fits": worst(defaults)[listed + qualities],
        "The slowest default fits": defaults.nsmallest(LISTED, "speed-up")[
            [*listed, "speed-up", *qualities[:2]]
        ],
    }


def worst(results):
    """Wrong results, where the exact solver beats a constant."""
    gaps = results[f"{EXACT} quality"] - results[f"{OURS} quality"]
    is_listed = is_wrong(results, OURS) & (results[f"{EXACT} quality"] > 0)
    return results.loc[gaps[is_listed].nlargest(LISTED).index]
