"""Metrics that compare timed steps with the ground truth. Code compares times and equal texts; a judge the rest."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import Field

from shinsa.core import (
    Case,
    InputError,
    Message,
    MissingInput,
    NotApplicable,
    Score,
    Status,
    Step,
    Verdict,
    gettext_noop,
    join_messages,
)
from shinsa.core.steps import UNKNOWN
from shinsa.judge.evidence import omit_empty_fields
from shinsa.judge.questions import Question, QuestionType
from shinsa.metrics.aggregation import format_truncated_list
from shinsa.metrics.base import OptionalJudgeMetric
from shinsa.video.metrics.step_alignment import (
    MIN_CONCURRENT_IOU,
    StepAlignment,
    compute_iou,
    format_step,
    read_actual_steps,
    read_expected_steps,
    serialize_pairs,
    validate_expected_times,
)
from shinsa.video.metrics.step_bounds import build_bounded_score
from shinsa.video.metrics.step_text import compare_hands, compare_texts, get_hand

if TYPE_CHECKING:
    from shinsa.video.metrics.step_aligner import Aligner

REPORTED_IOU_THRESHOLDS = (0.1, 0.25, 0.5)

# The view is `alone` because step_support shares the `context` view's requests and must not see the expected steps.
SAME_STEP = QuestionType(
    "same_step",
    "`given_step` and `true_step` each describe one step of manual work. Say yes if they name the same action on the "
    "same thing, in any wording or language, with more or less detail. Say no if the action is another or the opposite "
    "one, if a part, count, setting or direction conflicts, or if `given_step` is too vague to identify the work. "
    "Ignore which hand is used.",
    {"yes": 1.0, "no": 0.0},
    view="alone",
)
SAME_OBJECT = QuestionType(
    "same_object",
    "Say yes if `given_object` names the thing that `true_object` names, in any wording or language, with more or less "
    "detail. Say no if it is another thing, or if a colour, size or part number conflicts.",
    {"yes": 1.0, "no": 0.0},
    view="alone",
)
SAME_HAND = QuestionType(
    "same_hand",
    "`given_step` describes one step of manual work. Say yes if its text lets `true_hand` do the main action, even if "
    "the other hand helps. Say no if its text gives the main action to another hand.",
    {"yes": 1.0, "no": 0.0},
    view="alone",
)


@dataclass(frozen=True, kw_only=True)
class StepComparison:
    """The aligned steps and the verdicts from which each step metric computes its score."""

    expected: Sequence[Step]
    actual: Sequence[Step]
    aligner: Aligner
    alignment: StepAlignment
    verdicts: Mapping[tuple[str, int, int], Verdict]
    """The judge's verdicts, by the task's name and the indexes of the expected and the actual step."""

    def describe_undecided(self, pairs: Mapping[int, int]) -> str:
        """Returns a sentence with a leading space, or an empty string if `pairs` is empty."""
        texts = [_describe_pair(self.expected[i], self.actual[j]) for i, j in sorted(pairs.items())]
        if not texts:
            return ""
        decider = "a reviewer" if self.verdicts else Message("a judge or a reviewer")
        return Message(t" Only {decider} can tell whether {format_truncated_list(texts)}.")

    def list_rejections(self) -> list[Verdict]:
        """Returns the judge's verdicts on pairs of a missing and an invented step."""
        missing, invented = set(self.alignment.missing), set(self.alignment.invented)
        return [verdict for (_, i, j), verdict in self.verdicts.items() if i in missing and j in invented]


