"""Metrics that score a case against rubrics."""
