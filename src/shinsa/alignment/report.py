"""Alignments and their validation as plain text."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from shinsa.alignment.validation import AgreementRate, MetricAlignment
from shinsa.core import Spend
from shinsa.core.alignment import Alignment, AlignmentVersion
from shinsa.report import numbers
from shinsa.report.cost import compute_total_cost
from shinsa.results.pages.explanations import truncate_line

MAX_EXAMPLE_WIDTH = 160


def format_metric_alignment(metric: str, result: MetricAlignment) -> Iterator[str]:
    yield f"{metric}: {result.message}"
    if validation := result.validation:
        yield "  Agreement with held-out labels:"
        yield f"    before  {_format_agreement(validation.before)}"
        yield f"    after   {_format_agreement(validation.after)}: {validation.fixed} fixed, {validation.broken} broken"
    if result.alignment:
        yield from format_guidelines(result.alignment)


def format_guidelines(alignment: Alignment) -> Iterator[str]:
    yield "  Guidelines:"
    yield from (f"    {number}. {text}" for number, text in enumerate(alignment.guidelines, 1))
    if alignment.examples:
        yield "  Examples:"
    for example in alignment.examples:
        note = f" ({truncate_line(example.note, MAX_EXAMPLE_WIDTH)})" if example.note else ""
        yield f"    {example.label}: {truncate_line(example.response, MAX_EXAMPLE_WIDTH)}{note}"


def format_version(version: AlignmentVersion, *, is_active: bool) -> str:
    alignment, created = version.alignment, datetime.fromtimestamp(version.created).astimezone()
    return (
        f"{alignment.metric} for {alignment.agent!r}, version {alignment.version}{' (active)' if is_active else ''}: "
        f"{numbers.pluralize(len(alignment.guidelines), 'guideline')}, {version.origin} from {version.source} by "
        f"{version.author} on {created:%Y-%m-%d %H:%M}"
    )


def format_cost(spend: Sequence[Spend]) -> str:
    total = compute_total_cost(list(spend))
    cost = numbers.format_dollars(total.cost or 0.0) if total.complete else "unknown"
    return f"Aligning on this run has taken {numbers.format_count(total.calls)} judge call(s). Cost: {cost}."


def _format_agreement(agreement: AgreementRate) -> str:
    return (
        f"{agreement.agreed} of {agreement.count}, {agreement.rate:.0%} "
        f"(95% interval {agreement.low:.0%}–{agreement.high:.0%})"
    )
