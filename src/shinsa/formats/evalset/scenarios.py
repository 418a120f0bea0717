"""ADK's conversation scenarios and personas."""

import hashlib
import json
from typing import Any

from shinsa.core import Behavior, InputError, Message, Persona, Scenario, suggest_name
from shinsa.formats.fields import Fields, ObjectSchema

BUILT_IN_PERSONAS = ("EXPERT", "NOVICE", "EVALUATOR")

_SCENARIO = ObjectSchema("starting_prompt conversation_plan user_persona")
_PERSONA = ObjectSchema("id description behaviors", closed=False)
_BEHAVIOR = ObjectSchema("name description behavior_instructions violation_rubrics", closed=False)


def read_scenario(data: Any, location: str) -> Scenario:
    scenario = _SCENARIO.read(data, location)
    prompt, plan = scenario.require("starting_prompt", str), scenario.require("conversation_plan", str)
    if not prompt.strip():
        raise InputError(Message(t"{scenario.locate('starting_prompt')} is empty."))
    persona = scenario.values.get("user_persona")
    return Scenario(prompt, plan, None if persona is None else _read_persona(persona, scenario.locate("user_persona")))


def write_scenario(scenario: Scenario) -> dict[str, Any]:
    return {
        "starting_prompt": scenario.starting_prompt,
        "conversation_plan": scenario.plan,
        "user_persona": scenario.persona and _write_persona(scenario.persona),
    }


def compute_scenario_id(scenario: Scenario) -> str:
    """Returns the id that `adk eval_set add_eval_case` assigns.

    It differs for a built-in persona: ADK hashes its text.
    """
    return hashlib.sha256(json.dumps(write_scenario(scenario), sort_keys=True).encode()).hexdigest()[:8]


def _read_persona(data: Any, location: str) -> Persona:
    if isinstance(data, str):
        if data.upper() not in BUILT_IN_PERSONAS:
            raise InputError(Message(t"{location}: unknown persona {data!r}.{suggest_name(data, BUILT_IN_PERSONAS)}"))
        return Persona(data.upper())
    persona = _PERSONA.read(data, location)
    behaviors = [_read_behavior(_BEHAVIOR.read(*item)) for item in persona.iter_items("behaviors")]
    description = persona.get("description", str) or ""
    if not description and not behaviors:
        return _read_persona(persona.require("id", str), location)
    return Persona(persona.require("id", str), description, behaviors)


def _read_behavior(behavior: Fields) -> Behavior:
    return Behavior(
        name=behavior.require("name", str),
        description=behavior.get("description", str) or "",
        instructions=behavior.get_strings("behavior_instructions"),
        violations=behavior.get_strings("violation_rubrics"),
    )


def _write_persona(persona: Persona) -> str | dict[str, Any]:
    if not persona.description and not persona.behaviors:
        return persona.id
    behaviors = [
        {
            "name": behavior.name,
            "description": behavior.description,
            "behavior_instructions": behavior.instructions,
            "violation_rubrics": behavior.violations,
        }
        for behavior in persona.behaviors
    ]
    return {"id": persona.id, "description": persona.description, "behaviors": behaviors}
