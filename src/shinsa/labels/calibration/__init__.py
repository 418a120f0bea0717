"""Corrects a run's means with reviewers' labels."""
