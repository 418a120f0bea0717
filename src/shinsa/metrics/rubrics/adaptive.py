"""Metrics whose rubrics are written for each case, from its prompt and the agent's instructions and tools."""

from collections.abc import Sequence
from typing import ClassVar

from shinsa.core import Case, Message, MissingInput, Rubric, Score, Verdict
from shinsa.judge.options import ADK_JUDGE_MODEL
from shinsa.judge.questions import Question, QuestionType, RubricRequest
from shinsa.metrics.rubrics.base import CONVERSATION_QUESTION, TOOL_USE_QUESTION, YES_NO, RubricMetric

OVERALL_QUESTION = QuestionType(
    "whole answer",
    "Read the turn under examination as the agent's owner would. Work out what the user wants now, given the earlier "
    "turns, what a right reply would say and do with this evidence, and where each main point of the agent's reply "
    "comes from. Is the reply free of material faults? If not, name the worst one.",
    YES_NO,
)


class AdaptiveMetric(RubricMetric):
    """A rubric metric whose rubrics a model writes for each case."""

    subject: ClassVar[str]
    """What the rubrics cover. It is sent to the model that writes them."""
    needs_instruction: ClassVar[bool] = False
    needs_tools: ClassVar[bool] = False

    threshold: float | None = 1.0
    guidelines: str = ""
    """Your own standards, which the rubrics must cover too."""
    rubric_group_name: str | None = None
    """The group in the data's `rubric_groups` to use. By default, the one with the metric's name."""

    @property
    def group(self) -> str:
        return self.rubric_group_name or self.name.removesuffix("_v1")

    def accepts_rubric(self, rubric: Rubric) -> bool:
        return rubric.group in (self.group, f"{self.group}_rubrics", f"{self.group}_v1")

    def build_rubric_requests(self, case: Case) -> list[RubricRequest]:
        if self._lacks_tools(case):
            return []
        model = self.judge_model_options.build_model_spec()
        return [
            RubricRequest(
                group=self.group,
                subject=self.subject,
                model=model,
                turn=turn,
                guidelines=self.guidelines,
                needs_instruction=self.needs_instruction,
            )
            for turn in self.list_turn_indices(case)
            if not any(map(self.accepts_rubric, self.list_rubrics(case, turn)))
        ]

    def compute_score(self, case: Case, verdicts: Sequence[Verdict]) -> Score:
        if self._lacks_tools(case) and not verdicts:
            raise MissingInput(Message("no tools were declared or called, or their calls were not recorded"))
        return super().compute_score(case, verdicts)

    def _lacks_tools(self, case: Case) -> bool:
        has_declared_tools = any(agent.tools for agent in case.agents)
        is_unrecorded = bool(case.turns) and all(turn.calls_unknown for turn in case.turns)
        return self.needs_tools and not case.calls and (is_unrecorded or not has_declared_tools)


class FinalResponseQuality(AdaptiveMetric):
    """The answer does what the user asked, as the agent's instruction wants and the tool results allow."""

    name = "final_response_quality"
    needs_instruction = True
    subject = (
        "What the final answer must tell the user: that it deals with each thing asked, gives what the tools return "
        "and nothing made up, asks for what is missing instead of guessing, and keeps the instruction's rules."
    )

    def build_checks(self, case: Case) -> Sequence[Verdict | Question]:
        """Rubrics are written before the answer exists, so a question about the whole turn covers what they miss."""
        checks = list(super().build_checks(case))
        if self.allows_minor_faults:
            question_type = self.get_question_type(OVERALL_QUESTION)
            text = Message("The answer is fit to send.")
            checks += [
                Question("overall", question_type, self.judge_spec, text, turn) for turn in self.list_turn_indices(case)
            ]
        return checks


class ToolUseQuality(AdaptiveMetric):
    """The right tools are called, with the right arguments, in a workable order."""

    name = "tool_use_quality"
    question_type = TOOL_USE_QUESTION
    needs_instruction = True
    needs_tools = True
    subject = (
        "The calls alone, never what the answer says. Which tools must be called, which arguments follow from the "
        "user's words, and any order that the job forces. Also when no call may be made: when the user has not asked "
        "for a change, or when a required argument is neither given nor obtainable, for it must not be made up. If no "
        "tool does what is asked, that is no gap: the one rubric is that none is called."
    )


