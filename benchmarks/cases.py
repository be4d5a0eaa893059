"""Every timed comparison. Each goes through the public call, on data that both sides share."""

from functools import partial

import numpy as np
import pandas as pd
import scipy.linalg
from sklearn import linear_model
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV
from sklearn.multioutput import MultiOutputRegressor

import fastsgd
from benchmarks import tables
from benchmarks.contest import ONE_THREAD, OURS, PEER, Case, Contest, Group

FIXED = Group("SGDRegressor.fit, fixed epochs", "scikit-learn", "mean 10x, none under 4x")
DEFAULT = Group("SGDRegressor.fit, default stop rule", "scikit-learn", "mean 6x, none under 3x")
OPTIONS = Group("Other options, 10 epochs", "scikit-learn", "mean 6x, none under 3x")
ONE_ROW = Group("2,000 one-row calls", "scikit-learn", "40x")
CHUNKS = Group("partial_fit in chunks", "scikit-learn", "none set")
PREDICT = Group("predict and score, 1,000,000 rows", "scikit-learn", "1.5x")
TEXTBOOK_SGD = Group("LinearRegression.fit_sgd", "NumPy reference", "100x")
TALL_GD = Group("LinearRegression.fit_gd, tall", "NumPy reference", "100x")
WIDE_GD = Group("LinearRegression.fit_gd, wide", "NumPy reference", "3x")
TO_ACCURACY = Group("Time to within 0.005 of the best test R²", "fastest direct solver", "2x")
MANY = Group("Many models", "scikit-learn", "20x for targets, 40x for the search", True)
CHECK = Group("Cost of the safeguard on sound fits", "safeguard=False", "0.87x, which is 15% more")
RESCUE = Group("Rescued fits beside scikit-learn's failed ones", "scikit-learn", "1x", True)

STREAMING_PASS = "one pass per epoch"
LIBRARIES = {OURS: fastsgd, PEER: linear_model}
TEXTBOOKS = {OURS: fastsgd.LinearRegression, PEER: fastsgd.reference.LinearRegression}
NAMED = {
    "Boston": partial(tables.real, "boston", True),
    "y = 4x + 3": tables.line,
    "diamonds": partial(tables.real, "diamonds", True),
    "flights": partial(tables.real, "flights", True),
    "raw diamonds": partial(tables.real, "diamonds"),
    "raw flights": partial(tables.real, "flights"),
}


def load(source):
    return NAMED[source]() if isinstance(source, str) else tables.gaussian(*source)


def label(source):
    return source if isinstance(source, str) else f"{source[0]:,} x {source[1]:,}"


def fits(X, y, name="SGDRegressor", **settings):
    def fit(library):
        return getattr(library, name)(random_state=0, **settings).fit(X, y)

    return {side: partial(fit, library) for side, library in LIBRARIES.items()}


def read_through(X, times):
    for _ in range(times):
        X.max()  # the quickest single-threaded read that NumPy has


def fixed_epochs(source, epochs):
    X, y = load(source)
    sides = fits(X, y, max_iter=epochs, tol=None)
    sides[STREAMING_PASS] = partial(read_through, X, epochs)
    return Contest(sides, lambda model: model.score(X, y))


def default_fit(source, **verdict):
    X, y = load(source)
    return Contest(fits(X, y), lambda model: model.score(X, y), **verdict)


def option(source, name="SGDRegressor", n_classes=0, form=None, tolerance=1e-6, **settings):
    X, y = tables.sparse(*source) if len(source) == 3 else tables.gaussian(*source)
    y = tables.classes(X, n_classes) if n_classes else y
    X = form(X) if form else X

    def quality(model):
        return np.mean(model.predict(X) > 0) if name == "SGDOneClassSVM" else model.score(X, y)

    return Contest(fits(X, y, name, max_iter=10, tol=None, **settings), quality, tolerance)


def weighted(source):
    X, y = load(source)
    weights = np.random.default_rng(0).uniform(0.5, 1.5, len(y))

    def fit(library):
        return library.SGDRegressor(random_state=0, max_iter=10, tol=None).fit(
            X, y, sample_weight=weights
        )

    return Contest(
        {side: partial(fit, lib) for side, lib in LIBRARIES.items()}, lambda m: m.score(X, y)
    )


