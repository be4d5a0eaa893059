"""Compiled gradient descent for linear models: a faster drop-in for scikit-learn's SGD estimators
and for the textbook NumPy LinearRegression."""

from fastsgd import reference
from fastsgd.classifier import LogisticRegression, Perceptron, SGDClassifier
from fastsgd.compiling import precompile
from fastsgd.conversion import from_sklearn, patch_sklearn, to_sklearn, unpatch_sklearn
from fastsgd.display import LossCurveDisplay
from fastsgd.exceptions import InvalidParameterError, RescueWarning
from fastsgd.linear_regression import LinearRegression
from fastsgd.one_class import SGDOneClassSVM
from fastsgd.regressor import SGDRegressor
from fastsgd.search import SGDSearchCV
from fastsgd.splitting import train_test_split

__version__ = "0.2.0"

__all__ = [
    "InvalidParameterError",
    "LinearRegression",
    "LogisticRegression",
    "LossCurveDisplay",
    "Perceptron",
    "RescueWarning",
    "SGDClassifier",
    "SGDOneClassSVM",
    "SGDRegressor",
    "SGDSearchCV",
    "from_sklearn",
    "patch_sklearn",
    "precompile",
    "reference",
    "to_sklearn",
    "train_test_split",
    "unpatch_sklearn",
]
