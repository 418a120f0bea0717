"""Builds a job from cases and options, before anything runs."""