class StepMetric(OptionalJudgeMetric):
    """The base of the metrics that pair the answer's steps with the true ones. They share the judge's verdicts."""

    version = 4

    min_iou: float = Field(0.5, gt=0, le=1)
    """The minimum intersection over union of two steps' time ranges for a match."""
    match_text: bool = True
    """Whether a match also requires equivalent texts."""
    min_similarity: float | None = Field(None, gt=0, le=1)
    """Without a judge, titles whose words have a lower cosine similarity are different instead of undecided."""

    @property
    def allows_minor_faults(self) -> bool:
        return False

    def validate_case(self, case: Case) -> None:
        if case.columns.get("reference_steps") is not None:
            read_expected_steps(case)

    def build_checks(self, case: Case) -> Sequence[Verdict | Question]:
        if not self.judge_spec:
            return []
        validate_expected_times(case)
        expected = read_expected_steps(case)
        self.validate_expected(expected)
        try:
            steps = self._compare_steps(expected, read_actual_steps(case), [])
        except InputError:
            return []
        return self.build_questions(steps, steps.aligner.list_candidates(steps.alignment))

    def build_questions(self, steps: StepComparison, candidates: list[tuple[int, int]]) -> list[Question]:
        questions = []
        for i, j in candidates:
            expected, actual = steps.expected[i], steps.actual[j]
            data = {"true_step": _get_texts(expected), "given_step": _get_texts(actual)}
            questions.append(
                self.build_question(SAME_STEP, (i, j), Message(t"{_describe_pair(expected, actual)}."), data)
            )
        return questions

    def build_question(
        self, question_type: QuestionType, pair: tuple[int, int], text: str, data: dict[str, Any]
    ) -> Question:
        return Question(
            id=f"{question_type.name}.{pair[0] + 1}.{pair[1] + 1}",
            question_type=question_type,
            judge_spec=self.judge_spec,
            text=text,
            data=data,
        )

    def compute_score(self, case: Case, verdicts: Sequence[Verdict]) -> Score:
        validate_expected_times(case)
        expected = read_expected_steps(case)
        self.validate_expected(expected)
        try:
            actual = read_actual_steps(case)
        except InputError as error:
            return Score(
                self.get_unreadable_value(expected), Message(t"No steps could be read from {error}"), Status.FAILED
            )
        if cause := next((verdict.error for verdict in verdicts if verdict.error), None):
            return Score.error(cause)
        return self.score_steps(self._compare_steps(expected, actual, verdicts))

    def validate_expected(self, expected: list[Step]) -> None:
        """Raises NotApplicable if the ground truth does not give what the metric needs."""

    def get_unreadable_value(self, expected: list[Step]) -> float:
        """Returns the value of an answer without readable steps."""
        return 0.0

    def score_steps(self, steps: StepComparison) -> Score:
        raise NotImplementedError

    def _compare_steps(self, expected: list[Step], actual: list[Step], verdicts: Sequence[Verdict]) -> StepComparison:
        verdicts_by_key = {}
        for verdict in verdicts:
            type_name, expected_number, actual_number = verdict.id.split(".")
            verdicts_by_key[type_name, int(expected_number) - 1, int(actual_number) - 1] = verdict
        decisions = {(i, j): v.passed for (name, i, j), v in verdicts_by_key.items() if name == SAME_STEP.name}
        # NumPy is imported on first use.
        from shinsa.video.metrics.step_aligner import Aligner

        min_similarity = None if self.judge_spec else self.min_similarity
        aligner = Aligner(
            expected, actual, match_text=self.match_text, min_similarity=min_similarity, decisions=decisions
        )
        alignment = aligner.align(self.min_iou)
        return StepComparison(
            expected=expected, actual=actual, aligner=aligner, alignment=alignment, verdicts=verdicts_by_key
        )


