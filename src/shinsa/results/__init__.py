"""Describes one run: its summary, slices, pages and exports."""
