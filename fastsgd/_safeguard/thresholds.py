"""Every number that decides a rescue. Shortfalls are shares of the best constant model's loss.

The promise is no rescue up to 0.05 and always one above 0.10. Estimates clear a fit a little below
the upper bound, and exact figures rescue it a little above the lower, so that a fit is seldom
solved only to be kept.
"""

CLEARED_SHORTFALL = 0.075
RESCUED_SHORTFALL = 0.055
# Under losses without probabilities, in accuracy or Gini.
CLEARED_VISIBLE_GAIN = 0.065
RESCUED_VISIBLE_GAIN = 0.055

FITTED_PENALTY_GAIN = 0.09
"""What a penalty fitted to the data's units has to gain over the default one."""

ODD_UNITS = 0.01
"""The default penalty is in doubt where a fitted one is this much lighter, or as much heavier."""

POLISHED_SHORTFALL = 0.002
"""A run that only imitates SGD has no result to preserve, and is quietly taken this close."""

HOPELESS_LOSS = 1000.0
"""A regression is abandoned if it stays at this many times the loss of predicting zero."""

MISSED_NU = 0.10
"""How far the share of rows that a one-class model flags may be from `nu`."""
