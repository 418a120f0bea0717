"""The base classes of metrics.

    Metric                    computed in code
    └ JudgedMetric            requires a judge
      └ SeverityMetric        can tell material faults from minor ones
        └ OptionalJudgeMetric uses a judge only for what code cannot prove

For each case the engine calls `build_rubric_requests`, `build_checks` and `compute_score`, in that order.
"""

from collections.abc import Sequence
from typing import Any, ClassVar, Literal

from pydantic import ValidationError

from shinsa.core import Case, InputError, Message, MissingInput, NotApplicable, Score, Status, Verdict
from shinsa.core.messages import get_error_message
from shinsa.core.options import Options, format_validation_error
from shinsa.judge.options import JudgeOptions
from shinsa.judge.questions import JudgeSpec, Question, QuestionType, RubricRequest
from shinsa.judge.severity import build_screening_type


class Metric(Options):
    """The base class of metrics. A metric scores one case; the engine handles thresholds, errors and repeats.

    A subclass sets `name` and implements `compute_score`. Its fields are its options, and the first line of its
    docstring is its description.

    Args:
        threshold: The value that passes. With None, the metric only reports its value.
        **options: Values for the subclass's fields.

    Attributes:
        name: The name used in configs, on the command line and in results.
        version: Increment it when the same case would get a different score.
        low: The minimum value, or None if unbounded.
        high: The maximum value, or None if unbounded.
        lower_is_better: Whether `threshold` is a maximum instead of a minimum.
        unit: The unit that reports show after a value.
        compares_answers: Whether the metric compares the response with a reference.
        default_judge: The judge model when none is configured. Only ADK's criteria set it.

    Raises:
        InputError: An option is unknown or invalid.
    """

    name: ClassVar[str]
    version: ClassVar[int] = 1
    low: ClassVar[float | None] = 0.0
    high: ClassVar[float | None] = 1.0
    lower_is_better: ClassVar[bool] = False
    unit: ClassVar[str] = ""
    compares_answers: ClassVar[bool] = False
    default_judge: ClassVar[str | None] = None

    threshold: float | None = None
    """The value that passes; a subclass gives its default. With None the metric only reports."""

    def __init__(self, /, **options: Any) -> None:
        try:
            super().__init__(**options)
        except ValidationError as error:
            raise InputError(format_validation_error(error, self.name)) from None

    # Without this marker, pydantic would call `__init__` from `parse`, whose errors would lose their location.
    __init__.__pydantic_base_init__ = True  # type: ignore[attr-defined]

    @property
    def key(self) -> str:
        """The key of this metric's scores in a run's results."""
        return self.name

    @property
    def description(self) -> str:
        return Message((type(self).__doc__ or "").strip().partition("\n")[0])

    @property
    def bounds(self) -> tuple[float | None, float | None]:
        """`low` and `high`. Override it if the range depends on an option."""
        return self.low, self.high

    def validate_case(self, case: Case) -> None:
        """Raises InputError if `case` is invalid for this metric. It is called before the run starts."""

    def list_submetrics(self) -> list[Metric]:
        """Returns the metrics that are reported with this one, such as the axes of which it is the mean."""
        return []

    def list_required_judges(self) -> list[JudgeOptions]:
        """Returns the options of the judges that it requires. The engine sets any `judge_model` that is None."""
        return []

    def list_judge_options(self) -> list[JudgeOptions]:
        """Returns the options of all its judges, both required and optional."""
        return self.list_required_judges()

    @property
    def allows_minor_faults(self) -> bool:
        """Whether only material faults count against the threshold."""
        return False

    def build_rubric_requests(self, case: Case) -> list[RubricRequest]:
        """Returns requests for the rubrics that must be written before `build_checks` is called."""
        return []

    def build_checks(self, case: Case) -> Sequence[Verdict | Question]:
        """Returns a Verdict for each point that code has proved, and a Question for each that needs a judge."""
        return []

    def compute_score(self, case: Case, verdicts: Sequence[Verdict]) -> Score:
        """Scores the case, or raises NotApplicable. `verdicts` has one entry for each check, in the same order."""
        raise NotImplementedError

    def list_notes(self, cases: Sequence[Case]) -> list[str]:
        """Returns notes, shown once for the run, on how the metric interpreted `cases`."""
        return []


class JudgedMetric(Metric):
    """A metric that requires a judge model."""

    judge_model_options: JudgeOptions = JudgeOptions.model_construct()
    """The judge's model, endpoint and vote count. The default is the run's judge."""

    def list_required_judges(self) -> list[JudgeOptions]:
        return [self.judge_model_options]

    @property
    def judge_spec(self) -> JudgeSpec | None:
        """The judge to pass to each `Question`, or None if the run has none."""
        options = self.judge_model_options
        return options.build_judge_spec() if options.judge_model else None


class SeverityMetric(JudgedMetric):
    """A judged metric that can distinguish material faults from minor ones."""

    fail_on: Literal["threshold", "material_fault"] = "threshold"
    """With `material_fault`, only a confirmed fault that would stop the answer from shipping counts against the
    threshold. Minor faults become remarks. A run's default metrics use this."""

    @property
    def allows_minor_faults(self) -> bool:
        return self.fail_on == "material_fault"

    def get_question_type(self, question_type: QuestionType) -> QuestionType:
        """Returns `question_type`, with the verdicts `minor` and `unsure` added if only material faults fail."""
        return build_screening_type(question_type) if self.allows_minor_faults else question_type


class OptionalJudgeMetric(SeverityMetric):
    """A metric that proves what it can in code. A judge, if the run has one, answers its remaining questions."""

    def list_required_judges(self) -> list[JudgeOptions]:
        return [self.judge_model_options] if self.judge_model_options.judge_model else []

    def list_judge_options(self) -> list[JudgeOptions]:
        return [self.judge_model_options]

    @property
    def allows_minor_faults(self) -> bool:
        return super().allows_minor_faults and bool(self.list_required_judges())


def build_skipped_score(cause: NotApplicable) -> Score:
    return Score(reason=get_error_message(cause), status=Status.SKIPPED, missing_input=isinstance(cause, MissingInput))


def build_missing_input_error(case: Case, input_name: str) -> NotApplicable:
    """Returns the exception for a missing input. For a simulated conversation it is not a `MissingInput`."""
    if case.scenario:
        return NotApplicable(Message(t"a simulated conversation has no {input_name}"))
    return MissingInput(Message(t"no {input_name}"))
