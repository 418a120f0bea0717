"""One-to-one matching of expected items (rows) with actual items (columns), by index."""

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from shinsa.core import Message, ShinsaError

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

type WeightFunction = Callable[[int, int], float]
"""How well an expected and an actual item agree, from 0 (never paired) to 1."""
type Weights = NDArray[np.float64]
"""The weights of one row with every column."""
type IndexPairs = dict[int, int]
"""Maps the index of each matched expected item to the index of its actual item."""

MAX_PAIRWISE_SIZE = 150
"""Up to this many pairs, comparing each pair is faster than building an index."""
MAX_COMPARISONS = 1_000_000
MAX_VECTORIZED_COMPARISONS = 16_000_000


def group_by_key(
    rows: Iterable[tuple[Hashable, int]], columns: Iterable[tuple[Hashable, int]]
) -> list[tuple[list[int], list[int]]]:
    """Takes `(key, index)` items, and returns the row indexes and column indexes of each key that a row has."""
    groups: dict[Hashable, tuple[list[int], list[int]]] = {}
    for key, i in rows:
        groups.setdefault(key, ([], []))[0].append(i)
    for key, j in columns:
        if key in groups:
            groups[key][1].append(j)
    return list(groups.values())


def pair_in_order(
    row_count: int, column_count: int, weight: WeightFunction, get_weights: Callable[[int], Weights] | None = None
) -> IndexPairs:
    """Returns the maximum-weight matching that preserves the order of both lists.

    `get_weights` is the vectorized form of `weight`, which is used for long lists.
    """
    start = 0
    while start < min(row_count, column_count) and weight(start, start) == 1:
        start += 1
    pairs = {index: index for index in range(start)}
    rows, columns = range(start, row_count), range(start, column_count)
    best = _compute_suffix_weights(rows, columns, weight, get_weights)
    i = j = 0
    while i < len(rows) and j < len(columns):
        if (gain := weight(rows[i], columns[j])) and best[i][j] == best[i + 1][j + 1] + gain:
            pairs[rows[i]] = columns[j]
            i, j = i + 1, j + 1
        elif best[i][j] == best[i][j + 1]:
            j += 1
        else:
            i += 1
    return pairs


def _compute_suffix_weights(
    rows: range, columns: range, weight: WeightFunction, get_weights: Callable[[int], Weights] | None
) -> Any:
    """Returns a table whose `[i][j]` is the maximum total weight of `rows[i:]` and `columns[j:]` in order."""
    if get_weights and len(rows) * len(columns) > MAX_PAIRWISE_SIZE:
        import numpy as np

        _check_size(len(rows), len(columns), MAX_VECTORIZED_COMPARISONS)
        table = np.zeros((len(rows) + 1, len(columns) + 1))
        for i in reversed(range(len(rows))):
            candidates = np.maximum(table[i + 1, :-1], table[i + 1, 1:] + get_weights(rows[i])[columns.start :])
            table[i, :-1] = np.maximum.accumulate(candidates[::-1])[::-1]
        return table
    _check_size(len(rows), len(columns), MAX_COMPARISONS)
    best = [[0.0] * (len(columns) + 1) for _ in range(len(rows) + 1)]
    for i in reversed(range(len(rows))):
        for j in reversed(range(len(columns))):
            best[i][j] = max(best[i + 1][j], best[i][j + 1], best[i + 1][j + 1] + weight(rows[i], columns[j]))
    return best


def pair_any_order(
    rows: Sequence[int],
    columns: Sequence[int],
    weight: WeightFunction,
    get_weights: Callable[[int], Weights] | None = None,
) -> IndexPairs:
    """Returns the maximum-weight matching of the indexes `rows` with the indexes `columns`.

    `get_weights` is the vectorized form of `weight`, which is used for long lists.
    """
    if all(weight(i, j) == 1 for i, j in zip(rows, columns, strict=False)):
        return dict(zip(rows, columns, strict=False))
    weights: Any
    if get_weights and len(rows) * len(columns) > MAX_PAIRWISE_SIZE:
        import numpy as np

        _check_size(len(rows), len(columns), MAX_VECTORIZED_COMPARISONS)
        column_indexes = np.array(columns)
        weights = np.array([get_weights(i)[column_indexes] for i in rows])
        best_columns = {i: int(j) for i, j in enumerate(weights.argmax(axis=1)) if weights[i, j]}
        assignment = best_columns if len(set(best_columns.values())) == len(best_columns) else None
    else:
        _check_size(len(rows), len(columns), MAX_COMPARISONS)
        weights = [[weight(i, j) for j in columns] for i in rows]
        assignment = _assign_greedily(weights)
    if assignment is None:
        assignment = _assign_optimally(weights)
    return {rows[i]: columns[j] for i, j in assignment.items() if weights[i][j]}


