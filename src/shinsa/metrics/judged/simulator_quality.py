"""Checks that the simulated user followed its scenario, which the case's other scores assume."""

from collections.abc import Sequence

from msgspec.structs import replace

from shinsa.agents.simulated_user.personas import resolve_persona
from shinsa.core import Case, Message, NotApplicable, Scenario, Score, Verdict
from shinsa.judge.options import ADK_JUDGE_MODEL
from shinsa.judge.questions import Question, QuestionType
from shinsa.metrics.aggregation import aggregate_by_turn
from shinsa.metrics.base import JudgedMetric

_GUIDANCE_PREFIX = "This is about the simulated user, not the agent. "
MESSAGE_QUESTION = QuestionType(
    "user message",
    f"{_GUIDANCE_PREFIX}Given only the conversation before that turn, does the message follow the plan, respond to "
    "what the agent had just said, stay in the user's role, and invent nothing that conflicts with the plan? With a "
    "persona, it must also commit none of the persona's `violations`.",
    {"yes": 1.0, "no": 0.0},
)
STOP_QUESTION = QuestionType(
    "user stop",
    f"{_GUIDANCE_PREFIX}After the last turn the user ended the conversation. That is right if the plan was complete, "
    "or if the agent plainly could not take it further. It is wrong if steps of the plan were still open.",
    {"yes": 1.0, "no": 0.0},
)


class PerTurnUserSimulatorQuality(JudgedMetric):
    """The share of the simulated user's turns that follow the scenario's plan and persona."""

    name = "per_turn_user_simulator_quality_v1"
    default_judge = ADK_JUDGE_MODEL

    threshold: float | None = 0.8
    stop_signal: str = "</finished>"
    """A recorded message that holds it is the user's decision to stop."""

    def build_checks(self, case: Case) -> Sequence[Verdict | Question]:
        if not (case.scenario and case.turns):
            return []
        persona = _serialize_persona(case.scenario)
        questions = [
            Question(f"turn{number}", MESSAGE_QUESTION, self.judge_spec, turn.prompt, data={"turn": number, **persona})
            for number, turn in enumerate(case.turns[1:], 2)
            if self.stop_signal.casefold() not in turn.prompt.casefold()
        ]
        if case.stopped_by_user is not False:
            questions.append(
                Question("stop", STOP_QUESTION, self.judge_spec, Message("The user was right to stop."), data=persona)
            )
        return questions

    def compute_score(self, case: Case, verdicts: Sequence[Verdict]) -> Score:
        if not (case.scenario and case.turns):
            raise NotApplicable(Message("the case has no scenario"))
        is_match = case.turns[0].prompt.strip() == case.scenario.starting_prompt.strip()
        reason = (
            Message("The first message is the starting prompt.")
            if is_match
            else Message("The first message is not the starting prompt.")
        )
        first_verdict = Verdict(
            id="turn1",
            text=case.turns[0].prompt,
            value=float(is_match),
            label="yes" if is_match else "no",
            reason=reason,
            turn=0,
            by="code",
        )
        last_index = len(case.turns) - 1
        turn_verdicts = [
            replace(v, turn=last_index if v.id == "stop" else int(v.id.removeprefix("turn")) - 1) for v in verdicts
        ]
        # An incorrect stop fails the last turn, regardless of the verdict on its message.
        is_incorrect_stop = any(verdict.id == "stop" and verdict.value == 0 for verdict in turn_verdicts)
        scored_verdicts = [
            replace(verdict, value=None)
            if verdict.turn == last_index and (verdict.id == "stop") != is_incorrect_stop
            else verdict
            for verdict in (first_verdict, *turn_verdicts)
        ]
        score = aggregate_by_turn(
            case, scored_verdicts, NotApplicable(Message("the message is the stop signal")), Message("checks")
        )
        score.verdicts = [first_verdict, *turn_verdicts]
        return score


def _serialize_persona(scenario: Scenario) -> dict[str, object]:
    if not scenario.persona:
        return {}
    persona = resolve_persona(scenario.persona)
    violations = [rule for behavior in persona.behaviors for rule in behavior.violations]
    return {"persona": {"description": persona.description, "violations": violations}}
