"""A value found in a text."""

from dataclasses import dataclass
from typing import Any, Literal

Kind = Literal["word", "number", "date", "time", "id"]


@dataclass(slots=True, eq=False)
class Term:
    """A number, date, time or id with its offsets in folded text. Only the Japanese "per person" has kind `word`."""

    kind: Kind
    key: Any
    """The canonical value: an amount in its base unit, (year, month, day) with 0 for an
    omitted part, minutes since midnight, or an id's letters and digits."""
    text: str
    start: int
    end: int
    unit: str = ""
    alternate_key: Any = None
    """An amount before unit conversion, a date with day and month swapped, or a time on the 12-hour clock."""
    may_be_idiom: bool = False
    """The word may not be a quantity, like "one" and "first"."""

    @property
    def is_value(self) -> bool:
        return self.kind != "word"

    @property
    def dimension(self) -> tuple[str, str]:
        """Terms with the same dimension are comparable."""
        return self.kind, self.unit
