"""Speed and accuracy beside the replaced libraries. Run `python -m benchmarks --help`."""
