import pytest

RESCUES = pytest.mark.filterwarnings("ignore::fastsgd.RescueWarning")
"""Anywhere else, a rescue fails the test."""
