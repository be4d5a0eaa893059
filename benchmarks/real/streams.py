"""Default streams: their quality after a shuffled pass, and as they go in file order."""

from functools import partial

import numpy as np
import pandas as pd
import scipy.sparse as sp
from matplotlib.figure import Figure
from river import compose, preprocessing
from river import linear_model as river_models
from scipy.special import logit
from sklearn import linear_model

import fastsgd
from benchmarks.real import exact, tasks
from benchmarks.real.fits import EXACT, OURS, PEER, estimator, is_wrong, worst
from benchmarks.real.quality import losses_for, measures, scores_of
from benchmarks.tables import standardise

FEWEST_ROWS, CHUNKS = 2000, (1, 64, 1000)
AUTO, RIVER, WABBIT = "auto", "river", "Vowpal Wabbit"


def suits(task):
    return len(task.y) >= FEWEST_ROWS


def _learn(model, task, X, y):
    options = {"classes": list(range(task.y.max() + 1))} if task.has_classes else {}
    return model.partial_fit(X, y, **options)


def after_one_pass(library, task, loss, X, y, chunk):
    model = estimator(library, task, loss)
    for start in range(0, len(y), chunk):
        _learn(model, task, X[start : start + chunk], y[start : start + chunk])
    return model


def shuffled_records(task):
    """A line for each loss and size of chunk."""
    (X, y), (X_test, y_test) = task.split()
    for loss in losses_for(task):
        best = measures(loss, y_test, exact.scores(loss, X, y, X_test, task.has_classes))
        for chunk in CHUNKS[sp.issparse(X) :]:
            ours = after_one_pass(fastsgd, task, loss, X, y, chunk)
            line = {"task": task.name, "form": task.form, "loss": loss, "chunk": chunk}
            line |= {"shape": "{:,} x {:,}".format(*X.shape), "rescued": ours.rescued_}
            line[f"{OURS} quality"] = measures(loss, y_test, scores_of(ours, X_test))["quality"]
            if chunk > 1:
                theirs = scores_of(after_one_pass(linear_model, task, loss, X, y, chunk), X_test)
                line[f"{PEER} quality"] = measures(loss, y_test, theirs)["quality"]
            yield line | {f"{EXACT} quality": best["quality"]}


class _Ours:
    def __init__(self, task, **settings):
        self.task = task
        self.model = estimator(fastsgd, task, progressive_loss_of(task), **settings)

    def learn(self, X, y):
        _learn(self.model, self.task, X, y)

    def scores(self, X):
        return scores_of(self.model, X)


def _entries(X):
    """Each row's pairs of a column and a value."""
    if not sp.issparse(X):
        return map(enumerate, X.tolist())
    spans = map(slice, X.indptr[:-1], X.indptr[1:])
    return (zip(X.indices[at].tolist(), X.data[at].tolist(), strict=True) for at in spans)


class _Peer:
    """One model for a target or two classes; otherwise each class against the rest."""

    def __init__(self, task):
        top = task.y.max()
        self.positives = [None] if not task.has_classes else [1] if top == 1 else range(top + 1)
        self.models = [self.new(task) for _ in self.positives]

    def learn(self, X, y):
        for row, target in zip(map(self.example, _entries(X)), y.tolist(), strict=True):
            for model, positive in zip(self.models, self.positives, strict=True):
                self.learn_one(model, row, target if positive is None else target == positive)

    def scores(self, X):
        rows = map(self.example, _entries(X))
        return np.array([[self.score_one(model, row) for model in self.models] for row in rows])


class _River(_Peer):
    def new(self, task):
        kind = (
            river_models.LogisticRegression if task.has_classes else river_models.LinearRegression
        )
        if sp.issparse(task.X):  # its scaler would turn every category into a zero
            return kind()
        return compose.Pipeline(preprocessing.StandardScaler(), kind())

    def example(self, row):
        return dict(row)

    def learn_one(self, model, row, target):
        model.learn_one(row, target)

    def score_one(self, model, row):
        if self.positives == [None]:
            return model.predict_one(row)
        return logit(np.clip(model.predict_proba_one(row)[True], 1e-15, 1 - 1e-15))


class _Wabbit(_Peer):
    def new(self, task):
        from vowpalwabbit import Workspace

        return Workspace(quiet=True, loss_function="logistic" if task.has_classes else "squared")

    def example(self, row):
        return "| " + " ".join(f"c{column}:{value!r}" for column, value in row if value)

    def learn_one(self, model, row, target):
        model.learn(f"{2 * target - 1 if isinstance(target, bool) else target} {row}")

    def score_one(self, model, row):
        return model.predict(row)


def progressive_loss_of(task):
    return "log_loss" if task.has_classes else "squared_error"


