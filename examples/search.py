"""A search over 32 settings, and the winner's curves. Writes search.png."""

import numpy as np
from sklearn.datasets import make_regression

from fastsgd import LossCurveDisplay, SGDRegressor, SGDSearchCV

X, y = make_regression(n_samples=5000, n_features=20, noise=50, random_state=0)
grid = {"alpha": np.geomspace(1e-6, 10, 8), "eta0": [0.0003, 0.001, 0.002, 0.003]}
search = SGDSearchCV(SGDRegressor(early_stopping=True, random_state=0), grid, cv=3).fit(X, y)
print(f"best R2 {search.best_score_:.2f} with {search.best_params_}")

LossCurveDisplay.from_estimator(search).figure_.savefig("search.png")
