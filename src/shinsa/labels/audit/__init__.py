"""Measures a judge against labelled rows."""
