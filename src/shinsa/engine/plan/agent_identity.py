"""Identifies the agent behind a suite's answers, so that an alignment applies to no other agent.

An identity is a set of keys of the form `KIND:VALUE`. Two answers are from the same agent if they share a key.
"""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

from shinsa.core import Case, Message, Plan, SuitePlan
from shinsa.engine.fingerprints import fingerprint

_PLACEHOLDER_NAMES = ("", "agent")
"""The names that the readers give an agent that the data does not name."""
_MATCH_REASONS = {
    "agent": Message("it is the same agent"),
    "column": Message("the rows have the same `agent` column"),
    "instruction": Message("the rows have the same instruction and tools"),
    "tools": Message("the rows have the same agent name and tools"),
    "directory": Message("the rows name no agent, and come from the same directory as the labelled rows"),
}


def list_agent_keys(plan: Plan, suite: SuitePlan, cases: Sequence[Case]) -> list[str]:
    """Returns every key of the agent that gave the answers in `cases`."""
    if plan.agent_name:
        return sorted({*_build_live_keys(plan), *(key for case in cases for key in _build_trace_keys(case))})
    return sorted({key for case in cases for key in _build_recorded_keys(plan, suite, case)})


def explain_match(plan: Plan, suite: SuitePlan, cases: Sequence[Case], known_keys: Collection[str]) -> str | None:
    """Returns why all of `cases` belong to the agent with `known_keys`, or None if any does not."""
    if plan.agent_name:
        keys_by_case = [_build_live_keys(plan)]
    else:
        keys_by_case = [_build_recorded_keys(plan, suite, case) for case in cases]
    known_key_set = set(known_keys)
    shared_keys = [[key for key in keys if key in known_key_set] for keys in keys_by_case]
    return _MATCH_REASONS[shared_keys[0][0].partition(":")[0]] if all(shared_keys) else None


def is_anonymous(case: Case) -> bool:
    """Returns whether `case` has no `agent` column, instruction or tools to identify its agent by."""
    return not (get_agent_column(case) or _build_trace_keys(case))


def suggest_agent_name(plan: Plan, cases: Sequence[Case]) -> str:
    """Returns a display name: that of the agent, or else of the data."""
    names = (get_agent_column(case) or _get_root_name(case) for case in cases)
    return plan.agent_name or next((name for name in names if name), Path(plan.suites[0].id).stem or "agent")


def _build_live_keys(plan: Plan) -> list[str]:
    """The key does not depend on the instruction, so it survives edits to the agent."""
    if plan.agent is None and plan.agent_name == "lambda":
        return []
    # A path under the working directory is made relative, so that another checkout of the project matches.
    reference = (plan.agent or "").removeprefix(f"{plan.directory}/")
    return [f"agent:{reference}#{plan.agent_name}"]


def _build_recorded_keys(plan: Plan, suite: SuitePlan, case: Case) -> list[str]:
    if name := get_agent_column(case):
        return [f"column:{name}"]
    if keys := _build_trace_keys(case):
        return keys
    directory = Path(plan.directory, suite.source).parent if suite.source else Path(plan.directory)
    return [f"directory:{directory.resolve()}#{_get_root_name(case)}"]


def _build_trace_keys(case: Case) -> list[str]:
    if not case.agents:
        return []
    root, name, keys = case.agents[0], _get_root_name(case), []
    if root.instruction:
        # Dates and ids in an instruction vary between conversations of one agent.
        normalized = re.sub(r"\d+", "0", " ".join(root.instruction.split()))
        keys.append(f"instruction:{fingerprint([name, normalized, sorted(tool.name for tool in root.tools)])}")
    if root.tools and (name or not root.instruction):
        keys.append(f"tools:{fingerprint([name, sorted(tool.name for tool in root.tools)])}")
    return keys


def _get_root_name(case: Case) -> str:
    name = case.agents[0].name if case.agents else ""
    return "" if name in _PLACEHOLDER_NAMES else name


def get_agent_column(case: Case) -> str:
    name = case.columns.get("agent")
    return name.strip() if isinstance(name, str) else ""
