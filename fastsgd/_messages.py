"""Messages. Most begin with a phrase of scikit-learn's, since callers' filters match it."""

BALANCED_STREAM = (
    "class_weight 'balanced' is not supported for partial_fit, since a chunk does not show how "
    "common each class is. Pass a dict, such as compute_class_weight gives for a sample of y."
)
GAVE_UP = (
    "The solver gave up before it could prove the optimum. The objective is within {gap:.3g} of "
    "it. A larger alpha or tol makes the problem easier."
)
OUT_OF_EPOCHS = (
    "Maximum number of iteration reached before convergence: the loss was still falling. Raise "
    "max_iter or tol."
)
OVERFLOW = (
    "Floating-point under-/overflow occurred at epoch #{epoch}: the values of X or y are too large "
    "for these steps. Scale them first."
)
WEIGHTLESS_VALIDATION = "The sample weights for validation set are all zero, as are all others."
