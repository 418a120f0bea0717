"""Separates the reasoning that a model writes inline, such as a `<think>` block, from its answer."""

import re

import msgspec
from msgspec.structs import replace

from shinsa.core.case import Case, Turn
from shinsa.core.trace import Event

_TAG_NAMES = ("think", "thinking", "thought", "reasoning", "seed:think")
_CLOSING_TAGS = {f"<{name}>": f"</{name}>" for name in _TAG_NAMES} | {
    "[think]": "[/think]",  # Mistral
    "◁think▷": "◁/think▷",  # Kimi
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<|start_thinking|>": "<|end_thinking|>",  # Cohere
    "<|channel>thought": "<channel|>",  # Gemma
    "<|channel|>analysis<|message|>": "<|channel|>final<|message|>",  # gpt-oss
}
_TAG = re.compile("|".join(map(re.escape, (*_CLOSING_TAGS, *_CLOSING_TAGS.values()))), re.IGNORECASE | re.ASCII)
_CODE_OR_TAG = re.compile(rf"(?P<code>```(?s:.*?)```|`[^`\n]*`)|{_TAG.pattern}", _TAG.flags)
_ANSWER_TOKENS = re.compile(r"<\|(?:(?:begin|end)_of_solution|(?:START|END)_RESPONSE|return|end)\|>")
_SUBJECT_CONTINUATION = re.compile(
    r" +(?:is|are|and|or|tags?|tokens?|blocks?|marks|opens|closes|starts|ends)\b| ?(?:タグ|と ?<|から ?<)| は"
    r"|(?:\.\.\.|…)</"
)
"""Text after a tag at the start of a sentence that makes the tag that sentence's subject."""
_CONTINUATION = re.compile(
    rf"""{_SUBJECT_CONTINUATION.pattern}|[,;)”’」』、。]|["'.](?!\w)"""
    r"| ?(?:ブロック|トークン|は(?![いじ])|[がをのと]|で(?![はも]))"
)
"""Text after a tag that continues the sentence that the tag is in."""
_SENTENCE_ENDS = tuple("\n.!?。！？")
_CONTEXT_CHARS = 40


def separate_reasoning(turn: Turn) -> None:
    """Moves inline reasoning from `turn.response` and the intermediate responses to `turn.reasoning`.

    Every recorded or live turn passes through this function before it is scored. It is idempotent.
    """
    if turn.reasoning:
        return
    blocks: list[str] = []
    if turn.events:
        turn.events = _split_events(turn.events, blocks)
    if turn.response:
        reasoning, turn.response = split_reasoning(turn.response)
        blocks.append(reasoning)
    turn.reasoning = "\n\n".join(filter(None, blocks))


def separate_case_reasoning(case: Case) -> Case:
    """Applies `separate_reasoning` to a case that the caller owns. Returns a copy if that changes a turn."""
    turns = [replace(turn) for turn in case.turns]
    for turn in turns:
        separate_reasoning(turn)
    return case if turns == case.turns else replace(case, turns=turns)


def _split_events(events: list[Event], blocks: list[str]) -> list[Event]:
    """Returns `events` without their reasoning, which is appended to `blocks`. Copies the events that change."""
    results = []
    for event in events:
        reasoning, text = split_reasoning(event.text)
        blocks.append(reasoning)
        if text == event.text and not any(call.events for call in event.calls):
            results.append(event)
        else:
            calls = [replace(call, events=_split_events(call.events, blocks)) for call in event.calls]
            results.append(replace(event, text=text, calls=calls))
    return results


def split_reasoning(text: str) -> tuple[str, str]:
    """Returns the reasoning in `text` and the answer. Without reasoning, the answer is `text` unchanged.

    An unclosed block extends to the end of `text`. A closing tag without an opening tag, which some chat templates
    put in the prompt, ends a block that starts at index 0. A tag in code, in JSON or inside a sentence is text.
    """
    if not _TAG.search(text) or _is_json(text):
        return "", text
    blocks: list[str] = []
    answers: list[str] = []
    position = answer_start = 0
    has_mention = False
    while match := _CODE_OR_TAG.search(text, position):
        position = match.end()
        if match["code"]:
            continue
        before = text[max(answer_start, match.start() - _CONTEXT_CHARS) : match.start()]
        if closing_tag := _CLOSING_TAGS.get(match[0].lower()):
            if _is_sentence_start(before) and not _SUBJECT_CONTINUATION.match(text, position):
                end, block_end = _find_closing_tag(text, closing_tag, position)
                if end == block_end and _CONTINUATION.match(text, position):
                    break
                answers.append(text[answer_start : match.start()])
                blocks.append(text[position:end])
                position = answer_start = block_end
                continue
        elif not (blocks or has_mention) and _is_block_end(before, text, position):
            blocks.append(text[: match.start()])
            answer_start = position
            continue
        has_mention = has_mention or bool(closing_tag)
    if not blocks:
        return "", text
    answer = "\n".join(filter(None, map(str.strip, [*answers, text[answer_start:]])))
    reasoning = "\n\n".join(filter(None, map(str.strip, blocks))).removesuffix("<|end|><|start|>assistant")
    return reasoning, _ANSWER_TOKENS.sub("", answer).strip()


def _is_json(text: str) -> bool:
    try:
        msgspec.json.decode(text)
    except ValueError, RecursionError:
        return False
    return True


def _is_sentence_start(before: str) -> bool:
    """Returns whether a sentence can start after `before`. After a colon, a tag is an example."""
    stripped = before.rstrip()
    return not stripped or (before.rstrip(" \t").endswith(_SENTENCE_ENDS) and not stripped.endswith((":", "：")))


def _is_block_end(before: str, text: str, tag_end: int) -> bool:
    """Returns whether a closing tag that has no opening tag ends a block."""
    if _is_sentence_start(before):
        return not _SUBJECT_CONTINUATION.match(text, tag_end)
    after = text[tag_end : tag_end + _CONTEXT_CHARS]
    if not after.strip() or _CONTINUATION.match(after):
        return False
    return not before[-1].isspace() or bool(re.match(r" *[A-Z][a-z]", after))


def _find_closing_tag(text: str, closing_tag: str, start: int) -> tuple[int, int]:
    """Returns the span of the first unquoted `closing_tag` after `start`, or an empty span at the end of `text`."""
    for match in _TAG.finditer(text, start):
        neighbors = text[match.start() - 1] + text[match.end() : match.end() + 1]
        if match[0].lower() == closing_tag and neighbors not in ("``", '""', "''", "「」"):
            return match.span()
    return len(text), len(text)
