"""Filling the compile cache ahead of time."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib.util import find_spec

import numpy as np
import scipy.sparse as sp
from numpy.typing import DTypeLike

from fastsgd._simd.types import AnyFloats
from fastsgd._solvers.reporting import progress_bar
from fastsgd.classifier import SGDClassifier
from fastsgd.linear_regression import LinearRegression
from fastsgd.regressor import SGDRegressor

_WIDE = 8192  # sparse rows of this width leave most columns empty


def precompile(
    dtypes: Sequence[DTypeLike] = ("float64", "float32"),
    *,
    sparse: bool = True,
    progress: bool | None = None,
) -> None:
    """Compile and cache the loops now, for example while a container is built.

    It takes about half a minute for each type and layout. The cache only serves the kind of
    processor that filled it.

    Parameters
    ----------
    dtypes : sequence of dtypes, default=("float64", "float32")
        The types of X to compile for.
    sparse : bool, default=True
        Whether to compile for sparse X as well as dense.
    progress : bool or None, default=None
        Whether to show a bar. None shows one if tqdm is installed.
    """
    values = np.random.default_rng(0).standard_normal((600, 4))
    tables = [values.astype(dtype) for dtype in dtypes]
    tables += [sp.csr_array(table) for table in tables if sparse]
    calls = [call for table in tables for call in _calls(table)]
    wanted = find_spec("tqdm") is not None if progress is None else progress
    with progress_bar(wanted, len(calls), "loop") as bar, warnings.catch_warnings(action="ignore"):
        for call in calls:
            call()
            bar.update(1)


def _calls(X: AnyFloats | sp.csr_array) -> Iterator[Callable[[], object]]:
    y = X @ np.arange(4.0)
    for penalty in "l2", "l1":
        for average in False, True:
            model = SGDRegressor(penalty=penalty, average=average, random_state=0)
            yield partial(model.fit, X, y)
            yield partial(model.fit, X, np.outer(y, [1, 2, 3]))  # as in a search
    yield partial(_classify, 1000 * X, np.digitize(y, [-1, 1]))
    yield lambda: LinearRegression().fit_sgd(X, y, random_state=0).fit_gd(X, y).fit(X, y).predict(X)
    cells = sp.csr_array(X)
    spread = np.random.default_rng(0).permutation(_WIDE)[: cells.nnz].astype(cells.indices.dtype)
    wide = sp.csr_array((cells.data, spread, cells.indptr), (len(y), _WIDE))
    wide = wide if sp.issparse(X) else wide[:40].toarray()
    yield partial(_classify, 1000 * wide, np.digitize(y[: wide.shape[0]], [-1, 1]))
    yield partial(SGDRegressor("poisson").fit, wide, counts := np.abs(y[: wide.shape[0]]))
    yield lambda: SGDRegressor(penalty="l1", alpha="auto").fit(wide, counts).fit(X, y)


def _classify(X: AnyFloats | sp.csr_array, labels: np.ndarray) -> None:
    """Raw columns take the safeguard down all its paths."""
    for loss in "hinge", "softmax", "log_loss":
        SGDClassifier(loss, random_state=0).partial_fit(X, labels, [0, 1, 2])
        SGDClassifier(loss, learning_rate="auto").fit(X, labels)
        model = SGDClassifier(loss, random_state=0).fit(X, labels).partial_fit(X, labels)
    model.predict_proba(X)
