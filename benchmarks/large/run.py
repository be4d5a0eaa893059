"""What `python -m benchmarks --large` runs."""

import sys
import time
import warnings
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from sklearn import linear_model

import fastsgd
from benchmarks import report
from benchmarks.large import data
from benchmarks.real import exact

METHOD = """
Each class is fitted against the rest, with default settings. Times are of one fit, after
`precompile`. scikit-learn's `SGDClassifier` gets `n_jobs=-1`, so both sides may use every core. The
objective is the sum over the classes, on the training rows; accuracy is on held-out rows.
"""
LOSSES = "hinge", "log_loss"


def _models(loss):
    return {
        "scikit-learn": linear_model.SGDClassifier(loss, random_state=0, n_jobs=-1),
        "default": fastsgd.SGDClassifier(loss, random_state=0),
        "auto": fastsgd.SGDClassifier(loss, learning_rate="auto"),
    }


def _objective(model, X, y):
    losses = exact.mean_loss(model.loss, y, model.decision_function(X), corner=1e-12)
    return losses * len(model.coef_) + model.alpha / 2 * np.square(model.coef_, dtype=float).sum()


def _lines(name, train, test):
    fastsgd.precompile([train[0].dtype], sparse=sp.issparse(train[0]), progress=False)
    for loss in LOSSES:
        peer = None
        for side, model in _models(loss).items():
            started = time.perf_counter()
            model.fit(*train)
            seconds = time.perf_counter() - started
            peer, gap = peer or seconds, getattr(model, "dual_gap_", None)
            yield {
                "data": name,
                "loss": loss,
                "fit": side + " (rescued)" * getattr(model, "rescued_", False),
                "time": f"{seconds:.2f} s",
                "speed-up": f"{peer / seconds:.1f}x",
                "accuracy": f"{model.score(*test):.3f}",
                "objective": f"{_objective(model, *train):.5g}",
                "proved gap": "" if gap is None else f"{gap:.1g}",
            }


def main(folder, words):
    warnings.simplefilter("ignore")
    lines, missing = [], ""
    for name, load in data.loaders("benchmark-results").items():
        if words not in name:
            continue
        try:
            train, test = load()
        except data.Missing as error:
            missing += f"\n{name} was left out: {error}.\n"
            continue
        for line in _lines("{}, {:,} x {:,}".format(name, *train[0].shape), train, test):
            print(*line.values(), sep=" | ", flush=True)
            lines.append(line)
    text = report.heading("Large real data", " --large") + METHOD
    text += ("\n" + report.table(lines) + "\n" if lines else "") + missing
    (Path(folder) / "large-results.md").write_text(text, encoding="utf-8")
    print(text)
    return int(not lines)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
