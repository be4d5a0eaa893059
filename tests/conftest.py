import gc
import os

import matplotlib
import numpy as np
import pytest
from threadpoolctl import threadpool_limits

matplotlib.use("Agg")
gc.set_threshold(100_000)  # compiling makes millions of objects, and collecting them adds up


@pytest.fixture(autouse=True, scope="session")
def one_thread_for_each_worker():
    """BLAS threads of parallel test workers would fight for the cores."""
    with threadpool_limits(1 if "PYTEST_XDIST_WORKER" in os.environ else None):
        yield


@pytest.fixture(autouse=True)
def seeded_global_generator():
    """Models without a random_state draw from it."""
    np.random.seed(0)


@pytest.fixture
def small():
    """200 x 3 rows of unit scale, with little noise."""
    generator = np.random.RandomState(0)
    X = generator.randn(200, 3)
    return X, X @ [1.0, -2.0, 3.0] + 5 + 0.1 * generator.randn(200)
