"""Measurements behind docs/performance.md. Run `python -m benchmarks --help`."""
