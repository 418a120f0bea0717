"""The `args_matcher` option, which defines when an actual argument matches the expected one."""

import re
from collections.abc import Callable, Hashable, Iterable
from fractions import Fraction
from typing import Any, Literal, NamedTuple, Self

from pydantic import Field, field_validator, model_validator

from shinsa.core import InputError, Message, Mismatch, ShinsaError, ToolCall, is_same_value, to_json
from shinsa.core.options import Options, parse_choice
from shinsa.judge.options import JudgeOptions
from shinsa.metrics.assignment import can_match_all
from shinsa.metrics.differences import find_extra_keys, find_mismatches, freeze_value, truncate_value

MatcherType = Literal[
    "exact", "casefold", "whitespace", "contains", "regex", "numeric", "subset", "unordered", "ignore", "semantic"
]
_SEMANTIC_OPTIONS = ("model", "criteria", "generate_content_config", "timeout_seconds", "judge_model_options")
_TYPE_BY_OPTION = {"tolerance": "numeric", "pattern": "regex"} | dict.fromkeys(_SEMANTIC_OPTIONS, "semantic")
_KEYED_TYPES = frozenset(("exact", "casefold", "whitespace", "unordered", "ignore"))
"""The types for which two values match exactly when `ArgMatcher.get_key` is equal."""
_TOKEN = re.compile(r"[A-Za-z0-9_]+|\S")
_REGEX_TIMEOUT_SECONDS = 2


class ArgMatcher(Options):
    """The rule for comparing one argument."""

    type: MatcherType = "exact"
    tolerance: float = Field(0, ge=0)
    """For `numeric`, the maximum absolute difference."""
    pattern: str | None = None
    """For `regex`. Without it, the expected value is the pattern."""
    model: str | None = None
    criteria: str | None = None
    generate_content_config: dict[str, Any] | None = None
    timeout_seconds: float | None = Field(None, gt=0)
    judge_model_options: JudgeOptions | None = None

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthand(cls, data: Any) -> Any:
        return {"type": data} if isinstance(data, str) else data

    @field_validator("type", mode="before")
    @classmethod
    def _validate_type(cls, value: Any) -> str:
        return parse_choice(value, MatcherType)

    @model_validator(mode="after")
    def _validate_options(self) -> Self:
        for option, matcher_type in _TYPE_BY_OPTION.items():
            if getattr(self, option) and self.type != matcher_type:
                raise ValueError(f"{option} is an option of the {matcher_type} matcher, not of {self.type}")
        if self.pattern:
            _matches_pattern(self.pattern, "")
        if self.type == "semantic":
            adk_options = JudgeOptions(
                judge_model=self.model,
                judge_model_config=self.generate_content_config,
                timeout_seconds=self.timeout_seconds,
            )
            judge_options = self.judge_model_options or JudgeOptions()
            self.judge_model_options = adk_options.model_copy(
                update={key: value for key, value in judge_options if value is not None}
            )
        return self

    def accepts(self, expected: Any, actual: Any) -> bool:
        """Whether `actual` matches `expected`. For `semantic`, this tests only equality."""
        match self.type, expected, actual:
            case "ignore" | "casefold" | "whitespace" | "unordered", _, _:
                return self.get_key(expected) == self.get_key(actual)
            case "contains", str(), str():
                return expected in actual
            case "regex", _, _ if self.pattern or isinstance(expected, str):
                return _matches_pattern(
                    self.pattern or expected, actual if isinstance(actual, str) else to_json(actual)
                )
            case "numeric", _, _:
                return _is_within_tolerance(expected, actual, self.tolerance)
            case "subset", _, _:
                return _is_subset(expected, actual)
        return is_same_value(expected, actual)

    def get_key(self, value: Any) -> Hashable:
        """Returns a key that matching values share. It is None for every value if the type has no such key."""
        match self.type, value:
            case "casefold", str():
                return str, value.strip().casefold()
            case "whitespace", str():
                return str, tuple(_TOKEN.findall(value))
            case "exact" | "casefold" | "whitespace" | "unordered", _:
                return freeze_value(value, ignore_order=self.type == "unordered")
        return None


SemanticDecider = Callable[[ArgMatcher, str, str, Any, Any], bool]
"""Decides a semantic argument, given its matcher, tool, name, and expected and actual values."""


class ArgumentMatch(NamedTuple):
    """The result of comparing the arguments of two calls."""

    matched_fraction: float
    """The fraction of the arguments that match."""
    mismatches: list[Mismatch]


