"""The parts of `SGDSearchCV`."""
