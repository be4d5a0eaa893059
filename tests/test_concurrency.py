import multiprocessing
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from threadpoolctl import threadpool_limits

from benchmarks import tables
from fastsgd import LinearRegression, SGDClassifier, SGDRegressor, SGDSearchCV, _threads
from tests.marks import RESCUES
from tests.processes import run_python


def threaded_fits(seed):
    """Large enough for the classes, and for the rescue's passes, to run on threads."""
    X, y = tables.gaussian(60_000, 80)
    classifier = SGDClassifier(random_state=seed, max_iter=2).fit(X, tables.classes(X, 3))
    regressor = SGDRegressor(random_state=seed).fit(100 * X, y)
    textbook = LinearRegression().fit_sgd(X, y, t1=5000, random_state=seed)
    return np.vstack([classifier.coef_, regressor.coef_, textbook.coef_])


@RESCUES
def test_fits_in_threads_equal_serial_fits():
    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(
            list(pool.map(threaded_fits, range(4))), [threaded_fits(s) for s in range(4)]
        )


@RESCUES
def test_the_number_of_threads_does_not_matter(monkeypatch):
    results = []
    for limit in 1, 2, 5:
        monkeypatch.setattr(_threads, "thread_limit", lambda limit=limit: limit)
        results.append(threaded_fits(0))
    assert_array_equal(results[1:], results[:-1])


def test_thread_limits_are_honoured():
    with threadpool_limits(1):
        assert set(_threads.map_threads(lambda _: threading.get_ident(), range(8))) == {
            threading.get_ident()
        }
    script = "from fastsgd._threads import thread_limit; print(thread_limit())"
    assert run_python(script, NUMBA_NUM_THREADS=1, OMP_NUM_THREADS=2) == "1"


@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
@RESCUES
def test_workers_run_after_the_parent_has_fitted(method):
    expected = threaded_fits(0)
    with multiprocessing.get_context(method).Pool(1) as pool:
        assert_array_equal(pool.apply_async(threaded_fits, [0]).get(timeout=200), expected)


@pytest.mark.skipif(sys.platform == "win32", reason="needs interval timers")
@pytest.mark.parametrize("shape", [(20, 2), (200_000, 50)])
@pytest.mark.parametrize(
    ("model", "fit"),
    [
        (SGDRegressor(), lambda m, X, y, n: m.set_params(max_iter=n, tol=None).fit(X, y)),
        (
            SGDClassifier(n_jobs=2),
            lambda m, X, y, n: m.set_params(max_iter=n, tol=None).fit(
                X, np.digitize(y, [-0.5, 0.5])
            ),
        ),
        (LinearRegression(), lambda m, X, y, n: m.fit_sgd(X, y, n)),
        (LinearRegression(), lambda m, X, y, n: m.fit_gd(X, y, n_iters=n, epsilon=0)),
        (
            SGDSearchCV(SGDRegressor(tol=None), {}, n_jobs=2),
            lambda m, X, y, n: m.set_params(param_grid={"alpha": [1, 2, 3], "max_iter": [n]}).fit(
                X, y
            ),
        ),
    ],
)
def test_ctrl_c_ends_an_endless_fit_and_keeps_the_model(model, fit, shape):
    X, y = tables.gaussian(*shape)
    before, n_threads = fit(model, X, y, 2).predict(X), threading.active_count()
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.2)
    started = time.perf_counter()
    with pytest.raises(KeyboardInterrupt):
        fit(model, X, y, 10**12)
    signal.signal(signal.SIGALRM, previous)
    assert time.perf_counter() - started < 0.2 + 0.5
    assert_array_equal(model.predict(X), before)
    assert threading.active_count() <= n_threads


def test_fit_sgd_holds_the_global_generator_only_while_it_draws(monkeypatch):
    from fastsgd._solvers.learner import Learner

    lock, learn, was_free = np.random.get_bit_generator().lock, Learner.learn, []

    def probe():
        was_free.append(lock.acquire(blocking=False))
        lock.release()

    def probed(*arguments):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(probe).result()
        return learn(*arguments)

    monkeypatch.setattr(Learner, "learn", probed)
    LinearRegression().fit_sgd(*tables.gaussian(5000, 3))
    assert was_free == [True]
