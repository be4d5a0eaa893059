"""The tutorial: least squares, batch descent and SGD on the Boston housing data."""

from pathlib import Path

import numpy as np
from sklearn.preprocessing import StandardScaler

from fastsgd import LinearRegression, SGDRegressor, train_test_split

path = Path(__file__).parents[1] / "benchmarks" / "data" / "boston_house_prices.csv"
table = np.loadtxt(path, delimiter=",", skiprows=2)
table = table[table[:, -1] < 50]  # prices were capped at 50
X_train, X_test, y_train, y_test = train_test_split(table[:, :-1], table[:, -1], seed=666)
scaler = StandardScaler().fit(X_train)
X_train, X_test = scaler.transform(X_train), scaler.transform(X_test)

models = {
    "fit_normal": LinearRegression().fit_normal(X_train, y_train),
    "fit_gd": LinearRegression().fit_gd(X_train, y_train),
    "fit_sgd": LinearRegression().fit_sgd(X_train, y_train, n_iters=100),
    "SGDRegressor": SGDRegressor(random_state=0).fit(X_train, y_train),
}
for name, model in models.items():
    print(f"{name:13} test R2 {model.score(X_test, y_test):.4f}")
