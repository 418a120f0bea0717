"""Metrics that ask a judge a fixed question."""
