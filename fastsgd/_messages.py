"""Messages whose wording is part of the drop-in interface: callers' filters and tests match it."""

BALANCED_STREAM = (
    "class_weight 'balanced' is not supported for partial_fit. In order to use 'balanced' weights, "
    "use compute_class_weight('balanced', classes=classes, y=y). In place of y you can use a large "
    "enough sample of the full training set target to properly estimate the class frequency "
    "distributions. Pass the resulting weights as the class_weight parameter."
)
OUT_OF_EPOCHS = (
    "Maximum number of iteration reached before convergence. "
    "Consider increasing max_iter to improve the fit."
)
OVERFLOW = (
    "Floating-point under-/overflow occurred at epoch #{epoch}. "
    "Scaling input data with StandardScaler or MinMaxScaler might help."
)
WEIGHTLESS_VALIDATION = (
    "The sample weights for validation set are all zero, consider using a different random state."
)
