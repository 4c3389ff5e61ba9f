"""Immutable results: tables, summaries, plots, the report, save and load."""
