"""Fills the SQL templates; runs nothing."""
