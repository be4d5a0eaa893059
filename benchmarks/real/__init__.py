"""The yardstick: default settings on real tables and texts, beside scikit-learn and the optimum."""
