import matplotlib
import numpy as np
import pytest

matplotlib.use("Agg")


@pytest.fixture
def small():
    """200 x 3 rows of unit scale, with little noise."""
    generator = np.random.RandomState(0)
    X = generator.randn(200, 3)
    return X, X @ [1.0, -2.0, 3.0] + 5 + 0.1 * generator.randn(200)
