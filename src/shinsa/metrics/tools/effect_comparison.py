"""Splits the differences between expected and actual calls into proven faults and undecided ones."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from shinsa.core import Message, Mismatch, Status, Tool, ToolCall
from shinsa.core.messages import join_sentences
from shinsa.judge.evidence import omit_empty_fields
from shinsa.metrics.assignment import MAX_PAIRWISE_SIZE, IndexPairs, extend_matching, group_by_key
from shinsa.metrics.differences import format_mismatches
from shinsa.metrics.tools.argument_matchers import ArgsMatcher
from shinsa.metrics.tools.argument_proofs import get_property_schema, is_proven_different, is_regrouped
from shinsa.metrics.tools.call_comparison import CallComparison, Calls
from shinsa.metrics.tools.effects import ToolKind, has_failed, may_have_failed
from shinsa.metrics.tools.expected_calls import WholeCallMetric
from shinsa.metrics.tools.generated_ids import RunIds


@dataclass(kw_only=True)
class EffectFinding:
    """The result of comparing the calls of one turn, or of the whole conversation."""

    status: Status
    reason: str
    mismatches: list[Mismatch] = field(default_factory=list)
    doubt: float = 0.0
    question_data: dict[str, Any] = field(default_factory=dict)
    """What a judge needs to settle an undecided finding."""


@dataclass(kw_only=True)
class EffectComparison:
    """Expected and actual calls, with the kind of each tool. Every index refers to `expected` or `actual`."""

    metric: WholeCallMetric
    expected: Calls
    actual: Calls
    tools: Mapping[str, Tool]
    kinds: Mapping[str, ToolKind]
    get_run_ids: Callable[[], RunIds]
    """Called only when arguments differ, because it reads every result of the case."""

    def compare_changes(self) -> EffectFinding | None:
        """Returns None if there is no difference among the calls that may change state."""
        rows, columns = (
            [index for index, call in enumerate(calls) if self.kinds[call.name] != "read" and not has_failed(call)]
            for calls in (self.expected, self.actual)
        )
        rows, columns = self._remove_equal_calls(rows, columns, self._list_succeeded(columns))
        if not rows and not columns:
            return None
        if mismatches := self._find_proven_mismatches(rows, columns):
            missing_names = {mismatch.tool for mismatch in mismatches if mismatch.kind == "missing"}
            reason = format_mismatches(mismatches)
            if names := _join_names(call for call in self.actual if call.name in missing_names and has_failed(call)):
                reason += Message(t" Tried but failed: {names}.")
            return EffectFinding(status=Status.FAILED, reason=reason, mismatches=mismatches)
        calls = [*(self.expected[i] for i in rows), *(self.actual[j] for j in columns)]
        if names := _join_names(call for call in calls if self.kinds[call.name] == "unknown"):
            advice = Message(t"Whether {names} changes state is not known. Set the `effects` option, or name a judge.")
            return self._build_undecided_finding(rows, columns, advice, doubt=0.5)
        if names := _join_names(filter(may_have_failed, calls)):
            advice = Message(
                t"The result of {names} may be a refusal. Name a judge, or have the tool return an `error` field."
            )
            return self._build_undecided_finding(rows, columns, advice, doubt=0.5)
        advice = Message("The arguments may mean the same. Set the `args_matcher` option, or name a judge.")
        return self._build_undecided_finding(rows, columns, advice, doubt=0.3)

    def compare_lookups(self) -> EffectFinding | None:
        """Returns None if every expected read was made with the expected arguments."""
        rows, columns = (
            [index for index, call in enumerate(calls) if self.kinds[call.name] == "read"]
            for calls in (self.expected, self.actual)
        )
        rows, columns = self._remove_equal_calls(rows, columns, columns)
        if not rows:
            return None
        is_reworded = all(
            len(self._pair_possibly_equal(tool_rows, tool_columns, [])) == len(tool_rows)
            for tool_rows, tool_columns in self._group_by_tool(rows, columns)
        )
        advice = Message(
            "Nothing was changed, but an expected lookup was not made as written. "
            "Name a judge, or set the `pass_if_unchanged` option."
        )
        return self._build_undecided_finding(rows, columns, advice, doubt=0.2 if is_reworded else 0.7)

    def _build_comparison(self, rows: list[int], columns: list[int]) -> CallComparison:
        return self.metric.build_comparison([self.expected[i] for i in rows], [self.actual[j] for j in columns])

    def _list_succeeded(self, columns: list[int]) -> list[int]:
        return [j for j in columns if not may_have_failed(self.actual[j])]

    def _group_by_tool(self, rows: list[int], columns: list[int]) -> list[tuple[list[int], list[int]]]:
        return group_by_key(((self.expected[i].name, i) for i in rows), ((self.actual[j].name, j) for j in columns))

    def _remove_equal_calls(
        self, rows: list[int], columns: list[int], eligible_columns: list[int]
    ) -> tuple[list[int], list[int]]:
        pairs = self.metric.build_comparison(self.expected, self.actual).pair_equal(rows, eligible_columns)
        return _remove_pairs(rows, columns, pairs)

    def _find_proven_mismatches(self, rows: list[int], columns: list[int]) -> list[Mismatch]:
        """Returns the mismatches of the writes that no call on the other side can be equivalent to."""
        rows = [i for i in rows if self.kinds[self.expected[i].name] == "write"]
        columns = [j for j in columns if self.kinds[self.actual[j].name] == "write"]
        unproven_rows: set[int] = set()
        unproven_columns: set[int] = set()
        for tool_rows, tool_columns in self._group_by_tool(rows, columns):
            succeeded = self._list_succeeded(tool_columns)
            pairs = self._pair_possibly_equal(tool_rows, tool_columns, succeeded)
            missing, extra = _remove_pairs(tool_rows, succeeded, pairs)
            is_split = is_regrouped([self.expected[i].args for i in missing], [self.actual[j].args for j in extra])
            unproven_rows.update(tool_rows if is_split else pairs)
            unproven_columns.update(tool_columns if is_split else pairs.values())
        return self._list_mismatches(
            [i for i in rows if i not in unproven_rows],
            [j for j in self._list_succeeded(columns) if j not in unproven_columns],
        )

    def _pair_possibly_equal(self, rows: list[int], columns: list[int], preferred_columns: list[int]) -> IndexPairs:
        """Pairs one tool's calls that are not proven different. `preferred_columns` are paired first."""
        pairs: IndexPairs = {}
        if len(rows) * len(columns) > MAX_PAIRWISE_SIZE:
            from shinsa.metrics.tools.call_index import pair_nearest_calls

            for candidates in (preferred_columns, columns):
                free_rows, free_columns = _remove_pairs(rows, candidates, pairs)
                expected, actual = {i: self.expected[i] for i in free_rows}, {j: self.actual[j] for j in free_columns}
                pairs |= pair_nearest_calls(expected, actual, self._may_be_equal)
        preferred = set(preferred_columns)
        row_by_column = extend_matching(
            {j: i for i, j in pairs.items() if j in preferred},
            preferred_columns,
            rows,
            lambda j, i: self._may_be_equal(i, j),
        )
        pairs = {i: j for i, j in pairs.items() if j not in preferred} | {i: j for j, i in row_by_column.items()}
        return extend_matching(pairs, rows, columns, self._may_be_equal)

    def _may_be_equal(self, row: int, column: int) -> bool:
        expected, actual = self.expected[row], self.actual[column]
        if self.metric.ignore_args or expected.any_args:
            return True
        if expected.raw_args != actual.raw_args:
            return False
        if self.metric.args_matcher and _violates_matcher(self.metric.args_matcher, expected, actual):
            return False
        schema = self.tools[expected.name].parameters if expected.name in self.tools else None
        return not any(
            self._is_argument_different(name, expected.args[name], actual.args[name], get_property_schema(schema, name))
            for name in expected.args.keys() & actual.args.keys()
            if not _has_explicit_matcher(self.metric.args_matcher, expected.name, name)
        )

    def _is_argument_different(self, name: str, expected: Any, actual: Any, schema: Any) -> bool:
        if not is_proven_different(name, expected, actual, schema):
            return False
        return is_proven_different(name, expected, self.get_run_ids().mask_argument(expected, actual), schema)

    def _list_mismatches(self, rows: list[int], columns: list[int]) -> list[Mismatch]:
        mismatches = self._build_comparison(rows, columns).list_mismatches({})
        for mismatch in mismatches:
            indexes = columns if (mismatch.field, mismatch.kind) == ("call", "extra") else rows
            mismatch.step = indexes[mismatch.step or 0]
        # Equal calls are left unpaired only when the result is uncertain, and their order does not count.
        return [mismatch for mismatch in mismatches if mismatch.field != "order"]

    def _build_undecided_finding(self, rows: list[int], columns: list[int], advice: str, doubt: float) -> EffectFinding:
        expected, actual = [self.expected[i] for i in rows], [self.actual[j] for j in columns]
        names = dict.fromkeys(call.name for call in (*expected, *actual))
        tools = [self.tools[name] for name in names if name in self.tools]
        unmatched = set(columns)
        other_calls = [call for j, call in enumerate(self.actual) if j not in unmatched]
        mismatches = self._list_mismatches(rows, columns)
        return EffectFinding(
            status=Status.UNDECIDED,
            reason=join_sentences(format_mismatches(mismatches), advice),
            mismatches=mismatches,
            doubt=doubt,
            question_data={
                "expected_calls": [
                    {"tool": call.name, "args": "any" if call.any_args else call.raw_args or call.args}
                    for call in expected
                ],
                "actual_calls": [_describe_call(call) for call in actual],
                **omit_empty_fields(
                    other_calls=[
                        omit_empty_fields(tool=call.name, args=call.args, error=call.error) for call in other_calls
                    ],
                    tools=[
                        omit_empty_fields(name=t.name, description=t.description, parameters=t.parameters)
                        for t in tools
                    ],
                ),
            },
        )


