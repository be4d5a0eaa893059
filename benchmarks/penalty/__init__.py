"""Searches over alpha, L1 fits, and `alpha="auto"`."""
