"""A deployed function's state keeps its Python types from one turn to the next, as in a local run."""

import enum
import json
import math
from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pytest
from pydantic import BaseModel
from support.hosting import build_source

from shinsa.core import to_json_value
from shinsa.host.instance.state_types import build_typed_fields, restore_state


class Size(enum.Enum):
    SMALL = "s"


@dataclass
class Item:
    size: Size


class Order(BaseModel):
    due: date


def store_and_restore(*states):
    events = []
    for state in states:
        events.append(json.loads(json.dumps(build_typed_fields(state, events))))
    return restore_state(to_json_value(states[-1]), events)


@pytest.mark.parametrize(
    "value",
    [
        *({7: "a", (1, 2): [None]}, {1, 2}, (1, [2.5]), math.inf, b"abc", Counter("aab"), defaultdict(list, a=[1])),
        *(datetime(2026, 1, 2, tzinfo=UTC), timedelta(hours=1), Decimal("1.10"), Size.SMALL),
        *([Item(Size.SMALL)], Order(due=date(2026, 1, 2))),
    ],
    ids=repr,
)
def test_value_is_restored_with_its_type(value):
    restored = store_and_restore({"key": value}, {"key": value})["key"]
    assert restored == value and type(restored) is type(value)


def test_json_and_temporary_values_add_no_field():
    assert build_typed_fields({"a": [1, {"b": None}, "c", 1.5, True], "temp:token": {1}}, []) == {}


def test_later_value_replaces_the_recorded_type():
    assert store_and_restore({"key": {1}}, {"key": [1]}) == {"key": [1]}
    assert restore_state({"key": [2]}, [build_typed_fields({"key": {1}}, [])]) == {"key": [2]}


@pytest.mark.slow
def test_deployed_function_reads_the_objects_of_its_previous_turn(agent):
    code = """
from dataclasses import dataclass

@dataclass
class Line:
    count: int

def answer(prompt, state):
    state.setdefault("seen", set()).add(prompt)
    state.setdefault("cart", {}).setdefault(7, Line(0)).count += 1
    return f"{sorted(state['seen'])} {state['cart']}"
"""
    agent.deploy(build_source(code, "main.py:answer")).get_response("a", "s")
    assert agent.get_response("b", "s") == "['a', 'b'] {7: Line(count=2)}"
