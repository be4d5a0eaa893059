"""The race to the optimum. Ours has no setting but learning_rate="auto".

All sides get the same columns and are judged on the same objective, whose optimum is the best that
a peer finds. A peer runs each of its solvers, with a scaler if that needs one, at the loosest
tolerance that gets as near as our `tol`. Where Newton's method finishes the job, ours gets nearer.
"""

import warnings
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.sparse as sp
from matplotlib.figure import Figure
from scipy.special import logit
from sklearn import linear_model, metrics, svm
from sklearn.preprocessing import StandardScaler

import fastsgd
from benchmarks import tables
from benchmarks.contest import ONE_THREAD, OURS, Case, Contest, Group, race
from benchmarks.real import tasks

GROUP = Group(
    'learning_rate="auto", to within 0.1% of the optimum',
    "the fastest of the exact solvers",
    "The score is the share of a constant's objective that is saved.",
)
GAP, TOLERANCES = 1e-3, (0.3, 0.1, 3e-2, 1e-2, 3e-3, 1e-3, 1e-4, 1e-5, 1e-6)
ALPHAS, ALPHA, QUANTILE = {"lasso": 0.01, "quantile": 0.0}, 1e-4, 0.9
_FEWER_ROWS = {"quantile": 10_000, "hinge": 20_000}  # their peers are slow
POWERS = {"poisson": 1.0, "tweedie": 1.5, "gamma": 2.0}


class Fit(NamedTuple):
    coef: np.ndarray
    intercept: float


@cache
def _correlated(n_rows, n_columns):
    """Neighbouring columns correlate at 0.9, and have units and offsets of their own."""
    generator = np.random.default_rng(0)
    root = np.linalg.cholesky(scipy.linalg.toeplitz(0.9 ** np.arange(n_columns)))
    Z = generator.standard_normal((n_rows, n_columns)) @ root.T
    signal = Z @ generator.standard_normal(n_columns)
    X = (Z + generator.standard_normal(n_columns)) * generator.lognormal(0, 1.5, n_columns)
    return X, signal / signal.std() + 0.5 * generator.standard_normal(n_rows)


