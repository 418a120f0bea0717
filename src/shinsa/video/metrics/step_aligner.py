"""Pairs the actual steps with the expected ones. Each matrix has a row per expected and a column per actual step."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from itertools import product

import numpy as np
from numpy.typing import NDArray

from shinsa.core import Message, ShinsaError, Step
from shinsa.metrics.assignment import IndexPairs, group_by_key, pair_any_order
from shinsa.text.tokens import tokenize
from shinsa.video.metrics.step_alignment import MAX_STEPS, MIN_CONCURRENT_IOU, StepAlignment
from shinsa.video.metrics.step_text import compare_steps, get_hand, get_title_keys

MAX_EXHAUSTIVE_PAIRS = 16
"""Up to this many undecided pairs, a judge is asked about all of them."""


_DIFFERENT, _SAME, _UNDECIDED = 0, 1, 2


class Aligner:
    """Pairs steps by what code proves about their texts, by a judge's `decisions`, and by time."""

    def __init__(
        self,
        expected: Sequence[Step],
        actual: Sequence[Step],
        *,
        match_text: bool,
        min_similarity: float | None,
        decisions: Mapping[tuple[int, int], bool],
    ) -> None:
        if (step_count := max(len(expected), len(actual))) > MAX_STEPS:
            raise ShinsaError(
                Message(t"{step_count:,} steps are more than the limit of {MAX_STEPS:,}. Split the video.")
            )
        self.expected, self.actual = expected, actual
        self._ious = _compute_ious(expected, actual)
        duration = max((step.end for step in (*expected, *actual)), default=0) or 1
        # The time between the midpoints of two steps, as a fraction of the duration.
        doubled_midpoints = [step.start + step.end for step in expected], [step.start + step.end for step in actual]
        self._distances = abs(np.subtract.outer(*doubled_midpoints)) / (2 * duration)
        self._relations = self._compare_texts(decisions) if match_text else (self._ious > 0).astype(np.int8)
        if min_similarity is not None:
            self._relations[(self._relations == _UNDECIDED) & (self._compute_cosines() < min_similarity)] = _DIFFERENT
        self._same_hands = self._compare_keys(get_hand)
        self._same_objects = self._compare_keys(lambda step: step.object)

    def align(self, min_iou: float) -> StepAlignment:
        matched = self._pair_on_time({}, min_iou, _SAME)
        mistimed = self._pair_off_time(matched, _SAME)
        on_time = self._pair_on_time(matched | mistimed, min_iou, _UNDECIDED)
        off_time = self._pair_off_time(matched | mistimed | on_time, _UNDECIDED)
        missing, invented = self._list_unpaired(matched | mistimed | on_time | off_time)
        return StepAlignment(
            matched=matched,
            mistimed=mistimed,
            undecided_on_time=on_time,
            undecided_off_time=off_time,
            missing=missing,
            invented=invented,
        )

    def list_candidates(self, alignment: StepAlignment) -> list[tuple[int, int]]:
        """Returns the undecided pairs to ask a judge about: all if few, else each step's nearest in time and text."""
        from rapidfuzz.fuzz import ratio
        from rapidfuzz.process import cdist

        rows, columns = self._list_unpaired(alignment.pairs)
        cells = np.ix_(rows, columns)
        is_undecided = self._relations[cells] == _UNDECIDED
        if is_undecided.sum() <= MAX_EXHAUSTIVE_PAIRS:
            return [(rows[i], columns[j]) for i, j in np.argwhere(is_undecided)]
        titles = [self.expected[i].title for i in rows], [self.actual[j].title for j in columns]
        distances = self._distances[cells]
        pairs = set(alignment.undecided.items())
        title_ratios = cdist(*titles, scorer=ratio, dtype=np.float64)
        for ranking in (self._ious[cells] - distances / 100, title_ratios - distances):
            ranks = np.where(is_undecided, ranking, -np.inf)
            nearest = [*enumerate(ranks.argmax(axis=1)), *((i, j) for j, i in enumerate(ranks.argmax(axis=0)))]
            pairs.update((rows[i], columns[j]) for i, j in nearest if is_undecided[i, j])
        return sorted(pairs)

    def _compare_texts(self, decisions: Mapping[tuple[int, int], bool]) -> NDArray[np.int8]:
        """Calls `compare_steps` only for equivalent titles. Others differ if they share a template."""
        same_templates = self._compare_keys(lambda step: get_title_keys(step)[1])
        relations = np.where(same_templates, _DIFFERENT, _UNDECIDED).astype(np.int8)
        # Titles are equivalent if they have the same normalized text, or the same template and values.
        for key_fields in (slice(0, 1), slice(1, 3)):
            for rows, columns in group_by_key(
                ((get_title_keys(step)[key_fields], i) for i, step in enumerate(self.expected)),
                ((get_title_keys(step)[key_fields], j) for j, step in enumerate(self.actual)),
            ):
                for row_group, column_group in product(
                    _group_by_text(self.expected, rows), _group_by_text(self.actual, columns)
                ):
                    is_same = compare_steps(self.expected[row_group[0]], self.actual[column_group[0]])
                    relations[np.ix_(row_group, column_group)] = _UNDECIDED if is_same is None else is_same
        for pair, decision in decisions.items():
            if relations[pair] == _UNDECIDED:
                relations[pair] = decision
        return relations

    def _compute_cosines(self) -> NDArray[np.float64]:
        """Returns the cosine similarity of the titles' sets of stemmed words."""
        expected, actual = (
            [set(tokenize(step.title, stemmed=True)) for step in steps] for steps in (self.expected, self.actual)
        )
        cosines = [len(a & b) / (math.sqrt(len(a) * len(b)) or 1) for a, b in product(expected, actual)]
        return np.reshape(cosines, self._ious.shape)

    def _compare_keys(self, get_key: Callable[[Step], Hashable]) -> NDArray[np.bool_]:
        ids: dict[Hashable, int] = {}
        expected_ids, actual_ids = (
            [ids.setdefault(get_key(step), len(ids)) for step in steps] for steps in (self.expected, self.actual)
        )
        return np.equal.outer(expected_ids, actual_ids)

    def _pair_on_time(self, existing_pairs: IndexPairs, min_iou: float, relation: int) -> IndexPairs:
        """Returns the largest pairing of overlapping steps that have `relation`, and of those the closest in time."""
        rows, columns = self._list_unpaired(existing_pairs)
        cells = np.ix_(rows, columns)
        ious = self._ious[cells]
        # Two hands may work at the same time, and then the hand or the object tells the steps apart.
        hand_bonuses = self._same_hands[cells] * (0.01 if relation == _SAME else 0.5)
        # 1.51 is the maximum of IoU plus bonuses. The divisor makes one more pair outweigh any gain in closeness.
        weights = 1 - (1.51 - ious - hand_bonuses - self._same_objects[cells] * 0.01) / (3 * len(rows) or 1)
        return _pair_by_weight(rows, columns, weights * (ious >= min_iou - 1e-9) * (self._relations[cells] == relation))

    def _pair_off_time(self, existing_pairs: IndexPairs, relation: int) -> IndexPairs:
        rows, columns = self._list_unpaired(existing_pairs)
        cells = np.ix_(rows, columns)
        # Squared, so that the repeats of one step pair in their order even when all are late.
        weights = 1 - self._distances[cells] ** 2 / (2 * len(rows) or 1)
        return _pair_by_weight(rows, columns, weights * (self._relations[cells] == relation))

    def _list_unpaired(self, pairs: IndexPairs) -> tuple[list[int], list[int]]:
        paired_columns = set(pairs.values())
        rows = [i for i in range(len(self.expected)) if i not in pairs]
        return rows, [j for j in range(len(self.actual)) if j not in paired_columns]