def one_row(call, name="SGDRegressor"):
    from river.linear_model import LinearRegression as RiverRegression

    X, y = tables.gaussian(2000, 13)
    y, options = (
        (y, {}) if name == "SGDRegressor" else (y > 0, {"classes": np.array([False, True])})
    )
    rows, records = (
        list(zip(X[:, None], y[:, None], strict=True)),
        [dict(enumerate(x)) for x in X.tolist()],
    )

    def learn(library):
        model = getattr(library, name)(random_state=0)
        for x, target in rows:
            model.partial_fit(x, target, **options)
        return model

    def predict(model):
        for x, _ in rows:
            model.predict(x)
        return model

    def river(model, targets=y.tolist()):  # noqa: B008
        for record, target in zip(records, targets, strict=True):
            model.learn_one(record, target) if call == "partial_fit" else model.predict_one(record)

    sides = {
        side: partial(learn, library) if call == "partial_fit" else partial(predict, learn(library))
        for side, library in LIBRARIES.items()
    }
    return Contest(
        {**sides, "river": partial(river, RiverRegression())}, lambda model: model.score(X, y)
    )


def chunks(source, n_rows, n_classes=0):
    X, y = tables.sparse(*source) if len(source) == 3 else tables.gaussian(*source)
    name, options = (
        ("SGDClassifier", {"classes": range(n_classes)}) if n_classes else ("SGDRegressor", {})
    )
    y = tables.classes(X, n_classes) if n_classes else y
    pieces = [(X[at : at + n_rows], y[at : at + n_rows]) for at in range(0, len(y), n_rows)]

    def learn(library):
        model = getattr(library, name)(random_state=0)
        for piece in pieces:
            model.partial_fit(*piece, **options)
        return model

    return Contest(
        {side: partial(learn, lib) for side, lib in LIBRARIES.items()}, lambda m: m.score(X, y)
    )


def applied(call, n_columns, form=np.asarray):
    X, y = tables.gaussian(1_000_000, n_columns)
    X, arguments = form(X), (y,) if call == "score" else ()
    models = {side: fit() for side, fit in fits(X[:20_000], y[:20_000]).items()}
    sides = {side: partial(getattr(model, call), X, *arguments) for side, model in models.items()}
    return Contest(sides, lambda result: result if call == "score" else r2_score(y, result))


def textbook(method, source, **options):
    X, y = load(source)
    sides = {
        side: lambda cls=cls: getattr(cls(), method)(X, y, **options)
        for side, cls in TEXTBOOKS.items()
    }
    return Contest(sides, lambda model: model.score(X, y))


def gram_solve(X, y):
    model, mean = linear_model.LinearRegression(), np.ones(len(X)) @ X / len(X)
    products = X.T @ X - len(X) * np.outer(mean, mean)
    model.coef_ = scipy.linalg.solve(products, (y - y.mean()) @ X, assume_a="pos")
    model.intercept_ = y.mean() - mean @ model.coef_
    return model


RIDGE_SOLVERS = "cholesky", "lsqr", "sparse_cg"  # sag, saga and svd take many times as long


def to_accuracy(n_rows, n_columns, **settings):
    X, y = tables.gaussian(n_rows + 50_000, n_columns)
    train, test = (X[:n_rows], y[:n_rows]), (X[n_rows:], y[n_rows:])
    sides = {
        OURS: lambda: fastsgd.SGDRegressor(tol=None, random_state=0, **settings).fit(*train),
        PEER: partial(gram_solve, *train),
    }
    # A loose tolerance lets the iterative solvers stop as soon as they are close enough, too.
    for solver in RIDGE_SOLVERS:
        sides[f"peer: Ridge {solver}"] = partial(
            linear_model.Ridge(solver=solver, tol=1e-2).fit, *train
        )
    return Contest(sides, lambda model: model.score(*test), tolerance=0.005, at_least=True)


def many_targets(n_rows, n_columns):
    X = tables.gaussian(n_rows, n_columns)[0]
    generator = np.random.default_rng(1)
    Y = X @ generator.standard_normal((n_columns, 16)) / np.sqrt(n_columns)
    Y += 0.5 * generator.standard_normal(Y.shape)
    sides = {
        OURS: lambda: fastsgd.SGDRegressor(random_state=0).fit(X, Y),
        PEER: lambda: MultiOutputRegressor(linear_model.SGDRegressor(random_state=0)).fit(X, Y),
    }
    return Contest(sides, lambda model: model.score(X, Y))


