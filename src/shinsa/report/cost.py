"""Totals of model calls, tokens and cost."""

from shinsa.core import Record, Spend, Usage


class TotalCost(Record):
    """The sum of a run's `Spend` entries."""

    calls: float
    usage: Usage | None
    cost: float | None
    """US dollars, summed over the entries whose cost is known; None if there are none."""
    complete: bool
    """Every entry's cost is known."""

    @property
    def known_cost(self) -> float | None:
        """US dollars, or None if any entry's cost is unknown."""
        return (self.cost or 0.0) if self.complete else None


def compute_total_cost(spend: list[Spend]) -> TotalCost:
    usages = [entry.usage for entry in spend if entry.usage]
    costs = [entry.cost for entry in spend if entry.cost is not None]
    usage = sum(usages, Usage()) if usages else None
    cost = sum(costs) if costs else None
    return TotalCost(
        calls=sum(entry.calls for entry in spend), usage=usage, cost=cost, complete=len(costs) == len(spend)
    )
