"""`alpha="auto"`, against a scikit-learn pipeline with a scaler and a tuned penalty."""

from functools import partial

import numpy as np
import scipy.sparse as sp
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV, RidgeCV
from sklearn.model_selection import GridSearchCV, ShuffleSplit
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, StandardScaler
from sklearn.svm import LinearSVC

import fastsgd
from benchmarks.large.races import timed
from benchmarks.real.fits import estimator, seconds_of
from benchmarks.real.quality import measures, scores_of

NEAR = 0.02
_STRENGTHS = np.geomspace(1e-4, 1e4, 9)


def tuned(loss, X):
    options = {"l1_ratios": (0,), "scoring": "neg_log_loss", "use_legacy_attributes": False}
    models = {
        "squared_error": RidgeCV(np.geomspace(1e-4, 1e5, 19)),
        "log_loss": OneVsRestClassifier(LogisticRegressionCV(Cs=_STRENGTHS, **options)),
        "hinge": OneVsRestClassifier(
            GridSearchCV(
                LinearSVC(loss="hinge", random_state=0), {"C": _STRENGTHS[:-2]}, scoring="roc_auc"
            )
        ),
    }
    return make_pipeline(MaxAbsScaler() if sp.issparse(X) else StandardScaler(), models[loss])


def records(task):
    """Neither side depends on the columns' units, so standardised tables are left out."""
    (X, y), (X_test, y_test) = task.split()
    losses = ("hinge", "log_loss") if task.has_classes else ("squared_error",)
    for loss in losses if task.form != "standardised" and task.form != "hashed" else ():
        line = {"task": task.name, "form": task.form, "loss": loss}
        ours = estimator(fastsgd, task, loss, alpha="auto")
        for side, model in {"fastsgd": ours, "tuned": tuned(loss, X)}.items():
            scores = scores_of(model.fit(X, y), X_test)
            line[f"{side} quality"] = measures(loss, y_test, scores)["quality"]
        yield line


def tables(results):
    """The lines of a summary, and those of the worst fits."""
    results = results.assign(lead=results["fastsgd quality"] - results["tuned quality"])
    summary = [
        {
            "loss": loss,
            "fits": len(own),
            "near": f"{np.mean(own.lead >= -NEAR):.1%}",
            "as far ahead": f"{np.mean(own.lead > NEAR):.1%}",
            "median lead": f"{own.lead.median():+.4f}",
        }
        for loss, own in [*results.groupby("loss"), ("all", results)]
    ]
    return summary, results.nsmallest(8, "lead").drop(columns="lead").round(3).to_dict("records")


def large(train, test):
    (X, y), is_sparse = train, sp.issparse(train[0])
    model, seconds = timed(partial(fastsgd.SGDClassifier("softmax", alpha="auto").fit, X, y))
    variance = StandardScaler(with_mean=False).fit(X).var_
    if X.shape[1] > 512:
        variance = variance / np.ravel((X != 0).mean(axis=0)).clip(min=1e-30)
    scales = (np.where(variance, variance, 1) ** -0.5).astype(X.dtype)
    scaled = X @ sp.diags_array(scales) if is_sparse else X * scales
    once = timed(partial(fastsgd.SGDClassifier("softmax", alpha=model.alpha_).fit, scaled, y))[1]

    solver = LogisticRegression(solver="saga", max_iter=10) if is_sparse else LogisticRegression()
    grid = {"C": np.geomspace(0.3, 10, 4) if is_sparse else np.geomspace(1e-3, 1, 4)}
    search = GridSearchCV(solver, grid, cv=ShuffleSplit(1, test_size=0.2, random_state=0))
    peer = make_pipeline(MaxAbsScaler() if is_sparse else StandardScaler(), search)
    line = {"accuracy": f"{model.score(*test):.3f}", "time": f"{seconds:.3g} s"}
    line["in fits"], other = f"{seconds / once:.1f}", seconds_of(partial(peer.fit, X, y))
    return line | {"peer's accuracy": f"{peer.score(*test):.3f}", "peer's time": f"{other:.3g} s"}
