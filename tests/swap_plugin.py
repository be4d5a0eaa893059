"""A pytest plugin that puts our estimators in scikit-learn's place before any test is collected."""

import fastsgd

fastsgd.patch_sklearn()


def pytest_collection_modifyitems(items):
    """`patch_sklearn` leaves this class alone, and `LogisticRegressionCV` still needs theirs."""
    for item in items:
        if item.module.__name__.endswith("test_logistic"):
            item.module.LogisticRegression = fastsgd.LogisticRegression
