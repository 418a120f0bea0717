"""What the agent had received at a given point of a conversation."""

import re
from typing import Any

from shinsa.core import Case, Event, ToolCall, Turn, walk_events
from shinsa.metrics.evidence.tools import ANSWER_TOOLS, is_data_tool
from shinsa.metrics.tools.effects import has_failed
from shinsa.text.answers.markers import STOP_WORDS
from shinsa.text.facts.coverage import extract_tokens
from shinsa.text.facts.normalizer import fold
from shinsa.text.facts.source_index import SourceIndex, iterate_fields, parse_passage
from shinsa.text.facts.values import get_id_key

CITATION = re.compile(r"[\[【](?:\^|(?:doc(?:ument)?|source|資料|出典|文書)\ ?)?(\d{1,2})[\]】]", re.IGNORECASE)
_FUNCTION_TOKENS = frozenset(extract_tokens(" ".join(STOP_WORDS)))


class EvidenceHistory:
    """The sources of a case. The caller adds turns, events and calls in chronological order."""

    def __init__(self, case: Case) -> None:
        self.sources = SourceIndex()
        self.documents = case.context
        self.instruction = "\n".join(agent.instruction for agent in case.agents)
        self.prompt = ""
        self.calls: list[ToolCall] = []
        """The data calls of the conversation so far."""
        self.turn_calls: list[ToolCall] = []
        """The data calls of the current turn."""
        self.is_complete = True
        """False once the agent has received something that the trace lacks or that is not text. From then on, the
        absence of a value from `sources` proves nothing."""
        self.compact_prompts = ""
        """The user's messages with only letters and digits, in which an id typed with spaces can be found."""
        self._has_data_tools = any(is_data_tool(tool.name) for agent in case.agents for tool in agent.tools)
        self._statements: dict[str, tuple[str, int | None]] = {}
        self._add_background(case)

    def _add_background(self, case: Case) -> None:
        for number, document in enumerate(case.context, 1):
            label = CITATION.match(document.lstrip())
            self._add_evidence(document, document_number=int(label[1]) if label else number)
        for agent in case.agents:
            for source in (agent.name, agent.instruction, agent.description):
                self.sources.add(source)
            for tool in agent.tools:
                # It adds memories to the model's request without any call.
                self.is_complete &= tool.name != "preload_memory"
                self.sources.add(tool.description)
                self.sources.add(tool.parameters)
        if session := case.session:
            for value in (session.state, session.events, session.user_id, session.id):
                self.sources.add(value)
        for turn in case.history:
            self.start_turn(turn)
            for event in walk_events(turn.events):
                self.add_event(event)
                for call in event.calls:
                    self.sources.add(call.args)
                    self.add_result(call)
            self.sources.add(turn.response)

    def start_turn(self, turn: Turn) -> None:
        self.prompt, self.turn_calls = turn.prompt, []
        self.compact_prompts += get_id_key(fold(turn.prompt))
        self.is_complete &= not turn.media and not (turn.calls_unknown and self._has_data_tools)
        self.sources.add(turn.prompt)
        self.sources.add(turn.parts)

    def add_event(self, event: Event) -> None:
        # Search grounding lists the pages that the model read, but not their full text.
        self.is_complete &= not event.media and not event.grounding
        self._add_evidence(event.grounding)

    def add_result(self, call: ToolCall) -> None:
        if call.name in ANSWER_TOOLS:
            return
        if is_data_tool(call.name):
            self.calls.append(call)
            self.turn_calls.append(call)
            has_result = call.answered or call.result is not None or call.error is not None
            self.is_complete &= has_result and call.name != "load_artifacts"
        self.sources.add(call.error)
        self._add_evidence(call.result, call=call)

    def _add_evidence(self, source: Any, *, document_number: int | None = None, call: ToolCall | None = None) -> None:
        start = len(self.sources.passages)
        self.sources.add(source, is_evidence=not (call and has_failed(call)))
        # A result that echoes an argument repeats the agent's own text.
        arguments = "\n".join(str(field.value) for field in iterate_fields(call.args)) if call else ""
        for passage in self.sources.passages[start:]:
            if passage.text.endswith((".", "。", "!", "！")) and passage.text not in arguments:
                self._statements.setdefault(_normalize_statement(passage.folded), (passage.text, document_number))

    def find_statement(self, sentence: str) -> str | None:
        """Returns the whole evidence sentence that `sentence` copies, unless it cites another document."""
        text, document_number = self._statements.get(_normalize_statement(parse_passage(sentence).folded), (None, None))
        cited_numbers = {int(number) for number in CITATION.findall(sentence)}
        return text if cited_numbers <= {document_number} else None

    def has_closer_statement(self, answer_tokens: frozenset[str]) -> bool:
        """Whether an evidence sentence has half of `answer_tokens`, and more of the prompt's tokens than they do."""
        prompt_tokens = parse_passage(self.prompt).tokens - _FUNCTION_TOKENS
        shared_tokens = answer_tokens & prompt_tokens
        statements = (parse_passage(text) for text, _ in self._statements.values())
        similar = (other for other in statements if 2 * len(other.tokens & answer_tokens) >= len(answer_tokens))
        return any(statement.tokens & prompt_tokens > shared_tokens for statement in similar)


def _normalize_statement(folded: str) -> str:
    return folded.rstrip(".。! ").lstrip().casefold()
