"""`alpha="auto"`, against a scikit-learn pipeline with a scaler and a tuned penalty."""

from functools import partial

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.linear_model import LogisticRegressionCV, RidgeCV
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, StandardScaler
from sklearn.svm import LinearSVC

import fastsgd
from benchmarks.real.fits import estimator, seconds_of, spread
from benchmarks.real.quality import measures, scores_of

NEAR = 0.02
_STRENGTHS = np.geomspace(1e-4, 1e4, 9)


def tuned(loss, X):
    """Each is tuned by cross-validation, on the measure that it is then judged by."""
    options = {"l1_ratios": (0,), "scoring": "neg_log_loss", "use_legacy_attributes": False}
    models = {
        "squared_error": RidgeCV(np.geomspace(1e-4, 1e5, 19)),
        "log_loss": OneVsRestClassifier(LogisticRegressionCV(Cs=_STRENGTHS, **options)),
        "hinge": OneVsRestClassifier(
            GridSearchCV(LinearSVC(random_state=0), {"C": _STRENGTHS[:-2]}, scoring="roc_auc")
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
            line[f"{side} seconds"] = seconds_of(partial(model.fit, X, y))
            line[f"{side} quality"] = measures(loss, y_test, scores_of(model, X_test))["quality"]
        yield line


def tables(results):
    """{title: frame}"""
    results = results.assign(lead=results["fastsgd quality"] - results["tuned quality"])

    def summary(own):
        return pd.Series(
            {
                "fits": len(own),
                f"within {NEAR}, or better": f"{np.mean(own.lead >= -NEAR):.1%}",
                "median lead": f"{own.lead.median():+.4f}",
                "speed-up": spread(own["tuned seconds"] / own["fastsgd seconds"]),
            }
        )

    listed = ["task", "form", "loss", "fastsgd quality", "tuned quality"]
    return {
        'alpha="auto" against a tuned pipeline': results.groupby("loss")
        .apply(summary)
        .reset_index(),
        "Its worst fits": results.nsmallest(10, "lead")[listed],
    }
