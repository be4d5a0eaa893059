"""Compiled loops. They import nothing from scikit-learn or from the layers above, and trust their
arguments: `fastsgd._data` checks every length and index first."""
