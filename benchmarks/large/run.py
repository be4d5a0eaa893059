"""What `python -m benchmarks --large` runs."""

import sys
import time
import warnings
from pathlib import Path

import joblib
import numpy as np
import scipy.sparse as sp
from sklearn import linear_model
from threadpoolctl import threadpool_limits

import fastsgd
from benchmarks import report
from benchmarks.large import data, races
from benchmarks.real import exact

METHODS = {
    "Softmax": """\
Both sides are timed to within 0.2% of the same objective, and fastsgd's time includes its proof.
The peers are `LogisticRegression` with `lbfgs`, `newton-cg` and `saga`, and that of
scikit-learn-intelex if it is installed. Each gets 1.4 times as many iterations until it is near
enough, or has taken over a minute.""",
    "Softmax on small tables": "The same race, with `C=1`, one thread and a limit of six seconds.",
    "One against the rest": """\
The same race under log loss and `"auto"`, without an intercept, against liblinear's two solvers in
a `OneVsRestClassifier`.""",
    "Multi-label": """\
Default fits, against `OneVsRestClassifier(SGDClassifier())`. A gloss's labels are the kinds of
pointer that it has, such as hypernym or antonym. Accuracy is by cell, on held-out rows.""",
    "Predictions": "Of a softmax model on the held-out rows, against `LogisticRegression`.",
    "Default fits": """\
Each class is fitted against the rest. Times are of one fit. scikit-learn's `SGDClassifier` gets
`n_jobs=-1`, so both sides may use every core. The objective is the sum over the classes, on the
training rows; accuracy is on held-out rows.""",
}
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


def _default_fits(train, test):
    for loss in LOSSES:
        peer = None
        for side, model in _models(loss).items():
            started = time.perf_counter()
            model.fit(*train)
            seconds = time.perf_counter() - started
            peer, gap = peer or seconds, getattr(model, "dual_gap_", None)
            yield {
                "loss": loss,
                "fit": side + " (rescued)" * getattr(model, "rescued_", False),
                "time": f"{seconds:.2f} s",
                "speed-up": f"{peer / seconds:.1f}x",
                "accuracy": f"{model.score(*test):.3f}",
                "objective": f"{_objective(model, *train):.5g}",
                "proved gap": "" if gap is None else f"{gap:.1g}",
            }


def _lines(source, train, test, titles):
    """(title, line). On raw pixels, only softmax is raced, and only on every core."""
    labelled = source.has_labels and "Multi-label" in titles and source.load(is_multilabel=True)
    for n_threads in sorted({1, joblib.cpu_count()})[0 if source.is_scaled else -1 :]:
        head = {"threads": n_threads}
        with threadpool_limits(n_threads):
            if "Softmax" in titles:
                yield "Softmax", head | races.softmax(*train, source.alpha)
            if source.is_scaled and "One against the rest" in titles:
                line = races.against_the_rest(*train, source.alpha, n_threads)
                yield "One against the rest", head | line
            if labelled:
                yield "Multi-label", head | races.multi_label(*labelled, n_threads)
            if source.is_scaled and "Predictions" in titles:
                for line in races.predictions(train, test[0], source.alpha):
                    yield "Predictions", head | line
    for line in _default_fits(train, test) if "Default fits" in titles else ():
        yield "Default fits", line


def _results(words, missing):
    """(title, name of the data, line), for the titles or the data that contain the words."""
    for name, source in data.sources("benchmark-results").items():
        titles = [title for title in METHODS if words in f"{title}: {name}"]
        if not set(titles) - {"Softmax on small tables"}:
            continue
        try:
            train, test = source.load()
        except data.Missing as error:
            missing.append(f"\n{name} was left out: {error}.\n")
            continue
        fastsgd.precompile([train[0].dtype], sparse=sp.issparse(train[0]), progress=False)
        for title, line in _lines(source, train, test, titles):
            yield title, "{}, {:,} x {:,}".format(name, *train[0].shape), line
    with threadpool_limits(1):
        for name, X, y in races.small_tables():
            name = "{}, {:,} x {:,}".format(name, *X.shape)
            if words in f"Softmax on small tables: {name}":
                yield "Softmax on small tables", name, races.softmax(X, y, 1 / len(y))


def main(folder, words):
    warnings.simplefilter("ignore")
    tables, missing = {title: [] for title in METHODS}, []
    for title, name, line in _results(words, missing):
        print(title, name, *line.values(), sep=" | ", flush=True)
        tables[title].append({"data": name} | line)
    text = report.heading("Large real data", " --large")
    for title, lines in tables.items():
        text += f"\n## {title}\n\n{METHODS[title]}\n\n{report.table(lines)}\n" if lines else ""
    (Path(folder) / "large-results.md").write_text(text + "".join(missing), encoding="utf-8")
    print(text, *missing)
    return int(not any(tables.values()))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
