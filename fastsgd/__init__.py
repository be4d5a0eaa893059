"""Compiled gradient descent for linear models: a faster drop-in for scikit-learn's SGD estimators
and for the textbook NumPy LinearRegression."""

from fastsgd import reference as reference
from fastsgd.classifier import LogisticRegression as LogisticRegression
from fastsgd.classifier import Perceptron as Perceptron
from fastsgd.classifier import SGDClassifier as SGDClassifier
from fastsgd.compiling import precompile as precompile
from fastsgd.conversion import from_sklearn as from_sklearn
from fastsgd.conversion import patch_sklearn as patch_sklearn
from fastsgd.conversion import to_sklearn as to_sklearn
from fastsgd.conversion import unpatch_sklearn as unpatch_sklearn
from fastsgd.display import LossCurveDisplay as LossCurveDisplay
from fastsgd.exceptions import InvalidParameterError as InvalidParameterError
from fastsgd.exceptions import RescueWarning as RescueWarning
from fastsgd.linear_regression import LinearRegression as LinearRegression
from fastsgd.one_class import SGDOneClassSVM as SGDOneClassSVM
from fastsgd.regressor import SGDRegressor as SGDRegressor
from fastsgd.search import SGDSearchCV as SGDSearchCV
from fastsgd.splitting import train_test_split as train_test_split

__version__ = "0.2.0"
__all__ = ["reference", *(name for name, value in [*vars().items()] if callable(value))]