def _assign_optimally(weights: Any) -> IndexPairs:
    import lap
    import numpy as np

    matrix = np.asarray(weights, dtype=np.float64)
    row_count, column_count = matrix.shape
    if row_count > column_count:
        return dict(sorted((i, j) for j, i in _assign_optimally(matrix.T).items()))
    # The solver pads the matrix to a square, so drop the columns that are not among any row's `row_count` best.
    columns = np.unique(np.argsort(-matrix, axis=1, kind="stable")[:, :row_count])
    _, column_indexes, _ = lap.lapjv(1 - matrix[:, columns], extend_cost=True)
    return {i: int(columns[index]) for i, index in enumerate(column_indexes) if index >= 0}


def _assign_greedily(weights: list[list[float]]) -> IndexPairs | None:
    """Assigns each row its best column, or returns None on a conflict. This usually avoids importing NumPy."""
    row_by_column: dict[int, int] = {}
    for i, row in enumerate(weights):
        if max_weight := max(row, default=0):
            column = next((j for j, value in enumerate(row) if value == max_weight and j not in row_by_column), None)
            if column is None:
                return None
            row_by_column[column] = i
    return {i: j for j, i in row_by_column.items()}


def extend_matching(
    pairs: IndexPairs, rows: Sequence[int], columns: Sequence[int], accepts: Callable[[int, int], bool]
) -> IndexPairs:
    """Extends `pairs` along augmenting paths, so that every row and column in it stays matched.

    The result covers all `rows` if any matching does. Otherwise it is a maximum matching for short lists only: in long
    ones the search stops early, because each row without a partner costs a scan of all `columns`.
    """
    row_by_column = {j: i for i, j in pairs.items()}
    free_columns = dict.fromkeys(j for j in columns if j not in row_by_column)
    pairs = dict(pairs)
    comparison_count = 0

    def compare(i: int, j: int) -> bool:
        nonlocal comparison_count
        comparison_count += 1
        if comparison_count > MAX_COMPARISONS:
            _check_size(len(rows), len(columns), MAX_COMPARISONS)
        return accepts(i, j)

    def augment(root: int) -> bool:
        queue, previous_rows = deque([root]), dict[int, int]()
        unvisited: Iterable[int] = row_by_column
        while queue:
            i = queue.popleft()
            if (column := next((j for j in free_columns if compare(i, j)), None)) is not None:
                del free_columns[column]
                while column is not None:
                    row_by_column[column] = i
                    pairs[i], column = column, pairs.get(i)
                    i = previous_rows.get(i, root)
                return True
            reached = {j: row_by_column[j] for j in unvisited if compare(i, j)}
            unvisited = [j for j in unvisited if j not in reached] if reached else unvisited
            previous_rows |= dict.fromkeys(reached.values(), i)
            queue += reached.values()
        return False

    for row in rows:
        is_matched = row in pairs or (bool(free_columns) and augment(row))
        if not is_matched and comparison_count > MAX_PAIRWISE_SIZE:
            break
    return pairs


def can_match_all(
    expected: Sequence[Any], actual: Sequence[Any], get_key: Callable[[Any], Hashable], accepts: Callable[..., bool]
) -> bool:
    """Returns whether each expected item can have its own actual item. `accepts` must hold for equal keys."""
    groups = group_by_key(
        ((get_key(item), i) for i, item in enumerate(expected)), ((get_key(item), j) for j, item in enumerate(actual))
    )
    equal_pairs = {i: j for group in groups for i, j in zip(*group, strict=False)}
    rows, columns = range(len(expected)), range(len(actual))
    return len(extend_matching(equal_pairs, rows, columns, lambda i, j: accepts(expected[i], actual[j]))) == len(rows)


def _check_size(row_count: int, column_count: int, limit: int) -> None:
    if row_count * column_count > limit:
        raise ShinsaError(
            Message(t"pairing {row_count} with {column_count} items takes more than {limit:,} comparisons")
        )
