"""Decides whether stored rubrics were written for another version of the same agent."""

from collections.abc import Set
from functools import lru_cache
from pathlib import Path

from shinsa.core import Case, Plan
from shinsa.store.evaluation.judge_cache import RubricSet

MIN_JACCARD_INDEX = 0.6
MIN_CONTAINMENT = 0.9
"""Two instructions are revisions if their character trigrams reach either value. Containment allows added text."""
_GENERIC_NAMES = ("", "agent", "root_agent", "assistant", "model")


def join_instructions(case: Case) -> str:
    return "\n".join(agent.instruction for agent in case.agents).strip()


def list_agent_keys(plan: Plan, case: Case) -> list[str]:
    """Returns the identifiers of the case's agent that do not depend on its instruction."""
    name = case.agents[0].name if case.agents else ""
    if not plan.agent_name:
        name = str(case.columns.get("agent") or name)
        return [] if name in _GENERIC_NAMES else [f"recorded:{name}"]
    # One function or endpoint acts as several agents if the data supplies the instruction, so the dataset counts too.
    identifiers = [plan.agent and plan.agent.removeprefix(f"{plan.directory}/"), name not in _GENERIC_NAMES and name]
    datasets = [str(Path(suite.source or suite.id)).removeprefix(f"{plan.directory}/") for suite in plan.suites]
    return [f"live:{identifier}#{dataset}" for identifier in identifiers if identifier for dataset in datasets]


def is_same_agent(plan: Plan, case: Case, tools: Set[str], stored: RubricSet) -> bool:
    """Returns whether `stored` was written for a version of the agent in `case`, which has `tools`."""
    if 2 * len(tools & {*stored.tools}) < len(tools | {*stored.tools}):
        return False
    if not set(stored.agent_keys).isdisjoint(list_agent_keys(plan, case)):
        return True
    return stored.instruction is not None and is_revision(stored.instruction, join_instructions(case))


@lru_cache(maxsize=64)
def is_revision(first: str, second: str) -> bool:
    """Returns whether one instruction is an edited copy of the other."""
    left, right = _collect_trigrams(first), _collect_trigrams(second)
    if not (left and right):
        return left == right
    shared_count = len(left & right)
    return shared_count >= min(MIN_JACCARD_INDEX * len(left | right), MIN_CONTAINMENT * min(len(left), len(right)))


def _collect_trigrams(text: str) -> set[str]:
    text = " ".join(text.casefold().split())
    return {text[start : start + 3] for start in range(len(text) - 2)}
