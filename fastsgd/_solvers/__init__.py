"""The algorithms: Python loops around the kernels. They know nothing of the safeguard."""
