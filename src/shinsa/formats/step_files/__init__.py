"""Reads ground-truth steps from tables, subtitles and annotation tools, and writes them as a workbook."""
