"""Prevents a pass for a case whose response is empty, truncated or filtered."""

import unicodedata
from collections.abc import Mapping

from msgspec.structs import replace

from shinsa.core import Case, Message, MetricInfo, Score, Status, Turn
from shinsa.core.messages import join_sentences

INCOMPLETE_RESPONSE_DOUBT = 0.9


def flag_incomplete_responses(
    case: Case, scores: dict[str, Score], infos: Mapping[str, MetricInfo]
) -> dict[str, Score]:
    """Returns `scores`, with each pass made undecided and each reason extended if a response is incomplete.

    A metric that the user selected may pass an empty response if the turn made calls, or the case expects a state.
    """
    if not [turn for turn in case.turns if turn.finish_reason or _is_blank(turn.response or "")]:
        return scores
    return {
        name: _flag_score(score, cause) if (cause := _find_cause(case, is_explicit=infos[name].asked)) else score
        for name, score in scores.items()
    }


def _is_blank(text: str) -> bool:
    """Whether `text` has only white space and invisible characters, such as U+200B or a byte order mark."""
    return all(character.isspace() or unicodedata.category(character) in ("Cc", "Cf") for character in text)


def _find_cause(case: Case, *, is_explicit: bool) -> str | None:
    for number, turn in enumerate(case.turns, 1):
        subject = Message(t"The response of turn {number}") if len(case.turns) > 1 else Message("The response")
        if turn.finish_reason:
            return Message(t"{subject} is incomplete (finish reason: {turn.finish_reason}).")
        if _is_paused(turn, case.turns[number : number + 1]):
            continue
        has_other_output = case.columns.get("steps") is not None or (
            is_explicit and (turn.calls or case.expected_state)
        )
        if _lacks_response(turn) and not has_other_output:
            return Message(t"{subject} is empty.")
    return None


def _is_paused(turn: Turn, next_turns: list[Turn]) -> bool:
    """Whether the turn waits for a tool confirmation or a long-running tool, and so needs no response."""
    return any(call.confirmation_id for call in turn.calls) or any(
        "function_response" in part for next_turn in next_turns for part in next_turn.parts
    )


def _lacks_response(turn: Turn) -> bool:
    """A blank reference means that an empty response is expected."""
    if turn.response is None or turn.response_unknown:
        return False
    return _is_blank(turn.response) and not turn.response_media and not any(map(_is_blank, turn.references))


def _flag_score(score: Score, cause: str) -> Score:
    if score.status not in (Status.PASSED, Status.FAILED, Status.UNDECIDED):
        return score
    score = replace(score, reason=join_sentences(cause, score.reason))
    if score.status is Status.PASSED:
        score.details = {**score.details, "measured_value": score.value}
        score.status, score.value, score.doubt = Status.UNDECIDED, None, INCOMPLETE_RESPONSE_DOUBT
    return score