def _remove_pairs(rows: list[int], columns: list[int], pairs: IndexPairs) -> tuple[list[int], list[int]]:
    paired_columns = set(pairs.values())
    return [i for i in rows if i not in pairs], [j for j in columns if j not in paired_columns]


def _has_explicit_matcher(matcher: ArgsMatcher | None, tool: str, argument: str) -> bool:
    return matcher is not None and (
        "default_matcher" in matcher.model_fields_set or matcher.find_specific_matcher(tool, argument) is not None
    )


def _violates_matcher(matcher: ArgsMatcher, expected: ToolCall, actual: ToolCall) -> bool:
    """Whether `actual` breaks a rule that the user wrote, which is a proof even for free text."""
    if matcher.allow_extra_args is False and actual.args.keys() - expected.args.keys():
        return True
    args = {name: value for name, value in expected.args.items() if _has_explicit_matcher(matcher, expected.name, name)}
    actual_args = {name: actual.args[name] for name in args if name in actual.args}
    return matcher.compare(ToolCall(expected.name, args), ToolCall(actual.name, actual_args)).matched_fraction < 1


def _describe_call(call: ToolCall) -> dict[str, Any]:
    return {
        "tool": call.name,
        "args": call.raw_args or call.args,
        **omit_empty_fields(result=call.result, error=call.error),
    }


def _join_names(calls: Iterable[ToolCall]) -> str:
    return ", ".join(dict.fromkeys(call.name for call in calls))
