"""Timings, coverage studies and replications. Run each from the checkout as ``python -m benchmarks.NAME``."""
