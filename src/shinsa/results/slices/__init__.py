"""Scores by tag, column or rubric, and the quality statement."""
