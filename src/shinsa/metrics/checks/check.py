"""Validates and evaluates one check."""

from collections import Counter
from collections.abc import Callable
from itertools import chain, pairwise
from typing import Annotated, Any, Self

from pydantic import Field, StringConstraints, field_validator, model_validator

from shinsa.core import Case, Message, Turn, join_messages, suggest_name, walk_events
from shinsa.core.options import Options
from shinsa.metrics.checks.conditions import CONDITIONS, SCRIPTS, CheckResult
from shinsa.metrics.checks.counts import COUNTERS, VALUE_COUNTERS
from shinsa.metrics.differences import truncate_value


def _is_in_order(steps: list[list[str]], names: list[str]) -> bool:
    """Returns whether `names` were called in order, and so were their first calls. One step's calls have no order."""
    matched_count = 0
    first_steps: dict[str, int] = {}
    for index, step in enumerate(steps):
        first_steps |= {name: index for name in step if name not in first_steps}
        available = Counter(step)
        while matched_count < len(names) and available[names[matched_count]]:
            available[names[matched_count]] -= 1
            matched_count += 1
    return matched_count == len(names) and all(
        first_steps[a] <= first_steps[b] for a, b in pairwise(dict.fromkeys(names))
    )


_CALL_CONDITIONS: dict[str, Callable[[list[list[str]], list[str]], bool]] = {
    "tool_called": lambda steps, names: set(names) <= set(chain(*steps)),
    "tool_not_called": lambda steps, names: set(names).isdisjoint(chain(*steps)),
    "call_order": _is_in_order,
}
CALL_KINDS = ("tool_calls", *_CALL_CONDITIONS)
KINDS = (*(COUNTERS | VALUE_COUNTERS), *CONDITIONS, *CALL_KINDS)
COUNTING_KINDS = frozenset((*COUNTERS, *VALUE_COUNTERS, "tool_calls"))
_KINDS_WITHOUT_VALUES = frozenset((*COUNTERS.keys() - VALUE_COUNTERS.keys(), "lowercase", "uppercase", "furigana"))
_KINDS_WITH_OPTIONAL_VALUES = frozenset((*COUNTERS, "json", "title", "tool_calls"))


class Check(Options):
    """A condition on an answer's text or tool calls, or bounds on a count of them."""

    kind: str
    values: list[Annotated[str, StringConstraints(max_length=5000)]] = Field([], max_length=200)
    at_least: int | None = Field(None, ge=0)
    at_most: int | None = Field(None, ge=0)

    @field_validator("values", mode="before")
    @classmethod
    def _wrap_single_value(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value

    @model_validator(mode="after")
    def _validate_fields(self) -> Self:
        if self.kind not in KINDS:
            raise ValueError(Message(t"unknown kind {self.kind!r}.{suggest_name(self.kind, KINDS)}"))
        self._validate_values()
        if self.kind not in COUNTING_KINDS:
            if (self.at_least, self.at_most) != (None, None):
                raise ValueError(Message(t"{self.kind} counts nothing, so it takes no at_least or at_most"))
        elif self.at_most is None:
            if not self.at_least:
                raise ValueError(Message(t"{self.kind} needs at_most, or at_least above 0"))
        elif (self.at_least or 0) > self.at_most:
            raise ValueError(Message(t"at_least ({self.at_least}) is above at_most ({self.at_most})"))
        return self

    def _validate_values(self) -> None:
        non_blank = [value for value in self.values if value.strip()]
        if self.kind in _KINDS_WITHOUT_VALUES and self.values:
            raise ValueError(Message(t"{self.kind} takes no values"))
        if not non_blank and self.kind not in _KINDS_WITHOUT_VALUES | _KINDS_WITH_OPTIONAL_VALUES:
            raise ValueError(Message(t"{self.kind} needs values"))
        if non_blank != self.values and self.kind != "paragraphs_start_with":
            raise ValueError(Message(t"values must not contain a blank string; got {self.values!r}"))
        if self.kind in ("title", "wrapped") and len(self.values) > 2:
            raise ValueError(Message(t"{self.kind} takes at most 2 values (the delimiters); got {len(self.values)}"))
        for name in self.values if self.kind.endswith("_scripts") else []:
            if name not in SCRIPTS:
                raise ValueError(Message(t"unknown script {name!r}.{suggest_name(name, SCRIPTS)}"))

    def run(self, case: Case, turn: Turn | None = None) -> CheckResult:
        """Returns whether `turn` passes, and the reason. None checks the last answer and all the case's calls."""
        text = (case.response if turn is None else turn.response or "").replace("\r\n", "\n").strip()
        if self.kind in CONDITIONS:
            return CONDITIONS[self.kind](text, self.values)
        if self.kind in COUNTERS and not self.values:
            return self._check_bounds({Message(self.kind.replace("_", " ").capitalize()): COUNTERS[self.kind](text)})
        if self.kind in VALUE_COUNTERS:
            label, count = VALUE_COUNTERS[self.kind]
            return self._check_bounds(
                {Message(t"{label} {truncate_value(value)}"): count(text, value) for value in self.values}
            )
        events = walk_events(chain(*(t.events for t in (case.turns if turn is None else [turn]))))
        steps = [[call.name for call in event.calls] for event in events]
        called = list(chain(*steps))
        if self.kind in _CALL_CONDITIONS:
            reason = Message(t"Called: {truncate_value(called, 300) if called else Message('nothing')}.")
            return _CALL_CONDITIONS[self.kind](steps, self.values), reason
        call_counts = Counter(called)
        return self._check_bounds(
            {Message(t"Calls of {name}"): call_counts[name] for name in self.values} or {Message("Calls"): len(called)}
        )

    def _check_bounds(self, counts: dict[str, int]) -> CheckResult:
        low, high = self.at_least or 0, self.at_most
        if high is None:
            expected = Message(t"at least {low}")
        elif low == high:
            expected = Message(t"exactly {high}")
        else:
            expected = Message(t"{low} to {high}") if low else Message(t"at most {high}")
        passed = all(count >= low and (high is None or count <= high) for count in counts.values())
        actual = join_messages("; ", (Message(t"{label}: {count}") for label, count in counts.items()))
        return passed, Message(t"{actual} (required: {expected}).")


def parse_check(data: Any, location: str = "check") -> Check:
    """Validates a stored check, or raises an InputError that starts with `location`."""
    return Check.parse(data, location)
