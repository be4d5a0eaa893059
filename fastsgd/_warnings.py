"""Warnings that point at the caller's line, and arithmetic that gives none."""

import inspect
import warnings

import numpy as np

ignoring_overflow = np.errstate(all="ignore")
"""Decorates whole fits: a run may overflow, and that is read from its result instead."""


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith(("fastsgd.", "numpy.")):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
