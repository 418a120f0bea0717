"""Pairs expected calls with actual calls, and lists their differences."""

from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from shinsa.core import Mismatch, ToolCall
from shinsa.metrics.assignment import (
    MAX_PAIRWISE_SIZE,
    IndexPairs,
    Weights,
    group_by_key,
    pair_any_order,
    pair_in_order,
)
from shinsa.metrics.tools.argument_matchers import ArgsMatcher, ArgumentMatch, SemanticDecider

if TYPE_CHECKING:
    from shinsa.metrics.tools.call_index import CallIndex

type Calls = list[ToolCall]


@dataclass
class CallComparison:
    """Compares expected calls (index `i`) with actual calls (index `j`). With no `matcher`, arguments are ignored."""

    expected: Calls
    actual: Calls
    matcher: ArgsMatcher | None
    allow_extra: bool = False
    decide: SemanticDecider | None = None
    _matched_fractions: dict[tuple[int, int], float] = field(default_factory=dict, init=False)

    def has_same_name(self, i: int, j: int) -> bool:
        return self.expected[i].name == self.actual[j].name

    def get_matched_fraction(self, i: int, j: int) -> float:
        """The fraction of the arguments that match, or 0 for different tools."""
        if not self.has_same_name(i, j):
            return 0.0
        if (i, j) not in self._matched_fractions:
            self._matched_fractions[i, j] = self._compare_arguments(i, j).matched_fraction
        return self._matched_fractions[i, j]

    def get_equality(self, i: int, j: int) -> float:
        return float(self.get_matched_fraction(i, j) == 1)

    def get_similarity(self, i: int, j: int) -> float:
        """The mean of the name match (0 or 1) and the fraction of matching arguments."""
        return (self.has_same_name(i, j) + self.get_matched_fraction(i, j)) / 2

    def pair_equal(self, rows: Iterable[int] | None = None, columns: Iterable[int] | None = None) -> IndexPairs:
        """Returns a maximum matching of equal calls, in any order. `rows` and `columns` default to all calls."""
        pairs: IndexPairs = {}
        for tool_rows, tool_columns in self._group_by_tool(rows, columns):
            rows_with_args = [i for i in tool_rows if not self.expected[i].any_args]
            for group in self._group_by_arguments(rows_with_args, tool_columns):
                pairs |= pair_any_order(*group, self.get_equality)
            if name_only_rows := [i for i in tool_rows if self.expected[i].any_args]:
                paired_columns = set(map(pairs.get, rows_with_args))
                pairs |= zip(name_only_rows, (j for j in tool_columns if j not in paired_columns), strict=False)
        return pairs

    def pair_similar(self) -> IndexPairs:
        """Returns the matching of calls to the same tool with the highest total similarity, in any order."""
        pairs: IndexPairs = {}
        for rows, columns in self._group_by_tool():
            pairs |= pair_any_order(rows, columns, self.get_similarity, self._vectorize(self._compute_similarities))
        return pairs

    def pair_equal_in_order(self) -> IndexPairs:
        """Returns a longest common subsequence. Finding all expected calls in order takes only one pass."""
        pairs: IndexPairs = {}
        for j in range(len(self.actual)):
            if len(pairs) < len(self.expected) and self.get_equality(len(pairs), j):
                pairs[len(pairs)] = j
        if len(pairs) == len(self.expected):
            return pairs
        get_weights = self._vectorize(lambda i: self._index.compare_arguments(self.expected[i]) // 1)
        return pair_in_order(len(self.expected), len(self.actual), self.get_equality, get_weights)

    def pair_similar_in_order(self) -> IndexPairs:
        get_weights = self._vectorize(self._compute_similarities)
        return pair_in_order(len(self.expected), len(self.actual), self.get_similarity, get_weights)

    def order_parallel_calls(self, step_sizes: Sequence[int]) -> list[int]:
        """Returns the indexes of `actual`, with each step's calls in the order that follows `expected` best.

        If any such order has all expected calls as a subsequence, the returned one does.
        """
        steps, start = [], 0
        for size in step_sizes:
            steps.append(range(start, start + size))
            start += size
        pairs: IndexPairs = {}
        for step in steps:
            pairs |= self._pair_longest_prefix(len(pairs), step)
        if len(pairs) < len(self.expected):
            pairs = self.pair_equal()
            pairs |= self._pair_nearest(pairs)
        row_by_column = {j: i for i, j in pairs.items()}
        return [j for step in steps for j in sorted(step, key=lambda j: row_by_column.get(j, len(self.expected)))]

    def list_mismatches(self, pairs: IndexPairs, include_extras: bool = True) -> list[Mismatch]:
        """Lists the differences within `pairs`, and compares each unpaired call with the most similar unpaired one."""
        nearest_pairs = self._pair_nearest(pairs)
        unexpected = dict.fromkeys(self._list_unpaired(pairs | nearest_pairs)[1] if include_extras else [])
        mismatches: list[Mismatch] = []
        for i, call in enumerate(self.expected):
            if (j := pairs.get(i, nearest_pairs.get(i))) is not None:
                call_mismatches = self._compare_arguments(i, j).mismatches
                if not call_mismatches and i not in pairs:
                    call_mismatches = [Mismatch("order", expected=i + 1, actual=j + 1)]
            elif i in unexpected:
                del unexpected[i]
                call_mismatches = [Mismatch("name", expected=call.name, actual=self.actual[i].name)]
            else:
                call_mismatches = [Mismatch("call", "missing", expected=_describe_call(call))]
            for mismatch in call_mismatches:
                mismatch.step, mismatch.tool = i, call.name
            mismatches += call_mismatches
        return mismatches + [
            Mismatch("call", "extra", actual=_describe_call(self.actual[j]), step=j, tool=self.actual[j].name)
            for j in unexpected
        ]

    def _compare_arguments(self, i: int, j: int) -> ArgumentMatch:
        if self.matcher is None or self.expected[i].any_args:
            return ArgumentMatch(1.0, [])
        return self.matcher.compare(self.expected[i], self.actual[j], self.allow_extra, self.decide)

    def _pair_longest_prefix(self, first_row: int, step: range) -> IndexPairs:
        """Pairs as many consecutive expected calls from `first_row` as the calls of `step` can equal."""
        rows = range(first_row, min(first_row + len(step), len(self.expected)))
        if len(pairs := self.pair_equal(rows, step)) == len(rows):
            return pairs
        length = bisect_left(range(1, len(rows)), True, key=lambda n: len(self.pair_equal(rows[:n], step)) < n)
        return self.pair_equal(rows[:length], step)

    def _pair_nearest(self, existing_pairs: IndexPairs) -> IndexPairs:
        """Pairs the other calls of each tool by similarity. The pairing is greedy for a large group."""
        pairs: IndexPairs = {}
        for rows, columns in self._group_by_tool(*self._list_unpaired(existing_pairs)):
            if len(rows) * len(columns) <= MAX_PAIRWISE_SIZE:
                pairs |= pair_any_order(rows, columns, self.get_similarity)
                continue
            from shinsa.metrics.tools.call_index import pair_nearest_calls

            equal_pairs = self.pair_equal(rows, columns)
            paired_columns = set(equal_pairs.values())
            expected = {i: self.expected[i] for i in rows if i not in equal_pairs}
            actual = {j: self.actual[j] for j in columns if j not in paired_columns}
            pairs |= equal_pairs | pair_nearest_calls(expected, actual, self.has_same_name)
        return pairs

    def _group_by_tool(
        self, rows: Iterable[int] | None = None, columns: Iterable[int] | None = None
    ) -> list[tuple[list[int], list[int]]]:
        return group_by_key(
            ((self.expected[i].name, i) for i in (range(len(self.expected)) if rows is None else rows)),
            ((self.actual[j].name, j) for j in (range(len(self.actual)) if columns is None else columns)),
        )

    def _group_by_arguments(self, rows: list[int], columns: list[int]) -> list[tuple[list[int], list[int]]]:
        """Splits one tool's calls into groups, such that calls in different groups cannot be equal."""
        if (matcher := self.matcher) is None or len(rows) < 2:
            return [(rows, columns)]
        allows_extra = matcher.allows_extra(self.allow_extra)
        common_names = set.intersection(*(set(self.expected[i].args) for i in rows))

        def get_key(call: ToolCall) -> Hashable:
            return frozenset(matcher.list_keys(call, common_names if allows_extra else call.args))

        return group_by_key(
            ((get_key(self.expected[i]), i) for i in rows), ((get_key(self.actual[j]), j) for j in columns)
        )

    @cached_property
    def _index(self) -> CallIndex:
        # NumPy is imported only for long lists of calls.
        from shinsa.metrics.tools.call_index import CallIndex

        allows_extra = self.matcher is None or self.matcher.allows_extra(self.allow_extra)
        return CallIndex(self.actual, self.matcher, allows_extra)

    def _compute_similarities(self, i: int) -> Weights:
        return (self._index.compare_names(self.expected[i]) + self._index.compare_arguments(self.expected[i])) / 2

    def _vectorize(self, get_weights: Callable[[int], Weights]) -> Callable[[int], Weights] | None:
        """Returns `get_weights`, or None if a matcher such as `regex` needs each pair to be compared."""
        return get_weights if self.matcher is None or self.matcher.has_keys else None

    def _list_unpaired(self, pairs: IndexPairs) -> tuple[list[int], list[int]]:
        paired_columns = set(pairs.values())
        rows = [i for i in range(len(self.expected)) if i not in pairs]
        return rows, [j for j in range(len(self.actual)) if j not in paired_columns]


def _describe_call(call: ToolCall) -> dict[str, Any]:
    return {"name": call.name, "args": call.raw_args or call.args}