def compute_precedence(steps: Sequence[Step]) -> NDArray[np.bool_]:
    """Returns a matrix whose `[a, b]` is whether `steps[a]` comes before `steps[b]` and is not concurrent with it."""
    starts, ends = [step.start for step in steps], [step.end for step in steps]
    is_sequential = _compute_ious(steps, steps) < MIN_CONCURRENT_IOU
    return np.less.outer(starts, starts) & np.less.outer(ends, ends) & is_sequential


def list_inversions(precedence: NDArray[np.bool_], positions: Sequence[tuple[float, int]]) -> list[list[int]]:
    """Returns each `[a, b]` for which `precedence` holds, although `positions[a]` is after `positions[b]`."""
    ranks = np.argsort(sorted(range(len(positions)), key=positions.__getitem__))
    inversions: list[list[int]] = np.argwhere(precedence & np.greater.outer(ranks, ranks)).tolist()
    return inversions


def _compute_ious(rows: Sequence[Step], columns: Sequence[Step]) -> NDArray[np.float64]:
    """The matrix form of `compute_iou`."""
    starts = [step.start for step in rows], [step.start for step in columns]
    ends = [step.end for step in rows], [step.end for step in columns]
    unions = np.maximum.outer(*ends) - np.minimum.outer(*starts)
    overlaps = np.maximum(np.minimum.outer(*ends) - np.maximum.outer(*starts), 0)
    return np.divide(overlaps, unions, out=np.ones(unions.shape), where=unions != 0)


def _group_by_text(steps: Sequence[Step], indexes: list[int]) -> list[list[int]]:
    groups: dict[tuple[str, str], list[int]] = {}
    for index in indexes:
        groups.setdefault((steps[index].title, steps[index].description), []).append(index)
    return list(groups.values())


def _pair_by_weight(rows: list[int], columns: list[int], weights: NDArray[np.float64]) -> IndexPairs:
    """`weights` has a row for each of `rows` and a column for each of `columns`."""
    pairs = pair_any_order(range(len(rows)), range(len(columns)), weights.item, weights.__getitem__)
    return {rows[i]: columns[j] for i, j in pairs.items()}
