"""Every number that decides a rescue. Shortfalls are shares of the best constant model's loss.

The promise is no rescue up to 0.05 and always one above 0.10. A solution whose own gap is less than
their distance always decides: either its bound clears the fit, or its weights convict it.
"""

from typing import NamedTuple

SHORTFALL, CONVICTED = 0.10, 0.55
"""A bound within the first clears a fit, and a gain of the second times that convicts it."""

RANKING_GAIN, GLANCED_ROWS = 0.065, 1500
"""What the optimum has to gain in accuracy or Gini, under losses without probabilities. The
accuracy on so many rows shows whether all are worth ranking first."""

UNSEEN_GAIN = 0.02
"""What an optimum with larger weights has to gain on unseen rows, over a stable run."""

FLATTENED = 0.2
"""The share of the chosen penalty's gain that the default one may give up, at its optimum."""

OVERFITTED, FEW_ROWS = 0.2, 0.15
"""What that optimum may lose on unseen rows; checked where fitting noise could gain the second."""

DEFAULT_ALPHA, REGRESSION_ALPHA = 1e-4, 1e-5
"""What models are compared under, at unit size. A regression on a table gets the second, since the
first flattens what nearly dependent columns have to give. Classes would only separate under it."""
EVEN_SHARE = 0.02
"""Rows of small columns, none above this share of their variance, are judged by their length."""
ODD_UNITS = 0.01
"""A sound plain fit's default penalty is in doubt if at unit size it is this much lighter."""

MISSED_NU = 0.10
"""How far the share of rows that a one-class model flags may be from `nu`."""

STREAM_SHORTFALL = 0.075
EXAMINED, FEWEST_EXAMINED, VERDICT_EVERY = 1500, 400, 100
"""In rows. A stream has the first number of them to become sound."""
LONGEST_WAIT = 200_000
FEWEST_ERRORS = 10.0
SPARSE_LEEWAY = 2.0
"""A sparse classifier counts as no worse than a constant until it is so many times worse."""

BLOWN_UP, BLOWN_UP_CLASSES = 5.0, 1e5
"""Overshooting steps with a recent loss of so many squared targets are a blow-up."""
CHOSEN_STEP_LEEWAY = 100.0

FAR_ROW, HARMFUL_ROW, FAR_TARGET = 1e4, 1e2, 1e6
"""Times the mean square so far. The second is enough for a row that has caused a blow-up."""


class Choices(NamedTuple):
    """What the caller left to the library."""

    has_default_steps: bool  # for a fit, their number too
    has_default_alpha: bool = False
    has_auto: bool = False  # learning_rate="auto" could have been chosen
