"""Generates test cases with a model."""
