"""What `--dry-run` prints and writes."""

import msgspec
from rich.console import Console

from shinsa.core.messages import to_plain_text
from shinsa.engine.plan.estimate import RunEstimate
from shinsa.report import numbers
from shinsa.report.terminal import print_blocks, render_table, wrap_text


def encode_estimate(estimate: RunEstimate) -> bytes:
    bounds = {
        name: {
            "calls": cost_estimate.calls,
            "input_tokens": cost_estimate.usage.input,
            "output_tokens": cost_estimate.usage.output,
            "cost": cost_estimate.cost,
        }
        for name, cost_estimate in (("least", estimate.least), ("most", estimate.most))
    }
    document = {"cases": estimate.cases, "agent_runs": estimate.agent_runs, "cached_requests": estimate.cached_requests}
    return (
        msgspec.json.format(
            msgspec.json.encode(document | {"models": estimate.models, **bounds}, enc_hook=to_plain_text)
        )
        + b"\n"
    )


def print_estimate(console: Console, estimate: RunEstimate) -> None:
    heading = f"Dry run of {numbers.pluralize(estimate.cases, 'case')}: nothing was called or stored."
    notes = []
    if estimate.cached_requests:
        notes.append(f"The cache answers {numbers.pluralize(estimate.cached_requests, 'request')}.")
    if estimate.agent_runs:
        notes.append(
            f"The agent would run {numbers.pluralize(estimate.agent_runs, 'time')}. Its cost and a simulated user's "
            "are not counted, and the expected answers stand in for its own."
        )
    if not estimate.most.calls:
        print_blocks(console, wrap_text(console, " ".join([heading, "No judge call is needed.", *notes])))
        return
    if estimate.most.cost is None:
        notes.append("The judge's price is unknown. Give it as judge_model_options.price.")
    notes.append("A judge that thinks is billed for its thoughts too. --max-cost sets a cap.")
    rows = [
        [
            label,
            *map(numbers.format_count, (cost_estimate.calls, cost_estimate.usage.input, cost_estimate.usage.output)),
            _format_cost(cost_estimate.cost),
        ]
        for label, cost_estimate in (("If first votes agree", estimate.least), ("If none do", estimate.most))
    ]
    header = [", ".join(estimate.models), "Calls", "Tokens in", "Tokens out", "Cost"]
    print_blocks(
        console,
        wrap_text(console, heading),
        render_table(console.width, header, rows),
        wrap_text(console, " ".join(notes)),
    )


def _format_cost(amount: float | None) -> str:
    return "unknown" if amount is None else numbers.format_dollars(amount)