class StepF1(StepMetric):
    """F1 of the steps that match a true step, one to one, in meaning and in time."""

    name = "step_f1"
    threshold: float | None = 0.8

    def score_steps(self, steps: StepComparison) -> Score:
        expected, actual, alignment = steps.expected, steps.actual, steps.alignment
        match_count = len(alignment.matched)
        reason = Message(t"{match_count} of {len(expected)} true steps are matched, by {len(actual)} given.")
        if mistimed := [
            Message(t"{format_step(actual[j])} belongs at {expected[i].start:g}–{expected[i].end:g} s")
            for i, j in sorted(alignment.mistimed.items())
        ]:
            reason += Message(t" At the wrong time: {format_truncated_list(mistimed)}.")
        reason += steps.describe_undecided(alignment.undecided_on_time)
        f1_by_iou = {}
        for min_iou in sorted({*REPORTED_IOU_THRESHOLDS, self.min_iou}):
            other = alignment if min_iou == self.min_iou else steps.aligner.align(min_iou)
            if not other.undecided_on_time:
                f1_by_iou[min_iou] = _compute_f1(steps, len(other.matched))
        if f1_by_iou:
            reason += Message(" F1 at IoU ") + ", ".join(f"{key:g}: {f1:.2f}" for key, f1 in f1_by_iou.items()) + "."
        best_f1 = _compute_f1(steps, match_count + len(alignment.undecided_on_time))
        score = build_bounded_score(self, _compute_f1(steps, match_count), best_f1, reason)
        score.details = {f"f1@{key:g}": f1 for key, f1 in f1_by_iou.items()} | {
            "precision": match_count / len(actual) if actual and self.min_iou in f1_by_iou else None,
            "recall": match_count / len(expected) if expected and self.min_iou in f1_by_iou else None,
            "matched": serialize_pairs(alignment.matched),
            "mistimed": serialize_pairs(alignment.mistimed),
            "undecided": serialize_pairs(alignment.undecided),
        }
        pairs = alignment.pairs
        score.verdicts = [v for (_, i, j), v in steps.verdicts.items() if pairs.get(i) == j] + steps.list_rejections()
        return score


class StepOrder(StepMetric):
    """The share of pairs of steps that come in the true order. Steps that overlap may come in either."""

    name = "step_order"
    threshold: float | None = 1.0

    def score_steps(self, steps: StepComparison) -> Score:
        from shinsa.video.metrics.step_aligner import compute_precedence, list_inversions

        expected, undecided = steps.expected, steps.alignment.undecided
        positions = {i: (steps.actual[j].start, j) for i, j in (steps.alignment.pairs | undecided).items()}
        ranked = sorted(positions, key=lambda i: (expected[i].start, expected[i].end))
        follows = compute_precedence([expected[i] for i in ranked])
        if not (pair_count := int(follows.sum())):
            raise NotApplicable(Message("no two steps that follow each other were found"))
        uncertain = [rank for rank, i in enumerate(ranked) if i in undecided]
        follows[uncertain, :] = follows[:, uncertain] = False
        proven_count = int(follows.sum())
        errors = [
            Message(t"“{expected[ranked[b]].title}” before “{expected[ranked[a]].title}”")
            for a, b in list_inversions(follows, [positions[i] for i in ranked])
        ]
        if errors:
            reason = Message(t"{len(errors)} of {pair_count} pairs are out of order: {format_truncated_list(errors)}.")
        elif proven_count < pair_count:
            reason = Message(t"{proven_count} of {pair_count} pairs are proven to be in order.")
        else:
            reason = Message("The steps come in the true order.")
        if proven_count < pair_count:
            reason += steps.describe_undecided(undecided)
        worst_value, best_value = (proven_count - len(errors)) / pair_count, 1 - len(errors) / pair_count
        return build_bounded_score(self, worst_value if proven_count < pair_count else best_value, best_value, reason)


_COUNT_MESSAGES = {
    "right": gettext_noop("%(count)s right"),
    "wrong": gettext_noop("%(count)s wrong"),
    UNKNOWN: gettext_noop("%(count)s unknown"),
    "undecided": gettext_noop("%(count)s undecided"),
}


