"""R² of default fits on real tables, beside scikit-learn's and the optimum's."""

import pytest
from sklearn import linear_model

import fastsgd
from benchmarks import tables


@pytest.mark.parametrize("standardised", [False, True])
@pytest.mark.parametrize("name", tables.REAL_TABLES)
def test_accuracy(benchmark, name, standardised):
    X, y = tables.real(name, standardised)
    ours = benchmark.pedantic(fastsgd.SGDRegressor(random_state=0).fit, (X, y))
    theirs = linear_model.SGDRegressor(random_state=0).fit(X, y)
    optimum = linear_model.Ridge(ours.alpha * len(X), solver="svd").fit(X, y)
    scores = {"fastsgd": ours, "scikit-learn": theirs, "optimum": optimum}
    benchmark.extra_info.update(
        table="Training R² of default fits on real data",
        row={
            "table": f"{name}, {X.shape[0]:,} x {X.shape[1]}",
            "columns": "standardised" if standardised else "raw",
            **{side: f"{model.score(X, y):.3g}" for side, model in scores.items()},
            "rescued": "yes" if ours.rescued_ else "",
        },
    )
    assert ours.score(X, y) > optimum.score(X, y) - 0.10