def search(**settings):
    X, y = tables.gaussian(50_000, 20)
    grid = {"alpha": np.geomspace(1e-6, 0.1, 8), "eta0": [0.002, 0.005, 0.01, 0.02]}
    sides = {
        side: partial(
            cls(LIBRARIES[side].SGDRegressor(random_state=0, **settings), grid, cv=3).fit, X, y
        )
        for side, cls in {OURS: fastsgd.SGDSearchCV, PEER: GridSearchCV}.items()
    }
    return Contest(sides, lambda result: result.cv_results_["mean_test_score"].mean())


def check(source, name="SGDRegressor", **settings):
    X, y = tables.sparse(*source) if len(source) == 3 else tables.gaussian(*source)
    y = y > 0 if name == "SGDClassifier" else y
    sides = {
        side: partial(
            getattr(fastsgd, name)(random_state=0, safeguard=side == OURS, **settings).fit, X, y
        )
        for side in (OURS, PEER)
    }
    return Contest(sides, lambda model: model.score(X, y))


QUICK_GRID = [
    (392, 13),
    (7_500, 1),
    (20_000, 8),
    (10_000, 100),
    (1_000_000, 10),
    (1_000_000, 100),
    (50_000, 1_000),
]
FURTHER_GRID = [
    (400, 1),
    (400, 1_000),
    (3_000, 37),
    (150_000, 3),
    (100_000, 50),
    (20_000, 300),
    (3_000_000, 23),
]
MEDIUM, WIDE = (100_000, 20), (20_000, 200)
CLASSIFIER = {"name": "SGDClassifier", "n_classes": 2}
OPTION_FAMILIES = {
    "elastic net": {"penalty": "elasticnet"},
    "averaging": {"average": True},
    "Huber": {"loss": "huber"},
    "power_t=0.4": {"power_t": 0.4},
    "passive-aggressive": {"loss": "epsilon_insensitive", "learning_rate": "pa1"},
    "early stopping": {"early_stopping": True},
    "float32": {"form": partial(np.asarray, dtype=np.float32), "tolerance": 1e-5},
    "F-order frame": {"form": pd.DataFrame},
    "hinge": CLASSIFIER,
    "log loss": {**CLASSIFIER, "loss": "log_loss", "alpha": 1e-3},
    "5 classes": {**CLASSIFIER, "n_classes": 5},
    "one class": {"name": "SGDOneClassSVM"},
}
THREADED = (ONE_THREAD,)


def _fixed_cases():
    for source in "Boston", "y = 4x + 3", "diamonds", *QUICK_GRID, *FURTHER_GRID:
        n_rows = {"Boston": 490, "y = 4x + 3": 10_000, "diamonds": 53_940}.get(source) or source[0]
        is_large = not isinstance(source, str) and n_rows * source[1] >= 10**7
        lengths = (5, 100) if n_rows < 1000 else (20,) if n_rows < 50_000 else (5,)
        # So short a run on so wide a table ends blown up, and is rescued.
        for epochs in (100,) if source == (400, 1_000) else lengths:
            yield Case(
                FIXED,
                f"{label(source)}, {epochs} epochs",
                partial(fixed_epochs, source, epochs),
                quick=source not in FURTHER_GRID,
                extra_sides=(STREAMING_PASS,) if is_large else (),
            )


def _option_cases():
    for family, settings in OPTION_FAMILIES.items():
        threads = THREADED if family in ("5 classes", "F-order frame") else ()
        for source in MEDIUM, WIDE:
            yield Case(
                OPTIONS,
                f"{family}, {label(source)}",
                partial(option, source, **settings),
                False,
                threads,
            )
    yield Case(OPTIONS, f"sample weights, {label(MEDIUM)}", partial(weighted, MEDIUM))
    for source in (
        (200_000, 2**14, 15),
        (100_000, 2**17, 40),
        (100_000, 2**20, 75),
        (300_000, 2**20, 20),
    ):
        yield Case(OPTIONS, f"CSR, {label(source)}, {source[2]} a row", partial(option, source))
    yield Case(
        OPTIONS,
        "CSR hinge, 100,000 x 131,072, 40 a row",
        partial(option, (100_000, 2**17, 40), **CLASSIFIER),
    )


