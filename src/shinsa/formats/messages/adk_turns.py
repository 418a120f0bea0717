"""Selects a turn's response from its ADK events, whether they are streamed or stored."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from shinsa.core import AgentInfo, Event, Turn, split_reasoning, to_json, to_json_value
from shinsa.formats.messages.finish_reasons import read_finish_reason
from shinsa.formats.messages.genai import FinalEvent, add_event, finalize_events, get_event_error

_EMPTY_REPLY_CODE = "MODEL_RETURNED_NO_CONTENT"

type _Branch = tuple[str, ...]


@dataclass
class _Outcome:
    """The latest answer of a branch, and the finish reason and error of its latest event."""

    answer: Event | None = None
    finish_reason: str | None = None
    failure: str | None = None


class EventReader:
    """Populates a turn from a stream of ADK events.

    The response joins the last answer of every parallel branch, in the order in which `agents` declares their authors.
    """

    def __init__(self, turn: Turn, agents: Sequence[AgentInfo] = ()) -> None:
        self.turn = turn
        self._author_indexes = {agent.name: index for index, agent in enumerate(agents)}
        self._outcomes: dict[_Branch, _Outcome] = {}
        self._node_names: set[str] = set()

    @property
    def failure(self) -> str | None:
        """The message of an error event after which its branch produced no output."""
        return next(filter(None, (outcome.failure for outcome in self._sort_outcomes())), None)

    @property
    def answer_count(self) -> int:
        """The number of parallel branches that have an answer."""
        return sum(outcome.answer is not None for outcome in self._outcomes.values())

    def add(self, event: dict[str, Any], location: str = "event") -> None:
        if event.get("partial"):
            return
        event_count = len(self.turn.events)
        add_event(self.turn, event, location)
        if event.get("calls_unknown"):
            self.turn.calls_unknown = True
        new_event = self.turn.events[-1] if len(self.turn.events) > event_count else Event()
        branch = tuple(str(event["branch"]).split(".")) if event.get("branch") else ()
        node_info = event.get("node_info") or event.get("nodeInfo")
        node_path = str(node_info.get("path") or "") if isinstance(node_info, dict) else ""
        self._node_names.update(segment.partition("@")[0] for segment in node_path.split("/"))
        finish_reason = read_finish_reason(event)
        if new_event.text or new_event.calls or new_event.media:
            is_answer = isinstance(new_event, FinalEvent) and (new_event.text or new_event.media)
            self._record_output(branch, new_event if is_answer else None, finish_reason)
        elif event.get("output") is not None and not event.get("content"):
            # A workflow that ends in a function responds with that function's return value.
            value = to_json_value(event["output"])
            if isinstance(value, dict) and value.keys() <= self._node_names:
                value = dict(sorted(value.items()))  # The key order of a JoinNode's output differs between processes.
            answer = _NodeOutput(event.get("author", ""), value if isinstance(value, str) else to_json(value))
            self._record_output(branch, answer, None)
        elif (error := get_event_error(event)) or finish_reason:
            outcome = self._outcomes.setdefault(branch, _Outcome())
            outcome.finish_reason = finish_reason
            if error and not error.startswith(_EMPTY_REPLY_CODE):
                outcome.failure = error

    def finish(self) -> None:
        """Sets the response. After a `failure`, the response stays None."""
        turn, outcomes = self.turn, self._sort_outcomes()
        turn.finish_reason = next(filter(None, (outcome.finish_reason for outcome in outcomes)), None)
        if self.failure:
            finalize_events(turn)
            return
        answers = [outcome.answer for outcome in outcomes if outcome.answer]
        texts = [answer.text for answer in answers if answer.text]
        if len(texts) > 1:
            # Only a leading <think> block is recognized later, so the blocks of all branches are merged into one.
            thoughts, texts = map(list, zip(*map(split_reasoning, texts), strict=True))
            if any(thoughts):
                texts[0] = f"<think>{'\n\n'.join(filter(None, thoughts))}</think>{texts[0]}"
        turn.response = "\n\n".join(texts)
        turn.response_media = [media for answer in answers for media in answer.media]
        if answers:
            turn.author = answers[0].author
        for answer in answers:
            answer.text, answer.media = "", []
        finalize_events(turn)

    def _record_output(self, branch: _Branch, answer: Event | None, finish_reason: str | None) -> None:
        """Supersedes the errors, and with `answer` the answers, of every branch that is not parallel to `branch`."""
        for other_branch, outcome in self._outcomes.items():
            if _are_parallel(branch, other_branch):
                continue
            outcome.failure = None
            previous = outcome.answer
            # Media without text does not replace a text answer.
            if not previous or isinstance(previous, _NodeOutput) or (answer and (answer.text or not previous.text)):
                outcome.answer = outcome.finish_reason = None
        outcome = self._outcomes.setdefault(branch, _Outcome())
        if answer and not outcome.answer:
            outcome.answer = answer
        outcome.finish_reason = finish_reason or outcome.finish_reason

    def _sort_outcomes(self) -> list[_Outcome]:
        """Orders the outcomes by author, branch name and run id, which do not depend on latency."""

        def build_sort_key(branch: _Branch) -> tuple[int, list[str]]:
            answer = self._outcomes[branch].answer
            author_index = self._author_indexes.get(answer.author if answer else "", len(self._author_indexes))
            return author_index, [re.sub(r"\d+", lambda number: number[0].zfill(12), segment) for segment in branch]

        return [self._outcomes[branch] for branch in sorted(self._outcomes, key=build_sort_key)]


class _NodeOutput(Event):
    """A workflow node's return value. It is never an event of the turn, and any later output supersedes it."""


def _are_parallel(first: _Branch, second: _Branch) -> bool:
    """Whether two branches belong to one fan-out.

    A workflow appends the segment `NODE@RUN_ID` to a branch, and a ParallelAgent appends its own name and then the
    sub-agent's. Branches that first differ in the name of a ParallelAgent therefore ran one after the other.
    """
    is_sub_agent_segment = False
    for first_segment, second_segment in zip(first, second, strict=False):
        is_node_segment = "@" in first_segment or "@" in second_segment
        if first_segment != second_segment:
            return is_sub_agent_segment or is_node_segment
        is_sub_agent_segment = not (is_sub_agent_segment or is_node_segment)
    return False
