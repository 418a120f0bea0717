"""Constructors for the verdicts that code reaches."""

from shinsa.core import Verdict

MAX_QUOTE_LENGTH = 300


def build_supported(verdict_id: str, text: str, reason: str, quote: str = "") -> Verdict:
    return Verdict(verdict_id, text, 1.0, label="supported", reason=reason, quote=quote[:MAX_QUOTE_LENGTH], by="code")


def build_unsupported(verdict_id: str, text: str, reason: str, quote: str = "") -> Verdict:
    return Verdict(verdict_id, text, 0.0, label="unsupported", reason=reason, quote=quote[:MAX_QUOTE_LENGTH], by="code")


def build_undecided(verdict_id: str, text: str, reason: str, doubt: float, quote: str = "") -> Verdict:
    return Verdict.undecided(verdict_id, text, reason, round(doubt, 4), quote[:MAX_QUOTE_LENGTH])


def truncate(text: str, max_length: int = 80) -> str:
    """Returns `text` on one line, with an ellipsis if it exceeds `max_length`."""
    line = " ".join(text.split())
    return line if len(line) <= max_length else f"{line[: max_length - 1]}…"
