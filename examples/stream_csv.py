"""Learning from a CSV file that is never all in memory. It writes its own, houses.csv, first."""

import numpy as np
import pandas as pd

from fastsgd import SGDRegressor

generator = np.random.default_rng(0)
houses = pd.DataFrame(
    {"area": generator.uniform(30, 300, 50_000), "year": generator.integers(1900, 2020, 50_000)}
)
houses["price"] = 2000 * houses.area + 500 * (houses.year - 1900) + generator.normal(0, 2e4, 50_000)
houses.to_csv("houses.csv", index=False)

# The columns are not scaled, so plain SGD blows up; the safeguard warns once and carries on.
model = SGDRegressor(random_state=0)
for chunk in pd.read_csv("houses.csv", chunksize=5000):
    model.partial_fit(chunk[["area", "year"]], chunk["price"])
for name, weight in zip(model.feature_names_in_, model.coef_, strict=True):
    print(f"{name}: {weight:.2g} for each unit")
