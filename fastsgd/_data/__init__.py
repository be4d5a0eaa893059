"""Checking users' arrays, which happens nowhere else, and taking sums over their rows."""
