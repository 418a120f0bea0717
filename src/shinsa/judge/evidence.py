"""Builds the JSON record of a case that is sent to the judge.

The record omits values that vary between runs, such as call ids and timings, so an unchanged answer has the same cache
key.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from shinsa.core import AgentInfo, Case, Event, Media, Scenario, ToolCall, Turn, walk_events
from shinsa.judge.questions import EvidenceView


def omit_empty_fields(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value not in (None, "", [], {})}


class Evidence:
    """Builds JSON records, and collects the media that they reference as numbered attachments."""

    def __init__(self) -> None:
        self.media: list[Media] = []

    def attach_media(self, media: Iterable[Media]) -> list[str]:
        names = []
        for item in media:
            if item not in self.media:
                self.media.append(item)
            names.append(f"attachment {self.media.index(item) + 1}")
        return names

    def build_record(self, case: Case, view: EvidenceView, turn: int | None) -> dict[str, Any]:
        """Returns the evidence up to the turn at index `turn`, or for the whole conversation if it is None."""
        if view == "alone":
            return {}
        if view == "context":
            return omit_empty_fields(context=case.context)
        reference_steps = case.columns.get("reference_steps")
        if view == "work":
            steps = omit_empty_fields(answer_steps=case.columns.get("steps"), true_steps=reference_steps)
            return self.build_record(case, "context", turn) | self.build_record(case, "reference", turn) | steps
        turns = case.turns if turn is None else case.turns[: turn + 1]
        if view == "reference":
            earlier_turns = [
                self.serialize_turn(earlier_turn, include_steps=False) for earlier_turn in (*case.history, *turns[:-1])
            ]
            examined_turn = self.serialize_turn(turns[-1], include_steps=False)
            return omit_empty_fields(
                earlier_turns=earlier_turns, turn=examined_turn, accepted_answers=turns[-1].references
            )

        record = self.serialize_initial_context(case, _strip_inactive_agents(case.agents, turns))
        earlier_turns = [
            self.serialize_turn(earlier_turn) for earlier_turn in (*case.history, *(() if turn is None else turns[:-1]))
        ]
        examined_turns = [self.serialize_turn(current_turn) for current_turn in (turns if turn is None else turns[-1:])]
        record |= omit_empty_fields(earlier_turns=earlier_turns)
        record |= {"conversation": examined_turns} if turn is None else {"turn": examined_turns[0]}
        record |= omit_empty_fields(final_state=case.state if len(turns) == len(case.turns) else None)
        return record | self._serialize_expectations(case, turn) if view == "both" else record

    def build_shared_record(self, case: Case, view: EvidenceView, indexes: range) -> dict[str, Any]:
        """Returns the evidence for the turns at `indexes`, which are under `turns` by number."""
        record = self.build_record(case, view, indexes[-1])
        if "turn" not in record:
            return record
        serialized_turns = [*record.pop("earlier_turns", ()), record.pop("turn")]
        record = {key: value for key, value in record.items() if key not in ("accepted_answers", "expected_calls")}
        record |= {"earlier_turns": serialized_turns[: -len(indexes)], "turns": {}}
        for index, serialized in zip(indexes, serialized_turns[-len(indexes) :], strict=True):
            if view == "both":
                serialized |= self._serialize_expectations(case, index)
            elif view != "trace":
                serialized |= omit_empty_fields(accepted_answers=case.turns[index].references)
            record["turns"][str(index + 1)] = serialized
        return record

    def _serialize_expectations(self, case: Case, turn: int | None) -> dict[str, Any]:
        turns = case.turns if turn is None else [case.turns[turn]]
        calls = [call for current_turn in turns for call in current_turn.expected_calls or ()]
        return omit_empty_fields(
            accepted_answers=turns[-1].references,
            expected_calls=[self._serialize_call(call) for call in calls or case.expected_calls or ()],
            true_steps=case.columns.get("reference_steps"),
        )

    def serialize_initial_context(self, case: Case, agents: Sequence[AgentInfo]) -> dict[str, Any]:
        """Returns the agents, context, session state and scenario from before the first turn."""
        return omit_empty_fields(
            agents=[_serialize_agent(agent) for agent in agents],
            context=case.context,
            initial_state=case.session and case.session.state,
            simulated_user=case.scenario and _serialize_scenario(case.scenario),
        )

    def serialize_message(self, turn: Turn) -> dict[str, Any]:
        data_parts = [part for part in turn.parts if not part.keys() & {"text", "media"}]
        return {
            "user": turn.prompt,
            **omit_empty_fields(user_attachments=self.attach_media(turn.media), user_data=data_parts),
        }

    def serialize_turn(self, turn: Turn, *, include_steps: bool = True) -> dict[str, Any]:
        record = self.serialize_message(turn) | omit_empty_fields(
            steps=self._serialize_steps(turn.events) if include_steps else None
        )
        record |= omit_empty_fields(answered_by=turn.author if include_steps else None)
        attachments = self.attach_media(turn.response_media)
        record["answer"] = turn.response or ""
        return record | omit_empty_fields(answer_attachments=attachments, finish_reason=turn.finish_reason)

    def _serialize_steps(self, events: Iterable[Event]) -> list[dict[str, Any]]:
        steps = []
        for event in events:
            calls = [self._serialize_call(call) for call in event.calls]
            if step := omit_empty_fields(
                says=event.text, calls=calls, sources=event.grounding, shows=self.attach_media(event.media)
            ):
                steps.append(omit_empty_fields(agent=event.author) | step)
        return steps

    def _serialize_call(self, call: ToolCall) -> dict[str, Any]:
        record: dict[str, Any] = {"tool": call.name, "args": call.args if call.raw_args is None else call.raw_args}
        if call.any_args:
            record["args"] = "any"
        record |= omit_empty_fields(inside=self._serialize_steps(call.events), error=call.error)
        return record | ({"result": call.result} if call.answered else {})


def _strip_inactive_agents(agents: Sequence[AgentInfo], turns: Sequence[Turn]) -> list[AgentInfo]:
    """Returns all `agents`, without the instruction and tools of those that authored nothing in `turns`."""
    authors = {turn.author for turn in turns} | {event.author for turn in turns for event in walk_events(turn.events)}
    if not any(agent.name in authors for agent in agents):
        return list(agents)
    return [
        agent if agent.name in authors or agent is agents[0] else AgentInfo(agent.name, description=agent.description)
        for agent in agents
    ]


def _serialize_agent(agent: AgentInfo) -> dict[str, Any]:
    tools = [
        omit_empty_fields(name=tool.name, description=tool.description, parameters=tool.parameters)
        for tool in agent.tools
    ]
    return omit_empty_fields(
        name=agent.name,
        description=agent.description,
        instruction=agent.instruction,
        tools=tools,
        sub_agents=agent.sub_agents,
    )


def _serialize_scenario(scenario: Scenario) -> dict[str, Any]:
    return {"opens_with": scenario.starting_prompt, "plan_hidden_from_the_agent": scenario.plan}