def _data(source, loss):
    if isinstance(source, int):
        task = tasks.text_tasks()[source]
        return task.X, task.y
    X, y = tables.real(source) if isinstance(source, str) else _correlated(*source)
    if n_rows := _FEWER_ROWS.get(loss):
        X, y = (np.ascontiguousarray(each[:: len(y) // n_rows][:n_rows]) for each in (X, y))
    if loss in ("hinge", "log_loss"):
        # On raw columns LinearSVC does not converge.
        return tables.standardise(X) if loss == "hinge" else X, (y > np.quantile(y, 0.75)) * 1
    if loss in POWERS:
        mean = y.clip(0) + 1 if isinstance(source, str) else np.exp(0.7 * y)
        return X, mean if loss == "gamma" else np.random.default_rng(0).poisson(mean) * 1.0
    return (tables.standardise(X), y / y.std()) if loss == "lasso" else (X, y)


def _mean_loss(loss, y, scores):
    if loss in POWERS:
        return (
            metrics.mean_tweedie_deviance(y, np.exp(scores.clip(-99, 99)), power=POWERS[loss]) / 2
        )
    if loss == "quantile":
        return metrics.mean_pinball_loss(y, scores, alpha=QUANTILE)
    margins = (2 * y - 1) * scores
    if loss in ("hinge", "log_loss"):
        return np.mean(np.maximum(1 - margins, 0) if loss == "hinge" else np.logaddexp(0, -margins))
    return np.mean((y - scores) ** 2) / 2


def _fit_of(model):
    return Fit(np.ravel(model.coef_), np.ravel(model.intercept_)[0])


def _fitted(cls, X, y, **settings):
    return _fit_of(cls(**settings).fit(X, y))


def _scaled(solve, X, y, tol):
    """In the raw columns' units."""
    scaler = StandardScaler()
    coef, intercept = solve(scaler.fit_transform(X), y, tol=tol)
    return Fit(coef / scaler.scale_, intercept - coef / scaler.scale_ @ scaler.mean_)


def _gram_solve(X, y, tol):
    mean = np.ones(len(X)) @ X / len(X)
    products = X.T @ X - len(X) * np.outer(mean, mean)
    products[np.diag_indices_from(products)] += ALPHA * len(X)
    coef = scipy.linalg.cho_solve(scipy.linalg.cho_factor(products), (y - y.mean()) @ X)
    return Fit(coef, y.mean() - mean @ coef)


def _glum(family, X, y, tol):
    from glum import GeneralizedLinearRegressor

    return _fitted(
        GeneralizedLinearRegressor,
        X,
        y,
        family=family,
        link="log" if family != "binomial" else "auto",
        alpha=ALPHA,
        gradient_tol=tol,
    )


def _statsmodels(X, y, tol):
    from statsmodels.regression.quantile_regression import QuantReg

    theta = QuantReg(y, np.c_[X, np.ones(len(X))]).fit(QUANTILE, p_tol=tol).params
    return Fit(theta[:-1], theta[-1])


def _peers(loss, X, alpha):
    """{name: function of X, y and tol}"""
    C, newton = 1 / (ALPHA * X.shape[0]), () if sp.issparse(X) else ("newton-cholesky",)
    if loss == "lasso":
        return {
            f"Lasso, precompute={gram}": partial(
                _fitted, linear_model.Lasso, alpha=alpha, precompute=gram
            )
            for gram in (False, True)
        }
    if loss == "squared_error":
        found = {
            f"Ridge {s}": partial(_fitted, linear_model.Ridge, alpha=1 / C, solver=s)
            for s in ("cholesky", "lsqr")
        }
    elif loss == "hinge":
        svc = partial(_fitted, svm.LinearSVC, loss="hinge", C=C, max_iter=10**5, random_state=0)
        return {"LinearSVC": svc}
    elif loss == "log_loss":
        solvers = "lbfgs", *(newton or ("liblinear", "newton-cg"))
        found = {
            f"LogisticRegression {s}": partial(
                _fitted, linear_model.LogisticRegression, solver=s, C=C
            )
            for s in solvers
        }
        found |= {"glum": partial(_glum, "binomial")} if newton else {}
    elif loss == "quantile":
        found = {"statsmodels": _statsmodels}  # QuantileRegressor's linear programme is far slower
    else:
        glm = partial(
            _fitted, linear_model.TweedieRegressor, power=POWERS[loss], link="log", alpha=alpha
        )
        found = {f"TweedieRegressor {s}": partial(glm, solver=s) for s in ("lbfgs", *newton)}
        found["glum"] = partial(_glum, "tweedie (1.5)" if loss == "tweedie" else loss)
    if sp.issparse(X):
        return found
    # Newton's method has no use for a scaler, and the others do not converge without one.
    scaled = {
        name: partial(_scaled, solve) if name.endswith(("lbfgs", "lsqr")) else solve
        for name, solve in found.items()
    }
    return scaled | ({"Gram solve": _gram_solve} if loss == "squared_error" else {})


class Race:
    def __init__(self, source, loss):
        self.X, self.y = X, y = _data(source, loss)
        self.loss = loss
        self.alpha = ALPHAS.get(loss, ALPHA)
        self.peers = _peers(loss, X, self.alpha)
        mean = y.mean()
        levels = mean, np.quantile(y, QUANTILE), -1.0, 1.0, np.log(abs(mean)), logit(mean)
        self.constant = np.nanmin(
            [_mean_loss(loss, y, np.full(len(y), b)) for b in levels if b == b]
        )

    def _ours(self, X, y, **tol):
        settings = {"learning_rate": "auto", "alpha": self.alpha, **tol}
        if self.loss in ("hinge", "log_loss"):
            return _fitted(fastsgd.SGDClassifier, X, y, loss=self.loss, **settings)
        settings |= (
            {"penalty": "l1"} if self.loss == "lasso" else {"loss": self.loss, "quantile": QUANTILE}
        )
        return _fitted(fastsgd.SGDRegressor, X, y, **settings)

    def quality(self, fit):
        penalty = abs(fit.coef).sum() if self.loss == "lasso" else fit.coef @ fit.coef / 2
        loss = _mean_loss(self.loss, self.y, self.X @ fit.coef + fit.intercept)
        return 1 - (loss + self.alpha * penalty) / self.constant

    def optimum(self):
        tol = 1e-3 if self.loss == "hinge" else 1e-8  # LinearSVC's is not a share of anything
        return max(self.quality(f(self.X, self.y, tol=tol)) for f in [*self.peers.values()][-2:])

    def contest(self):
        best, sides = self.optimum(), {}
        gap = GAP * min(best, 1 - best)
        for name, solve in self.peers.items():
            for tol in TOLERANCES[: 6 if self.loss == "hinge" else None]:
                if self.quality(solve(self.X, self.y, tol=tol)) > best - gap:
                    sides[f"peer: {name}"] = partial(solve, self.X, self.y, tol=tol)
                    break
        sides[OURS] = sides[ONE_THREAD] = partial(self._ours, self.X, self.y)
        assert self.quality(sides[OURS]()) > best - gap
        return Contest(sides, self.quality, gap, at_least=True)

    def draw(self, axes):
        best = self.optimum()
        for name, solve in {OURS: self._ours, **self.peers}.items():
            points = race(
                {tol: partial(solve, self.X, self.y, tol=tol) for tol in TOLERANCES[1:7:1]}, 0.0
            )
            gaps = [max(best - self.quality(fit), 1e-6) for _, fit in points.values()]
            axes.loglog([seconds for seconds, _ in points.values()], gaps, "o-", label=name)
        axes.axhline(GAP * min(best, 1 - best), color="black", linewidth=0.8)
        axes.set(xlabel="Seconds, at ever smaller tolerances", title=f"{self.loss} on raw flights")
        axes.legend(fontsize="small")


def plot(path):
    figure = Figure(figsize=(10, 4), layout="constrained")
    with warnings.catch_warnings(action="ignore"):
        for axes, loss in zip(
            figure.subplots(1, 2, sharey=True), ("log_loss", "poisson"), strict=True
        ):
            Race("flights", loss).draw(axes)
    figure.axes[0].set_ylabel("Loss above the optimum, over a constant's")
    figure.savefig(path, dpi=110)


def _contest(source, loss):
    with warnings.catch_warnings(action="ignore"):
        return Race(source, loss).contest()


_DENSE = "log_loss", *POWERS, "squared_error", "lasso", "hinge", "quantile"
_SOURCES = {"flights": "flights", "correlated 200,000 x 30": (200_000, 30)}
CASES = [
    *(
        Case(
            GROUP,
            f"{loss}, {name}" + (f", {_FEWER_ROWS[loss]:,} rows" if loss in _FEWER_ROWS else ""),
            partial(_contest, source, loss),
        )
        for loss in _DENSE
        for name, source in _SOURCES.items()
    ),
    *(
        Case(GROUP, f"{loss}, Boston", partial(_contest, "boston", loss))
        for loss in ("squared_error", "log_loss", "poisson")
    ),
    *(
        Case(GROUP, f"{loss}, {name} TF-IDF", partial(_contest, number, loss))
        for loss in ("hinge", "log_loss")
        for name, number in {"birds": 3, "Tate": 9}.items()
    ),
]
