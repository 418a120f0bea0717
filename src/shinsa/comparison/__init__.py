"""Compares runs, paired by case."""