class StepField(StepMetric):
    """Over the steps that have a true step, or are at the time of one that they may mean, whether a field is right."""

    field: ClassVar[str]
    question_type: ClassVar[QuestionType]

    threshold: float | None = 0.9
    unknown_credit: float = Field(0.5, ge=0, le=1)
    """The credit for "unknown", between that of a wrong value (0) and of the correct value (1)."""

    def get_value(self, step: Step) -> str:
        """Returns the field, or an empty string if `step` does not give it."""
        raise NotImplementedError

    def compare_values(self, expected: Step, actual: Step) -> bool | None:
        """Returns None if only a judge can tell."""
        raise NotImplementedError

    def get_question_data(self, expected: Step, actual: Step) -> dict[str, Any]:
        raise NotImplementedError

    def validate_expected(self, expected: list[Step]) -> None:
        if not any(map(self.get_value, expected)):
            raise MissingInput(Message(t"no {self.field} in reference_steps"))

    def build_questions(self, steps: StepComparison, candidates: list[tuple[int, int]]) -> list[Question]:
        questions = super().build_questions(steps, candidates)
        for i, j in (*steps.alignment.pairs.items(), *candidates):
            expected, actual = steps.expected[i], steps.actual[j]
            if self.get_value(expected) and self.get_value(actual) and self.compare_values(expected, actual) is None:
                text, data = (
                    Message(t"{self.describe_claim(expected, actual)}."),
                    self.get_question_data(expected, actual),
                )
                questions.append(self.build_question(self.question_type, (i, j), text, data))
        return questions

    def score_steps(self, steps: StepComparison) -> Score:
        counts = Counter({"right": 0, "wrong": 0, UNKNOWN: 0, "undecided": 0})
        errors, undecided_claims, verdicts = [], [], []
        for i, j in self._list_scored_pairs(steps):
            expected, actual = steps.expected[i], steps.actual[j]
            expected_value = self.format_value(expected)
            is_right = self.compare_values(expected, actual)
            if verdict := steps.verdicts.get((self.question_type.name, i, j)):
                is_right = verdict.passed
                verdicts.append(verdict)
            actual_value = self.format_value(actual)
            kind = {True: "right", False: "wrong", None: "undecided"}[is_right] if actual_value else UNKNOWN
            counts[kind] += 1
            if kind == "undecided":
                undecided_claims.append(self.describe_claim(expected, actual))
            elif kind == "wrong" and actual_value == expected_value:
                errors.append(
                    Message(
                        t"the text of {format_step(actual)} contradicts its {Message(self.field)}, {expected_value}"
                    )
                )
            elif kind == "wrong":
                errors.append(Message(t"{format_step(actual)} says {actual_value}, not {expected_value}"))
        if not counts.total():
            raise NotApplicable(Message(t"none of the true steps that name the {Message(self.field)} was found"))
        reason = join_messages(
            ", ", (Message(_COUNT_MESSAGES[kind], {"count": str(n)}) for kind, n in counts.items() if n)
        )
        reason += Message(t": {format_truncated_list(errors)}.") if errors else Message(".")
        if undecided_claims:
            reason += Message(
                t" Only a judge or a reviewer can tell whether {format_truncated_list(undecided_claims)}."
            )
        credit = counts["right"] + self.unknown_credit * counts[UNKNOWN]
        best_value = (credit + counts["undecided"]) / counts.total()
        score = build_bounded_score(self, credit / counts.total(), best_value, reason)
        score.details, score.verdicts = dict(counts), verdicts
        return score

    def _list_scored_pairs(self, steps: StepComparison) -> list[tuple[int, int]]:
        """Omits an undecided pair if the actual step has the value of another true step at the same time."""
        pairs = dict(steps.alignment.pairs)
        for i, j in steps.alignment.undecided_on_time.items():
            expected, value = steps.expected[i], self.get_value(steps.actual[j])
            concurrent_steps = (step for step in steps.expected if compute_iou(step, expected) >= MIN_CONCURRENT_IOU)
            if value == self.get_value(expected) or value not in map(self.get_value, concurrent_steps):
                pairs[i] = j
        return sorted((i, j) for i, j in pairs.items() if self.get_value(steps.expected[i]))

    def format_value(self, step: Step) -> str:
        """Returns `get_value(step)` for use in a reason."""
        return self.get_value(step)

    def describe_claim(self, expected: Step, actual: Step) -> str:
        raise NotImplementedError


