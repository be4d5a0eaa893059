"""Stored models open, in any process and in every later release, and go on exactly.

stored/format_N.pickle holds `trained()` as of format version N. Never regenerate one.
"""

import io
import pickle
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

from fastsgd import LinearRegression, SGDClassifier, SGDOneClassSVM, SGDRegressor
from fastsgd._simd.vectors import COLUMNS_AT_ONCE
from tests.marks import RESCUES
from tests.processes import run_python

pytestmark = RESCUES

X = np.sin(np.arange(180.0).reshape(60, 3) ** 2)
Y = X @ [1.0, -2.0, 3.0] + 1
LABELS = np.digitize(Y, [0, 2])
CASES = {
    "plain": (SGDRegressor(), X, Y),
    "averaged": (SGDRegressor(average=True, penalty="elasticnet"), X, Y),
    "targets": (SGDRegressor(), X, np.outer(Y, [1, 2, 30])),
    "rescued": (SGDRegressor(), 1000 * X, Y),
    "rescued with l1": (SGDRegressor(penalty="l1"), 1000 * X, Y),
    "classifier": (SGDClassifier("log_loss", alpha=0.01, average=5), X, LABELS),
    "one class": (SGDOneClassSVM(), X, None),
}


def stream_rows(name):
    values = np.sin(np.arange(4000.0 * 40).reshape(4000, 40) ** 2)
    if name == "sparse":
        values = np.tile(values, 2) * (np.sin(np.arange(4000.0 * 80) ** 2) > 0.98).reshape(4000, 80)
    values = values[:, :3] if name in ("narrow", "classes") else values
    y = values[:, :3] @ [1.0, -2.0, 3.0]
    rows = values if name == "examined" else 1000 * values
    return sp.csr_array(rows) if name == "sparse" else rows, y > 0 if name == "classes" else y


def trained():
    models = {
        name: type(m)(**m.get_params() | {"random_state": 0}).fit(X, y)
        for name, (m, X, y) in CASES.items()
    }
    for row in range(3):
        models["plain"].partial_fit(X[[row]], Y[[row]])
    return models | {"textbook": LinearRegression().fit_gd(X, Y, n_iters=20)}


def continued(models):
    """Each model's predictions, after one more chunk where it can learn one."""
    outputs = [models["textbook"].predict(X)]
    for name, (_, rows, y) in CASES.items():
        model = models[name].partial_fit(rows[:20], None if y is None else y[:20])
        outputs.append(getattr(model, "decision_function", model.predict)(rows))
    return np.column_stack(outputs)


@pytest.mark.parametrize("version", [1, 2])
def test_stored_models_go_on(version):
    path = Path(__file__).parent / "stored" / f"format_{version}.pickle"
    stored = pickle.loads(path.read_bytes())
    outputs, rescued = continued(stored["models"]), [6, 7]
    # Rescued models go on under another learner than the one that made the stored figures.
    assert_allclose(outputs[:, rescued], np.column_stack([Y, Y]), atol=1e-4)
    assert_allclose(
        *(np.delete(each, rescued, 1) for each in (outputs, stored["continued"])), 1e-9, 1e-12
    )


def test_streams_of_format_2_lose_their_rows_and_go_on():
    """Each had learnt the first 300 or 2,000 rows, in chunks of 100."""
    path = Path(__file__).parent / "stored" / "format_2_streams.pickle"
    for name, (model, predictions) in pickle.loads(path.read_bytes()).items():
        rows, y = stream_rows(name)
        # The order in which a row's terms are added is not part of a model. On dense rows it
        # follows the processor's vectors, and these predictions were stored with four lanes.
        if name == "sparse" or (rows.shape[1] > 4 and COLUMNS_AT_ONCE != 4):
            terms = abs(rows[:50]) @ abs(model.coef_) + abs(model.intercept_)
            assert (abs(model.predict(rows[:50]) - predictions) <= 2 * np.spacing(terms)).all()
        else:
            assert_array_equal(model.predict(rows[:50]), predictions)
        assert len(pickle.dumps(model)) < 40_000
        for start in range(0, 4000, 100):
            model.partial_fit(rows[start : start + 100], y[start : start + 100])
        assert model.score(rows, y) > 0.95, name


def test_a_fresh_process_goes_on_exactly(tmp_path):
    models = trained()
    (tmp_path / "models").write_bytes(pickle.dumps(models))
    script = """
    import pickle, sys, numpy as np
    from tests.test_pickles import continued
    np.save(sys.argv[1] + "/result", continued(pickle.load(open(sys.argv[1] + "/models", "rb"))))
    """
    run_python(script, tmp_path)
    assert_array_equal(np.load(tmp_path / "result.npy"), continued(models))


def test_a_pickle_names_only_numpy_and_the_public_classes():
    modules = set()

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            modules.add(module)
            return super().find_class(module, name)

    Recorder(io.BytesIO(pickle.dumps(trained()))).load()
    assert {module for module in modules if not module.startswith("numpy")} == {
        f"fastsgd.{name}" for name in ("regressor", "classifier", "one_class", "linear_regression")
    }


def test_a_later_format_is_refused():
    with pytest.raises(ValueError, match="Upgrade fastsgd"):
        SGDRegressor().__setstate__({**SGDRegressor().__getstate__(), "_format_version": 99})