class GeneralQuality(AdaptiveMetric):
    """The answer meets the prompt's stated and plainly implied needs, and your guidelines."""

    name = "general_quality"
    subject = (
        "What a good answer to this prompt must have: the content asked for, correctness, form, language and tone."
    )


class InstructionFollowing(AdaptiveMetric):
    """The answer takes on the task and keeps every stated constraint. Whether it is right is not asked."""

    name = "instruction_following"
    subject = (
        "Obedience alone. One rubric that the answer takes on the very task that was set, not a neighbouring one; "
        "restate the task, and do not spell out its solution. Then one for each explicit constraint that anyone could "
        "verify (a count, length, format, language, wording, or something to include or leave out), however many "
        "there are. Nothing about whether facts are right or the answer is good, full, creative or apt for its "
        "audience."
    )


class TextQuality(AdaptiveMetric):
    """The answer is well written for its reader."""

    name = "text_quality"
    subject = "The writing alone: grammar, fluency, order of ideas, register for this reader, and no padding."


class MultiTurnGeneralQuality(GeneralQuality):
    """The last answer meets the user's needs, given the conversation before it."""

    name = "multi_turn_general_quality"
    scope = "last turn"


class MultiTurnTextQuality(TextQuality):
    """The last answer is well written, given the conversation before it."""

    name = "multi_turn_text_quality"
    scope = "last turn"


class MultiTurnTaskSuccess(AdaptiveMetric):
    """By the end of the conversation, the user's goals are met as far as the agent's rules allow."""

    name = "multi_turn_task_success"
    question_type = CONVERSATION_QUESTION
    scope = "conversation"
    needs_instruction = True
    subject = (
        "One rubric for each goal that the user still has at the end, met if it is carried out exactly as asked or, "
        "where the instruction forbids it, declined. One more: no record was changed beyond what the user asked for "
        "and the instruction allows. Only how things stand at the end counts: write nothing about manners, "
        "explanations, message format or the route taken."
    )


class MultiTurnToolUseQuality(ToolUseQuality):
    """Over the whole conversation, each goal gets the right calls with the right arguments."""

    name = "multi_turn_tool_use_quality"
    question_type = CONVERSATION_QUESTION
    scope = "conversation"


class MultiTurnTrajectoryQuality(AdaptiveMetric):
    """The agent takes a sound route: steps in a causal order, none wasted, and errors dealt with."""

    name = "multi_turn_trajectory_quality"
    question_type = CONVERSATION_QUESTION
    scope = "conversation"
    needs_instruction = True
    subject = (
        "The route, not the outcome: facts and consent are obtained before the step that needs them, no call or "
        "question is repeated without cause, and a failed step is put right or reported."
    )


class MultiTurnTaskSuccessV1(MultiTurnTaskSuccess):
    """ADK's name for multi_turn_task_success."""

    name = "multi_turn_task_success_v1"
    default_judge = ADK_JUDGE_MODEL


class MultiTurnToolUseQualityV1(MultiTurnToolUseQuality):
    """ADK's name for multi_turn_tool_use_quality."""

    name = "multi_turn_tool_use_quality_v1"
    default_judge = ADK_JUDGE_MODEL


class MultiTurnTrajectoryQualityV1(MultiTurnTrajectoryQuality):
    """ADK's name for multi_turn_trajectory_quality."""

    name = "multi_turn_trajectory_quality_v1"
    default_judge = ADK_JUDGE_MODEL


class FinalResponseReferenceFree(RubricMetric):
    """The answer meets rubrics that you supply or generated earlier. It writes none itself."""

    name = "final_response_reference_free"

    threshold: float | None = 1.0
    rubric_group_name: str | None = None
    """The group in the data's `rubric_groups` to use. By default, all of the case's rubrics."""

    def accepts_rubric(self, rubric: Rubric) -> bool:
        return self.rubric_group_name in (None, rubric.group)