def _textbook_cases():
    for source, epochs in (
        ("Boston", 5),
        ("Boston", 100),
        ("y = 4x + 3", 5),
        ((100_000, 10), 2),
        ((20_000, 30), 5),
    ):
        options = {
            "n_iters": epochs,
            "random_state": 1,
            "t1": 50 if isinstance(source, str) else 500,
        }
        yield Case(
            TEXTBOOK_SGD,
            f"{label(source)}, {epochs} epochs",
            partial(textbook, "fit_sgd", source, **options),
            True,
        )
    yield Case(
        TEXTBOOK_SGD,
        "diamonds, 5 epochs",
        partial(textbook, "fit_sgd", "diamonds", random_state=1, t1=5000),
        True,
    )
    for source in "Boston", "y = 4x + 3", "diamonds", (200_000, 20), (20_000, 200):
        yield Case(
            TALL_GD,
            label(source),
            partial(textbook, "fit_gd", source),
            source in ("Boston", "y = 4x + 3"),
        )
    for source in (200, 2_000), (1_000, 5_000):
        yield Case(WIDE_GD, label(source), partial(textbook, "fit_gd", source))


ONE_PASS = {
    "max_iter": 1,
    "shuffle": False,
    "learning_rate": "constant",
    "average": 20_000,
    "eta0": 5e-4,
}
FEW_PASSES = {
    "max_iter": 2,
    "shuffle": False,
    "learning_rate": "constant",
    "average": 15_000,
    "eta0": 2e-4,
}
RIDGES = tuple(f"peer: Ridge {solver}" for solver in RIDGE_SOLVERS)

CASES = [
    *_fixed_cases(),
    *(
        Case(DEFAULT, label(source), partial(default_fit, source), isinstance(source, str))
        for source in ["Boston", "y = 4x + 3", "diamonds", *QUICK_GRID, *FURTHER_GRID[:-1]]
    ),
    *_option_cases(),
    *(
        Case(ONE_ROW, f"regressor {call}", partial(one_row, call), False, ("river",))
        for call in ("partial_fit", "predict")
    ),
    *(
        Case(ONE_ROW, f"classifier {call}", partial(one_row, call, "SGDClassifier"))
        for call in ("partial_fit", "predict")
    ),
    *(
        Case(
            PREDICT,
            f"{call}, {n_columns} column{'s' * (n_columns > 1)}",
            partial(applied, call, n_columns),
            False,
            THREADED,
        )
        for call in ("predict", "score")
        for n_columns in (1, 10, 100)
    ),
    Case(PREDICT, "predict, frame of 30 columns", partial(applied, "predict", 30, pd.DataFrame)),
    *(
        Case(CHUNKS, f"{label(MEDIUM)}, {n:,} rows each", partial(chunks, MEDIUM, n))
        for n in (100, 10_000)
    ),
    Case(
        CHUNKS,
        "CSR, 1,048,576 columns, 1,000 rows each",
        partial(chunks, (100_000, 2**20, 50), 1000),
    ),
    Case(CHUNKS, "the same, 5 classes", partial(chunks, (100_000, 2**20, 50), 1000, 5)),
    *_textbook_cases(),
    Case(
        TO_ACCURACY,
        "1,000,000 x 100",
        partial(to_accuracy, 1_000_000, 100, **ONE_PASS),
        False,
        RIDGES,
    ),
    Case(
        TO_ACCURACY,
        "50,000 x 1,000",
        partial(to_accuracy, 50_000, 1_000, **FEW_PASSES),
        False,
        RIDGES,
    ),
    *(
        Case(MANY, f"16 targets, {label(source)}", partial(many_targets, *source))
        for source in (MEDIUM, (20_000, 100))
    ),
    Case(MANY, "32 settings x 3 folds, 50,000 x 20", search, False, THREADED),
    Case(
        MANY, "the same, 20 fixed epochs", partial(search, max_iter=20, tol=None), False, THREADED
    ),
    *(
        Case(CHECK, label(source), partial(check, source))
        for source in [
            (100_000, 3),
            MEDIUM,
            (100_000, 100),
            (100_000, 400),
            (1_000_000, 10),
            (200_000, 2_000, 20),
        ]
    ),
    Case(CHECK, f"Huber, {label(MEDIUM)}", partial(check, MEDIUM, loss="huber")),
    Case(CHECK, f"hinge, {label(MEDIUM)}", partial(check, MEDIUM, "SGDClassifier")),
    Case(
        CHECK,
        f"log loss, {label(MEDIUM)}",
        partial(check, MEDIUM, "SGDClassifier", loss="log_loss"),
    ),
    *(
        Case(RESCUE, source, partial(default_fit, source, at_least=True, may_rescue=True))
        for source in ("raw diamonds", "raw flights", "flights")
    ),
]