class StepHand(StepField):
    """The share of found steps that name the right hand. "unknown" earns half."""

    name = "step_hand"
    field = "hand"
    question_type = SAME_HAND

    def get_value(self, step: Step) -> str:
        return get_hand(step).removeprefix(UNKNOWN)

    def format_value(self, step: Step) -> str:
        return Message(self.get_value(step))

    def compare_values(self, expected: Step, actual: Step) -> bool | None:
        return compare_hands(expected, actual)

    def get_question_data(self, expected: Step, actual: Step) -> dict[str, Any]:
        return {"true_hand": get_hand(expected), "given_step": _get_texts(actual)}

    def describe_claim(self, expected: Step, actual: Step) -> str:
        return Message(t"“{actual.description or actual.title}” is done with the {Message(get_hand(expected))} hand")


class StepObject(StepField):
    """The share of found steps that name the right object. "unknown" earns half."""

    name = "step_object"
    field = "object"
    question_type = SAME_OBJECT

    def get_value(self, step: Step) -> str:
        return "" if step.object == UNKNOWN else step.object

    def compare_values(self, expected: Step, actual: Step) -> bool | None:
        return compare_texts(expected.object, actual.object)

    def get_question_data(self, expected: Step, actual: Step) -> dict[str, Any]:
        return {"true_object": expected.object, "given_object": actual.object}

    def describe_claim(self, expected: Step, actual: Step) -> str:
        return Message(t"“{actual.object}” means “{expected.object}”")


class StepCount(StepMetric):
    """The base of the metrics that count unpaired steps."""

    high = None
    lower_is_better = True

    threshold: float | None = 0.0

    def build_count_score(self, steps: StepComparison, category: str, unpaired: list[Step]) -> Score:
        undecided = steps.alignment.undecided
        names = format_truncated_list([format_step(step) for step in unpaired])
        if not unpaired:
            reason = (
                Message(t"No step is proven to be {category}.") if undecided else Message(t"No step is {category}.")
            )
        elif undecided:
            reason = Message(t"At least {len(unpaired)} {category}, probably: {names}.")
        else:
            reason = Message(t"{Message(category.capitalize())}: {names}.")
        reason += steps.describe_undecided(undecided)
        score = build_bounded_score(self, float(len(unpaired) + len(undecided)), float(len(unpaired)), reason)
        score.verdicts = steps.list_rejections()
        return score


class StepsMissing(StepCount):
    """How many true steps the answer leaves out. A step at the wrong time is not missing."""

    name = "steps_missing"

    def get_unreadable_value(self, expected: list[Step]) -> float:
        return float(len(expected))

    def score_steps(self, steps: StepComparison) -> Score:
        return self.build_count_score(steps, Message("missing"), [steps.expected[i] for i in steps.alignment.missing])


class StepsInvented(StepCount):
    """How many of the answer's steps stand for no true step. A step given twice counts once here."""

    name = "steps_invented"

    def score_steps(self, steps: StepComparison) -> Score:
        return self.build_count_score(steps, Message("invented"), [steps.actual[j] for j in steps.alignment.invented])


def _get_texts(step: Step) -> dict[str, Any]:
    return omit_empty_fields(title=step.title, description=step.description, action=step.action)


def _describe_pair(expected: Step, actual: Step) -> str:
    if compare_texts(expected.title, actual.title):
        return Message(t"“{actual.description}” means “{expected.description}”")
    return Message(t"“{actual.title}” means “{expected.title}”")


def _compute_f1(steps: StepComparison, match_count: int) -> float:
    step_count = len(steps.expected) + len(steps.actual)
    return 2 * match_count / step_count if step_count else 1.0
