"""Edits as operations: the one mechanism that saves labels, rubrics, steps and cases."""
