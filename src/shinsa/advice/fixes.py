"""Rule-based fixes, chosen by a cause's kind alone. An edit adds a general rule, never a specific answer."""

import re
from collections.abc import Sequence

from shinsa.advice.causes import Cause, CauseKind
from shinsa.agents.edits import get_editable_text
from shinsa.core import AgentInfo, Edit, Message, gettext_noop

_ADVICE_BY_KIND: dict[CauseKind, str] = {
    "error": gettext_noop(
        "Fix the agent's code: an instruction cannot prevent an exception. `shinsa show RUN --case ID` prints the "
        "traceback."
    ),
    "wrong_tool": gettext_noop("State in the descriptions of both tools which requests each one is for."),
    "order": gettext_noop(
        "State the order of the calls in the instruction. If any order is acceptable, configure the metric to allow it."
    ),
    "state": gettext_noop("Check which tool or callback writes this part of the state."),
    "gap": gettext_noop("Give the agent a tool or data for this, or have the instruction say that it is out of scope."),
}
_DEFAULT_ADVICE = gettext_noop(
    "There is no rule-based fix for this cause. Read the examples, or pass --judge MODEL to have a judge propose an "
    "edit."
)

_INSTRUCTION_RULES: dict[CauseKind, tuple[str, str]] = {
    "rubric": ("Every answer must meet this: {subject}", "回答では必ず次を満たしてください：{subject}"),
    "unsupported": (
        "State only the facts, numbers and dates that the user, the context or a tool gave. Say when you lack one.",
        "事実・数値・日付は、ユーザー、資料、ツールの結果にあるものだけを述べてください。分からないことは、そう伝えてください。",
    ),
    "missing_call": (
        "When a request needs what {tool} does, call it before you answer.",
        "{tool} が必要な依頼では、回答の前に必ず呼び出してください。",
    ),
}
_TOOL_RULES: dict[CauseKind, tuple[str, str]] = {
    "invented_id": (
        "Pass as `{subject}` only a value that the user or an earlier result gave. Never make one up.",
        "`{subject}` には、ユーザーまたは以前の結果が示した値だけを渡し、推測で作らないでください。",
    ),
    "extra_call": (
        "Call it only when the request needs it, and do not repeat a call.",
        "依頼に必要なときだけ呼び出し、同じ呼び出しを繰り返さないでください。",
    ),
    "argument": (
        "Take `{subject}` from what the user has said anywhere in the conversation. If that is unclear, ask.",
        "`{subject}` は会話全体でのユーザーの発言に従ってください。不明なときは質問してください。",
    ),
    "missing_argument": (
        "Pass `{subject}` whenever the user has given it, in this message or an earlier one.",
        "ユーザーが `{subject}` を伝えていれば、以前の発言であっても必ず渡してください。",
    ),
}
_KANA = re.compile("[ぁ-ヿ]")


def suggest_fix(cause: Cause, agents: Sequence[AgentInfo]) -> tuple[Edit | None, Message | None]:
    """Returns (edit, None) if a rule can be added to an agent's text, else (None, advice)."""
    if edit := _build_edit(cause, agents):
        return edit, None
    if cause.key.kind in _INSTRUCTION_RULES | _TOOL_RULES and (cause.is_general or cause.key.kind != "rubric"):
        return None, Message(
            gettext_noop("Add this to the agent's instruction: %(rule)s"),
            {"rule": _format_rule(cause, cause.examples[0].case.prompt)},
        )
    return None, Message(_ADVICE_BY_KIND.get(cause.key.kind, _DEFAULT_ADVICE))


def _format_rule(cause: Cause, target_text: str) -> str:
    """Returns the rule for `cause` in the language of `target_text`."""
    kind, subject, tool = cause.key
    english, japanese = (_INSTRUCTION_RULES | _TOOL_RULES)[kind]
    return (japanese if _KANA.search(target_text) else english).format(subject=subject, tool=tool)


def _build_edit(cause: Cause, agents: Sequence[AgentInfo]) -> Edit | None:
    kind, _, tool = cause.key
    if kind not in _INSTRUCTION_RULES | _TOOL_RULES or (kind == "rubric" and not cause.is_general):
        return None
    if tool:
        owner = next((agent for agent in agents if any(tool_info.name == tool for tool_info in agent.tools)), None)
    else:
        example = cause.examples[0]
        author = example.case.turns[-1 if example.turn is None else example.turn].author
        owner = next((agent for agent in agents if agent.name == author), agents[0] if agents else None)
    target = tool if kind in _TOOL_RULES else None
    if owner is None or not ((text := get_editable_text(agents, owner.name, target)) or target):
        return None
    rule = _format_rule(cause, text or owner.instruction)
    return None if rule in (text or "") else Edit(agent=owner.name, tool=target, old="", new=rule)
