"""fastsgd's own errors and warnings."""

from sklearn.exceptions import ConvergenceWarning


class InvalidParameterError(ValueError, TypeError):
    """A parameter has a type or a value that it cannot take."""


class RescueWarning(ConvergenceWarning):
    """Plain gradient descent blew up or stalled, and the safeguard supplied the model."""
