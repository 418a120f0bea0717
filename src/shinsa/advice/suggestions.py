"""The advice for a run: causes of failure by descending weight, each with a suggested fix."""

from collections import Counter
from collections.abc import Sequence

from shinsa.advice.causes import WEIGHTS, Cause, CauseExample, compute_weight, find_causes
from shinsa.advice.fixes import suggest_fix
from shinsa.comparison.analysis import Comparison
from shinsa.core import (
    AgentInfo,
    CaseResult,
    Edit,
    Importance,
    Message,
    Outcome,
    Record,
    RunRecord,
    Spend,
    gettext_noop,
    to_json,
)


class Suggestion(Record):
    """One or more causes, with an edit or advice that may remove them."""

    title: Message
    causes: list[Cause]
    edit: Edit | None
    advice: Message | None
    by_judge: bool = False

    @property
    def importance(self) -> Importance:
        return max((cause.importance for cause in self.causes), key=WEIGHTS.__getitem__)

    @property
    def metrics(self) -> list[str]:
        return list(dict.fromkeys(name for cause in self.causes for name in cause.metrics))

    @property
    def examples(self) -> list[CauseExample]:
        """One for each case."""
        examples_by_case: dict[tuple[str, str], CauseExample] = {}
        for example in (example for cause in self.causes for example in cause.examples):
            examples_by_case.setdefault((example.suite, example.case.id), example)
        return list(examples_by_case.values())


class Advice(Record):
    """The suggestions for one run and, if they were tested on `held_out`, the resulting comparison (`trial`)."""

    run: RunRecord
    case_count: int
    """The number of cases analyzed."""
    failed_count: int
    agents: list[AgentInfo]
    suggestions: list[Suggestion]
    gaps: list[Suggestion]
    """Requirements that the agent's tools cannot meet. No edit fixes these."""
    notes: list[Message]
    judge: str | None = None
    spend: list[Spend] = []
    held_out: list[CaseResult] = []
    trial: Comparison | None = None

    @property
    def edits(self) -> list[Edit]:
        return [suggestion.edit for suggestion in self.suggestions if suggestion.edit]


def sort_by_weight(suggestions: Sequence[Suggestion]) -> list[Suggestion]:
    return sorted(suggestions, key=lambda suggestion: -compute_weight(suggestion.importance, len(suggestion.examples)))


def advise_by_rule(run: RunRecord, results: Sequence[CaseResult]) -> Advice:
    """Builds advice without a model from `results`, which are some or all of `run.results`."""
    agents = _select_most_frequent_agents(results)
    candidates = [Suggestion(cause.title, [cause], *suggest_fix(cause, agents)) for cause in find_causes(results)]
    gaps = [suggestion for suggestion in candidates if suggestion.causes[0].key.kind == "gap"]
    suggestions = [suggestion for suggestion in candidates if suggestion.causes[0].key.kind != "gap"]
    outcomes = Counter(result.status for result in results)
    notes = []
    if undecided_count := sum(result.is_undecided for result in results):
        message = gettext_noop(
            "Undecided cases may contain other failures: %(count)s. A judge or a review settles them."
        )
        notes.append(Message(message, {"count": f"{undecided_count:,}"}))
    if unscored_count := outcomes[Outcome.INCONCLUSIVE] - undecided_count:
        message = gettext_noop("Cases that could not be scored may contain other failures: %(count)s.")
        notes.append(Message(message, {"count": f"{unscored_count:,}"}))
    if suggestions and not any(agent.instruction or agent.tools for agent in agents):
        notes.append(Message(gettext_noop("The run recorded no instruction or tool, so there is no text to edit.")))
    return Advice(
        run=run,
        case_count=len(results),
        failed_count=outcomes[Outcome.FAILED],
        agents=agents,
        suggestions=suggestions,
        gaps=gaps,
        notes=notes,
    )


def _select_most_frequent_agents(results: Sequence[CaseResult]) -> list[AgentInfo]:
    """Returns the most frequent variant of each agent, since instructions can differ between cases."""
    counts: Counter[str] = Counter()
    variants_by_name: dict[str, dict[str, AgentInfo]] = {}
    for agent in (agent for result in results for agent in result.case.agents):
        counts[serialized := to_json(agent)] += 1
        variants_by_name.setdefault(agent.name, {}).setdefault(serialized, agent)
    return [variants[max(variants, key=counts.__getitem__)] for variants in variants_by_name.values()]
