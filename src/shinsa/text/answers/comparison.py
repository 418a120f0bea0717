"""The result of comparing an answer with a reference."""

from dataclasses import dataclass
from typing import Self

from shinsa.core import Message

MAX_QUOTE_LENGTH = 80


@dataclass(frozen=True, slots=True, kw_only=True)
class AnswerComparison:
    """Whether an answer matches a reference, and whether a judge may overrule that."""

    is_match: bool | None
    """None when undecided."""
    reason: str
    is_proof: bool = False
    doubt: float = 0.0
    """From 0 to 1; higher means that a mismatch is more likely."""
    is_unrelated: bool = False
    """It is undecided although the two texts have nothing in common, as when they are in different scripts."""

    @classmethod
    def match(cls, reason: str, *, is_proof: bool = False) -> Self:
        return cls(is_match=True, reason=reason, is_proof=is_proof)

    @classmethod
    def mismatch(cls, reason: str, *, is_proof: bool = False) -> Self:
        return cls(is_match=False, reason=reason, is_proof=is_proof, doubt=1.0)

    @classmethod
    def undecided(cls, reason: str, doubt: float) -> Self:
        return cls(is_match=None, reason=reason, doubt=round(doubt, 3))

    @property
    def rank(self) -> int:
        """From 0 for a proven match, through undecided, to 4 for a proven mismatch."""
        if self.is_match is None:
            return 2
        return 1 - self.is_proof if self.is_match else 3 + self.is_proof


def quote_text(text: str) -> str:
    text = " ".join(text.split())
    return f'"{text}"' if len(text) <= MAX_QUOTE_LENGTH else f'"{text[:MAX_QUOTE_LENGTH]}…"'


def describe_difference(expected: str, actual: str) -> str:
    return Message(t"The answer gives {quote_text(actual)} where the reference has {quote_text(expected)}.")
