"""A pytest plugin that puts our estimators in scikit-learn's place before any test is collected."""

from sklearn import linear_model

import fastsgd

for name in "SGDRegressor", "SGDClassifier", "SGDOneClassSVM":
    setattr(linear_model, name, getattr(fastsgd, name))