def progressive_scores(side, task):
    """{chunk: each row's scores before its chunk was learnt}, in file order."""
    X = standardise(task.X) if task.form == "standardised" else task.X
    n_models = task.y.max() + 1 if task.has_classes and task.y.max() > 1 else 1
    scores = {chunk: np.zeros((len(task.y), n_models)) for chunk in CHUNKS}
    # The peers learn row by row whatever the chunk, so one pass serves all sizes.
    for sizes in [[chunk] for chunk in CHUNKS] if side in (OURS, AUTO) else [CHUNKS]:
        learner = {
            OURS: _Ours,
            AUTO: partial(_Ours, learning_rate="auto"),
            RIVER: _River,
            WABBIT: _Wabbit,
        }[side](task)
        for start in range(0, len(task.y), sizes[0]):
            for chunk in sizes:
                if start and start % chunk == 0:
                    scores[chunk][start : start + chunk] = learner.scores(X[start : start + chunk])
            learner.learn(X[start : start + sizes[0]], task.y[start : start + sizes[0]])
    return scores


def progressive_quality(task, scores, chunk):
    """After the first fifth of the rows, and the first chunk."""
    first, loss = max(len(task.y) // 5, chunk), progressive_loss_of(task)
    if not np.isfinite(scores[first:]).all():
        return -np.inf
    if not task.has_classes:
        return measures(loss, task.y[first:], scores[first:])["quality"]
    shares = np.bincount(task.y) / task.y.size
    constant = exact.mean_loss(loss, task.y, logit(shares[shares.size == 2 :]))
    return 1 - exact.row_losses(loss, task.y, scores)[first:].mean() / constant


def file_order_records(task):
    scores = {side: progressive_scores(side, task) for side in (OURS, AUTO, RIVER, WABBIT)}
    for chunk in CHUNKS:
        qualities = {s: progressive_quality(task, own[chunk], chunk) for s, own in scores.items()}
        yield {"task": task.name, "form": task.form, "chunk": chunk, **qualities}


def _after_a_pass(results):
    with_peer = results.dropna(subset=f"{PEER} quality")  # it is too slow for single rows
    return pd.Series(
        {
            "streams": len(results),
            "wrong": f"{is_wrong(results, OURS).mean():.1%}",
            "wrong in scikit-learn": f"{is_wrong(with_peer, PEER).mean():.1%}",
            "rescued": f"{results.rescued.mean():.0%}",
        }
    )


def _in_file_order(results):
    beats = {side: results[OURS] > results[side] for side in (RIVER, WABBIT)}
    best_peer = results[[RIVER, WABBIT]].max(axis=1)
    return pd.Series(
        {
            "streams": len(results),
            **{f"beats {side}": f"{wins.mean():.0%}" for side, wins in beats.items()},
            "beats both": f"{(beats[RIVER] & beats[WABBIT]).mean():.0%}",
            '"auto" beats both': f"{(results[AUTO] > best_peer).mean():.0%}",
            f"median quality: {OURS} / {RIVER} / {WABBIT}": " / ".join(
                f"{results[side].median():.3g}" for side in (OURS, RIVER, WABBIT)
            ),
        }
    )


def tables(shuffled, in_order):
    """{title: frame}"""
    by_loss = shuffled.groupby("loss", sort=False)
    is_special = in_order.task.isin([task.name for task in tasks.stream_tasks()])
    by_chunk = in_order.groupby("chunk")
    return {
        "Streams after one shuffled pass": by_loss.apply(_after_a_pass).reset_index(),
        "The worst streams": worst(shuffled).fillna(""),
        "Progressive quality in file order": by_chunk.apply(_in_file_order).reset_index(),
        "The click stream and the rare events, raw": in_order[
            is_special & (in_order.form != "standardised") & (in_order.chunk == 64)
        ].drop(columns="form"),
    }


def plot(path, chunk=64):
    shown = [
        ("ISLR/Default", "default", True),
        ("modeldata/credit_data", "Status", True),
        ("Ecdat/Tobacco", "lnx", False),
    ]
    figure = Figure(figsize=(11, 3.4), layout="constrained")
    for axes, source in zip(figure.subplots(1, len(shown)), shown, strict=True):
        task = tasks.task_from(*source)
        loss, ends = progressive_loss_of(task), []
        for side in OURS, RIVER, WABBIT:
            losses = exact.row_losses(loss, task.y, progressive_scores(side, task)[chunk])[chunk:]
            curve = pd.Series(losses).ewm(alpha=1 / 256).mean()
            ends.append(axes.plot(curve.index + chunk, curve, label=side) and curve.iloc[-1])
        axes.set(
            title=f"raw {task.name}",
            xlabel="Rows",
            ylabel=f"Recent {loss}",
            ylim=(0, 3 * min(ends)),
        )
    figure.axes[0].legend()
    figure.savefig(path, dpi=110)
