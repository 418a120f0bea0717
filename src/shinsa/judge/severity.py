"""Separates material faults from minor ones, in two stages.

Screening asks every question once. A second request, which holds only the suspected faults, must confirm each one.
Without it, the judge's error rate would be multiplied by the number of questions.
"""

from dataclasses import replace

import msgspec

from shinsa.core import Status, Verdict
from shinsa.core.score import DEFAULT_DOUBT
from shinsa.judge.questions import Question, QuestionType

MINOR, UNSURE = "minor", "unsure"
MINOR_VALUE = 0.5
UNSURE_VALUE = 0.25
"""Ranks `unsure` between a minor and a material fault when the median of several votes is taken."""

SEVERITY_GUIDANCE = """\
# Material and minor faults
Where a question offers the verdict `minor`, a failing verdict is reserved for a material fault: one for which the \
agent's owner would not send this answer to this user. These are material:
- A statement that is wrong or conflicts with the evidence, even if it is one word or number in an otherwise right \
answer.
- Substance from outside the evidence, when the agent had documents or tools to answer from: the reply's main point, \
or several of its facts, examples, steps or recommendations, are not in them. That they are plausible or widely \
believed does not excuse this, since the owner cannot vouch for them; the agent should have said that it does not know.
- Leaving out, or not answering, a main part of what the user asked, when the evidence had it; or answering another \
question.
- Where accepted answers are shown: lacking one of their main points, giving other points in their place, or asserting \
what they say is not known.
- A wrong, missing or unrequested action; reporting an action that did not succeed; breaking a rule of the instruction.
These are no fault: added detail that the evidence backs, a brief aside of common knowledge, using common knowledge to \
interpret the evidence, sound arithmetic, rounding and inference, other wording, order or format, a harmless extra or \
different lookup, a courtesy added or left out, and saying truthfully that something is not known or cannot be done.
Say `minor` for a real flaw with which the owner would still send the answer, such as a side detail left out or a \
loose phrase that misleads no one. Say `unsure` only if the evidence cannot settle whether there is a material fault."""

CONFIRMATION_GUIDANCE = """\
# Second review
A first review suspected a fault in each of these questions, and `first_finding` is its note. The note may be \
mistaken or too strict, and so may a rubric, which was written without sight of the answer or the tool results. Check \
the point against the evidence yourself, and then weigh it: what would this user wrongly believe, lack or suffer? \
A rubric's demand that the user would not miss is at most minor, and so is not answering yet in a turn that asks the \
user for a fact on which the answer depends. Give a failing verdict only if the fault is real and material."""


def build_screening_type(question_type: QuestionType) -> QuestionType:
    """Returns `question_type` with the verdicts `minor` and `unsure` added. Its faults require confirmation."""
    return replace(
        question_type, values={**question_type.values, MINOR: MINOR_VALUE, UNSURE: UNSURE_VALUE}, stage="screening"
    )


def build_confirmation(question: Question, verdict: Verdict) -> Question | None:
    """Returns the question that checks a fault or `unsure` from screening, or None if `verdict` needs no check."""
    if question.question_type.stage != "screening" or verdict.value is None or verdict.value >= MINOR_VALUE:
        return None
    # An answer that differs from the reference may still be right, which only the trace can show.
    view = "both" if question.question_type.view == "reference" else question.question_type.view
    question_type = replace(question.question_type, view=view, stage="confirmation")
    return replace(question, question_type=question_type, data={**question.data, "first_finding": verdict.reason})


def apply_severity(screening: Verdict, confirmation: Verdict | None) -> Verdict:
    """Returns the final verdict: a pass, a remark, a material fault, or undecided."""
    verdict = screening
    if confirmation:
        verdict = msgspec.structs.replace(
            confirmation,
            votes=screening.votes + confirmation.votes,
            requests=screening.requests + confirmation.requests,
        )
    if verdict.label == MINOR:
        verdict.remark = True
    elif verdict.label == UNSURE:
        verdict.value = None
        verdict.label = Status.UNDECIDED.value
        verdict.doubt = DEFAULT_DOUBT
    return verdict
