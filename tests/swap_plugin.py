"""A pytest plugin that puts our estimators in scikit-learn's place before any test is collected."""

import fastsgd

fastsgd.patch_sklearn()
