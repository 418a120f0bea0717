"""The records and errors that all other packages share. No I/O and no vendor types."""

from shinsa.core.case import Behavior, Case, Persona, Scenario, Session, Stub, Turn
from shinsa.core.config import Config, Criterion, CustomMethod, ModelSpec, Price, Repeats, Rule, Simulator, Suite
from shinsa.core.errors import (
    InputError,
    MissingInput,
    ModelError,
    NotApplicable,
    RunStopped,
    ShinsaError,
    describe_error,
    suggest_name,
)
from shinsa.core.media import Media
from shinsa.core.messages import Message, Text, gettext_noop, join_messages
from shinsa.core.reasoning import separate_reasoning, split_reasoning
from shinsa.core.rubric import Importance, Rubric
from shinsa.core.run import Attempt, CaseResult, MetricInfo, Outcome, Plan, RunRecord, RunState, Spend, SuitePlan
from shinsa.core.score import Mismatch, Score, Status, Verdict, combine_statuses
from shinsa.core.steps import Hand, Step
from shinsa.core.trace import AgentInfo, AgentSpec, Edit, Event, Tool, ToolCall, Usage, walk_events
from shinsa.core.values import Record, clean_text, is_same_value, to_json, to_json_value

__all__ = [
    "AgentInfo",
    "AgentSpec",
    "Attempt",
    "Behavior",
    "Case",
    "CaseResult",
    "Config",
    "Criterion",
    "CustomMethod",
    "Edit",
    "Event",
    "Hand",
    "Importance",
    "InputError",
    "Media",
    "Message",
    "MetricInfo",
    "Mismatch",
    "MissingInput",
    "ModelError",
    "ModelSpec",
    "NotApplicable",
    "Outcome",
    "Persona",
    "Plan",
    "Price",
    "Record",
    "Repeats",
    "Rubric",
    "Rule",
    "RunRecord",
    "RunState",
    "RunStopped",
    "Scenario",
    "Score",
    "Session",
    "ShinsaError",
    "Simulator",
    "Spend",
    "Status",
    "Step",
    "Stub",
    "Suite",
    "SuitePlan",
    "Text",
    "Tool",
    "ToolCall",
    "Turn",
    "Usage",
    "Verdict",
    "clean_text",
    "combine_statuses",
    "describe_error",
    "gettext_noop",
    "is_same_value",
    "join_messages",
    "separate_reasoning",
    "split_reasoning",
    "suggest_name",
    "to_json",
    "to_json_value",
    "walk_events",
]
