"""Confidence intervals and hypothesis tests, as pure functions."""
