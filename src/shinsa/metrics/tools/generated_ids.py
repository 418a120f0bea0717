"""Ids that a tool issued during a run, such as a new booking's. A reference recorded earlier cannot know them."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from shinsa.core import Case, to_json
from shinsa.metrics.tools.effects import ToolKind

_TOKEN = re.compile(r"[A-Za-z\d]++(?:[-_][A-Za-z\d]++)*+", re.ASCII)
_LABELLED_ID = re.compile(
    r"(?:(?:\b|_)(?i:id|uuid|number|no|code|ref|reference|token)|[a-z]I[Dd]|番号|#)[\\\"':：は #]{0,6}+"
    rf"(?<![A-Za-z])({_TOKEN.pattern})",
    re.ASCII,
)
_LETTERS_THEN_DIGITS = re.compile(r"[A-Za-z].*\d.*")
_PLACEHOLDER = "ID"


@dataclass(frozen=True, kw_only=True)
class RunIds:
    """The tokens of one case, by origin."""

    generated: set[str]
    """The ids that first appear in the result of a call that may change state."""
    observed: set[str]
    """Every token of the prompts, context, arguments and results."""

    def mask_argument(self, expected: Any, actual: Any) -> Any:
        """Returns `actual` with None for each generated id, unless the agent could have passed `expected`."""
        is_available = not self.generated or self.observed.issuperset(_list_tokens(expected))
        return actual if is_available else self._mask_value(actual)

    def _mask_value(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._mask_value(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._mask_value(item) for item in value]
        return None if str(value).lstrip("#") in self.generated else value

    def mask_answer(self, answer: str) -> str:
        """Replaces each generated id in `answer` with a placeholder."""
        return _TOKEN.sub(lambda token: _PLACEHOLDER if token[0] in self.generated else token[0], answer)

    def mask_reference(self, reference: str) -> str:
        """Replaces with the same placeholder each token that the run lacks and that is shaped like a generated id."""
        shapes = set(map(_get_shape, self.generated))

        def mask_token(token: re.Match[str]) -> str:
            return _PLACEHOLDER if token[0] not in self.observed and _get_shape(token[0]) in shapes else token[0]

        return _TOKEN.sub(mask_token, reference)


def collect_run_ids(case: Case, get_tool_kind: Callable[[str], ToolKind]) -> RunIds:
    generated: set[str] = set()
    observed = set(_list_tokens(case.context))
    for turn in (*case.history, *case.turns):
        observed.update(_list_tokens(turn.prompt))
        for call in turn.all_calls:
            observed.update(_list_tokens(call.args))
            tokens = _list_tokens(call.result)
            if get_tool_kind(call.name) != "read":
                ids = {*_LABELLED_ID.findall(to_json(call.result)), *filter(_LETTERS_THEN_DIGITS.fullmatch, tokens)}
                generated |= ids - observed
            observed.update(tokens)
    return RunIds(generated=generated, observed=observed)


def _list_tokens(value: Any) -> list[str]:
    return _TOKEN.findall(to_json(value).replace("\\n", " "))


def _get_shape(token: str) -> str:
    """All tokens that mix letters and digits share one shape. Other tokens must agree in length and character class."""
    if token.isdigit() or token.isalpha():
        return re.sub(r"\d", "0", re.sub(r"[A-Z]", "A", token))
    return "mixed" if re.search(r"\d", token) and re.search(r"[A-Za-z]", token) else re.sub(r"\d", "0", token)
