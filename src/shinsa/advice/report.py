"""Renders advice as terminal text, HTML, JSON or table rows."""

from collections.abc import Iterator
from difflib import unified_diff
from typing import Any

from msgspec.structs import asdict
from rich.console import Console
from rich.text import Text

from shinsa.advice.causes import CauseExample
from shinsa.advice.suggestions import Advice, Suggestion
from shinsa.agents.edits import get_editable_text
from shinsa.comparison import phrases
from shinsa.comparison.exports import serialize_comparisons
from shinsa.comparison.terminal import print_comparison
from shinsa.core import Edit, Message, gettext_noop
from shinsa.report import numbers
from shinsa.report.cost import compute_total_cost
from shinsa.report.terminal import escape_text, print_blocks, wrap_text
from shinsa.results.pages.explanations import truncate_line

MAX_TERMINAL_SUGGESTIONS = 8
MAX_HTML_SUGGESTIONS = 50
MAX_EXAMPLES = 3
_DIFF_STYLES = {"+": "green", "-": "red"}


def compute_diff(advice: Advice, edit: Edit) -> list[str]:
    """Returns the unified diff lines between the agent's original text and that text with `edit` applied."""
    before = get_editable_text(advice.agents, edit.agent, edit.tool) or ""
    name = f"{edit.tool}/description" if edit.tool else f"{edit.agent}/instruction"
    return list(unified_diff(before.splitlines(), edit.apply_to(before).splitlines(), name, name, n=1, lineterm=""))


def get_prompt_and_response(example: CauseExample) -> tuple[str, str]:
    """Returns the prompt and response of the example's turn, or of its case if it has no turn."""
    if example.turn is None:
        return example.case.prompt, example.case.response
    return example.case.turns[example.turn].prompt, example.case.turns[example.turn].response or ""


def build_headline(advice: Advice) -> Message:
    if not (advice.suggestions or advice.held_out):
        message = gettext_noop("There is no failure to advise on in %(seen)s case(s).")
    elif advice.held_out:
        message = gettext_noop(
            "%(failed)s of %(seen)s cases failed. %(held)s more were held out, and the advice saw none of them."
        )
    else:
        message = gettext_noop("%(failed)s of %(seen)s cases failed.")
    return Message(
        message,
        {"failed": f"{advice.failed_count:,}", "seen": f"{advice.case_count:,}", "held": f"{len(advice.held_out):,}"},
    )


def list_notes(advice: Advice) -> list[Message]:
    untested_notes = [
        Message(gettext_noop("The edits are proposals. --try tests them on cases that the advice did not see."))
    ]
    return advice.notes + (untested_notes if advice.edits and not advice.held_out else [])


def _format_suggestion(console: Console, advice: Advice, number: int, suggestion: Suggestion) -> list[Text]:
    examples = suggestion.examples
    summary = [numbers.pluralize(len(examples), "case"), f"{suggestion.importance} importance", *suggestion.metrics]
    lines = wrap_text(console, f"{number}. {truncate_line(str(suggestion.title), 300)}", style="bold")
    lines += wrap_text(console, ", ".join(summary), 3, "dim")
    for example in examples[:MAX_EXAMPLES]:
        lines += wrap_text(console, f"{example.case.id}: {truncate_line(example.reason, 240)}", 3)
    lines += wrap_text(console, f"→ {suggestion.advice}", 3) if suggestion.advice else []
    for line in compute_diff(advice, suggestion.edit)[1:] if suggestion.edit else ():
        if not line.startswith("@@"):
            # Not wrapped, so that a line can be copied whole.
            lines.append(
                escape_text(f"   {line}", "bold" if line.startswith("+++ ") else _DIFF_STYLES.get(line[0], "dim"))
            )
    return lines


