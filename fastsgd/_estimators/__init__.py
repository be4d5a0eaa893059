"""What the public classes share: from parameters to training runs, and from runs to attributes."""
