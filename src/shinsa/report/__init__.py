"""Rendering that every report shares: terminal tables, HTML templates, number formats and output files."""
