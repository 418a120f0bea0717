"""Combines the repeats of a case."""