def _iter_blocks(
    console: Console, advice: Advice, suggestions: list[Suggestion], show_all: bool
) -> Iterator[list[Text]]:
    displayed = suggestions if show_all else suggestions[:MAX_TERMINAL_SUGGESTIONS]
    yield from (
        _format_suggestion(console, advice, number, suggestion) for number, suggestion in enumerate(displayed, 1)
    )
    if len(suggestions) > len(displayed):
        yield [escape_text(f"… and {len(suggestions) - len(displayed):,} more, which --all prints.", "dim")]


def print_advice(console: Console, advice: Advice, *, show_all: bool = False) -> None:
    cost = f" Cost: {phrases.format_cost(advice.spend)}." if advice.spend else ""
    sentences = list(map(str, list_notes(advice)))
    if advice.judge:
        sentences.append(f"Written by {advice.judge}.{cost}")
    print_blocks(
        console,
        wrap_text(console, str(build_headline(advice))),
        *_iter_blocks(console, advice, advice.suggestions, show_all),
        [escape_text("Gaps in the specification", "bold yellow")] if advice.gaps else [],
        *_iter_blocks(console, advice, advice.gaps, show_all),
        [line for sentence in sentences for line in wrap_text(console, sentence)],
        [escape_text("All the edits together, on the held-out cases:", "bold")] if advice.trial else [],
    )
    if advice.trial:
        print_comparison(console, advice.trial)


def _suggestion_to_row(advice: Advice, suggestion: Suggestion) -> dict[str, Any]:
    return {
        "title": str(suggestion.title),
        "importance": suggestion.importance,
        "count": len(suggestion.examples),
        "metrics": suggestion.metrics,
        "cases": [example.case.id for example in suggestion.examples],
        "advice": suggestion.advice and str(suggestion.advice),
        "diff": suggestion.edit and "".join(f"{line}\n" for line in compute_diff(advice, suggestion.edit)),
        "by": "judge" if suggestion.by_judge else "rule",
    }


def _suggestion_to_json(advice: Advice, suggestion: Suggestion) -> dict[str, Any]:
    examples = [
        {
            "id": example.case.id,
            "why": example.reason,
            **dict(zip(("prompt", "response"), get_prompt_and_response(example), strict=True)),
        }
        for example in suggestion.examples[:MAX_EXAMPLES]
    ]
    groups = [cause.key._asdict() | {"count": len(cause.examples)} for cause in suggestion.causes]
    return _suggestion_to_row(advice, suggestion) | {
        "edit": suggestion.edit and asdict(suggestion.edit),
        "groups": groups,
        "examples": examples,
    }


def advice_to_json(advice: Advice) -> dict[str, Any]:
    return {
        "run": advice.run.id,
        "cases": advice.case_count,
        "failed": advice.failed_count,
        "judge": advice.judge,
        "cost": compute_total_cost(advice.spend).cost,
        "causes": [_suggestion_to_json(advice, suggestion) for suggestion in advice.suggestions],
        "gaps": [_suggestion_to_json(advice, suggestion) for suggestion in advice.gaps],
        "held_out": [result.id for result in advice.held_out],
        "trial": serialize_comparisons([advice.trial]) if advice.trial else None,
        "notes": list(map(str, advice.notes)),
    }


def iter_advice_rows(advice: Advice) -> Iterator[dict[str, Any]]:
    for kind, suggestions in (("cause", advice.suggestions), ("gap", advice.gaps)):
        yield from ({"kind": kind, **_suggestion_to_row(advice, suggestion)} for suggestion in suggestions)


def build_advice_context(advice: Advice) -> dict[str, Any]:
    helpers = {
        "diff": compute_diff,
        "exchange": get_prompt_and_response,
        "words": phrases,
        "max_suggestions": MAX_HTML_SUGGESTIONS,
        "max_examples": MAX_EXAMPLES,
    }
    return {"advice": advice, "headline": build_headline(advice), "remarks": list_notes(advice), **helpers}


def render_advice_html(advice: Advice, *, language: str | None = None) -> str:
    from shinsa.report.html import render_template  # Jinja takes a while to import

    return render_template("advice.html", language, **build_advice_context(advice))
