"""The plain algorithms: Python loops around the kernels."""
