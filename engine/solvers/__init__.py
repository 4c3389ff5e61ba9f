"""The statistics, from sums alone."""
