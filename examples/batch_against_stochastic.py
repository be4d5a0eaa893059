"""Batch and stochastic descent, pass for pass. Writes descent.png."""

import numpy as np

from fastsgd import LinearRegression, LossCurveDisplay

generator = np.random.default_rng(0)
X = 2 * generator.random((200, 1))
y = 4 * X[:, 0] + 3 + generator.normal(0, 1, len(X))

batch = LinearRegression().fit_gd(X, y, n_iters=100)
stochastic = LinearRegression().fit_sgd(X, y, n_iters=100, random_state=0)
print(
    f"error after 5 passes: batch {batch.loss_curve_[4]:.1f}, SGD {stochastic.loss_curve_[4]:.1f}"
)

axes = LossCurveDisplay.from_estimator(batch, name="batch").ax_
LossCurveDisplay.from_estimator(stochastic, name="stochastic", ax=axes)
axes.set(xlabel="Passes over the data", ylabel="Mean squared error", yscale="log")
axes.figure.savefig("descent.png")
