"""An inverted index of calls, which compares one call with many in a few array operations."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from shinsa.core import ToolCall, to_json
from shinsa.metrics.assignment import IndexPairs
from shinsa.metrics.tools.argument_matchers import ArgsMatcher
from shinsa.text.tokens import tokenize


class FeatureIndex:
    """Maps each feature to the indexes of the items that have it."""

    def __init__(self, features_by_item: Sequence[Iterable[Hashable]]) -> None:
        postings = defaultdict(list)
        for index, features in enumerate(features_by_item):
            for feature in features:
                postings[feature].append(index)
        self._postings = {feature: np.array(indexes) for feature, indexes in postings.items()}
        self._item_count = len(features_by_item)

    def count_shared(self, features: Iterable[Hashable], *, weigh_by_rarity: bool = False) -> NDArray[np.float64]:
        """Returns how many of `features` each item has."""
        counts = np.zeros(self._item_count)
        for feature in features:
            if (indexes := self._postings.get(feature)) is not None:
                counts[indexes] += 1 / len(indexes) if weigh_by_rarity else 1
        return counts


class CallIndex:
    """Computes the fractions of `ArgsMatcher.compare` for all `actual` calls at once. `matcher` must have keys."""

    def __init__(self, actual: Sequence[ToolCall], matcher: ArgsMatcher | None, allow_extra: bool) -> None:
        self._matcher, self._allow_extra = matcher, allow_extra
        self._tools = FeatureIndex([[call.name, (call.name, call.raw_args)] for call in actual])
        self._names = FeatureIndex([call.args for call in actual])
        self._values = FeatureIndex([matcher.list_keys(call, call.args) if matcher else () for call in actual])
        self._argument_counts = np.array([len(call.args) for call in actual])

    def compare_names(self, expected: ToolCall) -> NDArray[np.float64]:
        return self._tools.count_shared([expected.name])

    def compare_arguments(self, expected: ToolCall) -> NDArray[np.float64]:
        if self._matcher is None or expected.any_args:
            return self.compare_names(expected)
        matched_counts = self._values.count_shared(self._matcher.list_keys(expected, expected.args))
        extra_counts = 0 if self._allow_extra else self._argument_counts - self._names.count_shared(expected.args)
        totals = len(expected.args) + extra_counts
        fractions: NDArray[np.float64] = np.where(totals, matched_counts / np.maximum(totals, 1), 1.0)
        fractions *= self._tools.count_shared([(expected.name, expected.raw_args)])
        return fractions


def pair_nearest_calls(
    expected: dict[int, ToolCall], actual: dict[int, ToolCall], accepts: Callable[[int, int], bool]
) -> IndexPairs:
    """Greedily pairs each expected call with the unpaired actual one that shares the most rare argument tokens.

    Both mappings are by call index. A pair that `accepts` rejects is omitted.
    """
    columns = list(actual)
    index = FeatureIndex([_list_tokens(call) for call in actual.values()])
    penalties = np.zeros(len(columns))
    pairs: IndexPairs = {}
    for i, call in expected.items():
        if len(pairs) == len(columns):
            break
        nearest = int((index.count_shared(_list_tokens(call), weigh_by_rarity=True) - penalties).argmax())
        if accepts(i, columns[nearest]):
            pairs[i], penalties[nearest] = columns[nearest], np.inf
    return pairs


def _list_tokens(call: ToolCall) -> list[tuple[str, str]]:
    return [(name, token) for name, value in call.args.items() for token in dict.fromkeys(tokenize(to_json(value)))]
