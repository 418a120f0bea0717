"""Conversion between external data formats and core records."""