class ArgsMatcher(Options):
    """The rules for comparing all arguments of a call."""

    default_matcher: ArgMatcher = Field(default_factory=ArgMatcher)
    """The matcher of the arguments that `per_arg_matchers` does not cover."""
    per_arg_matchers: dict[str, ArgMatcher] = {}
    """Matchers by `tool.argument`, `argument` or `tool.*`, in that order of precedence."""
    allow_extra_args: bool | None = None
    """Whether a call may have arguments that are not expected. None selects the metric's default."""

    @property
    def judges(self) -> list[JudgeOptions]:
        matchers = [self.default_matcher, *self.per_arg_matchers.values()]
        return [matcher.judge_model_options for matcher in matchers if matcher.judge_model_options]

    @property
    def has_keys(self) -> bool:
        """Whether `list_keys` alone determines which arguments match."""
        return all(m.type in _KEYED_TYPES for m in (self.default_matcher, *self.per_arg_matchers.values()))

    def find_specific_matcher(self, tool: str, argument: str) -> ArgMatcher | None:
        """Returns the entry of `per_arg_matchers` that applies to `argument` of `tool`."""
        if not (matchers := self.per_arg_matchers):
            return None
        return matchers.get(f"{tool}.{argument}") or matchers.get(argument) or matchers.get(f"{tool}.*")

    def get_matcher(self, tool: str, argument: str) -> ArgMatcher:
        return self.find_specific_matcher(tool, argument) or self.default_matcher

    def allows_extra(self, default: bool) -> bool:
        return default if self.allow_extra_args is None else self.allow_extra_args

    def list_keys(self, call: ToolCall, names: Iterable[str]) -> list[tuple[str, Hashable]]:
        """Returns the name and key of each argument among `names` that `call` has."""
        return [(n, self.get_matcher(call.name, n).get_key(call.args[n])) for n in names if n in call.args]

    def compare(
        self, expected: ToolCall, actual: ToolCall, allow_extra: bool = False, decide: SemanticDecider | None = None
    ) -> ArgumentMatch:
        if expected.raw_args != actual.raw_args:
            mismatch = Mismatch(
                "args", expected=expected.raw_args or expected.args, actual=actual.raw_args or actual.args
            )
            return ArgumentMatch(0.0, [mismatch])
        mismatches: list[Mismatch] = []
        matched_count = 0
        for name, expected_value in expected.args.items():
            matcher = self.get_matcher(expected.name, name)
            actual_value = actual.args.get(name)
            if name not in actual.args:
                mismatches.append(Mismatch(f"args.{name}", "missing", expected=expected_value))
            elif matcher.accepts(expected_value, actual_value) or (
                matcher.type == "semantic"
                and decide
                and decide(matcher, expected.name, name, expected_value, actual_value)
            ):
                matched_count += 1
            elif matcher.type == "exact":
                mismatches += find_mismatches(f"args.{name}", expected_value, actual_value)
            else:
                mismatches.append(
                    Mismatch(f"args.{name}", expected=matcher.pattern or expected_value, actual=actual_value)
                )
        allow_extra = self.allows_extra(allow_extra)
        extra_mismatches = [] if allow_extra else find_extra_keys("args", expected.args, actual.args)
        total = len(expected.args) + len(extra_mismatches)
        return ArgumentMatch(matched_count / total if total else 1.0, mismatches + extra_mismatches)


def _is_within_tolerance(expected: Any, actual: Any, tolerance: float) -> bool:
    if any(isinstance(value, bool) or not isinstance(value, int | float) for value in (expected, actual)):
        return False
    # Decimal arithmetic, because in binary floating point 1.1 - 1.0 > 0.1.
    return abs(Fraction(str(expected)) - Fraction(str(actual))) <= Fraction(str(tolerance))


def _matches_pattern(pattern: str, text: str) -> bool:
    import regex

    try:
        return bool(regex.fullmatch(pattern, text, regex.DOTALL, timeout=_REGEX_TIMEOUT_SECONDS))
    except regex.error as error:
        raise InputError(Message(t"{truncate_value(pattern)} is not a regular expression: {error}")) from None
    except TimeoutError:
        raise ShinsaError(
            Message(t"the pattern {truncate_value(pattern)} took more than {_REGEX_TIMEOUT_SECONDS} s")
        ) from None


def _is_subset(expected: Any, actual: Any) -> bool:
    """Compares recursively. `actual` may have further keys and items, and its lists may be in any order."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        return all(key in actual and _is_subset(item, actual[key]) for key, item in expected.items())
    if isinstance(expected, list) and isinstance(actual, list):
        return can_match_all(expected, actual, freeze_value, _is_subset)
    return is_same_value(expected, actual)
