"""Formats lists of names for messages."""

from collections.abc import Sequence

_MAX_EXAMPLES = 3


def format_examples(names: Sequence[str]) -> str:
    """Joins the first names and counts the others, as in `a, b, c (+2)`."""
    omitted_count = len(names) - _MAX_EXAMPLES
    return ", ".join(names[:_MAX_EXAMPLES]) + (f" (+{omitted_count:,})" if omitted_count > 0 else "")
