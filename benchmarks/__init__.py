"""Timings beside the peers, and simulations of statistical quality. See docs/benchmarks.md."""
