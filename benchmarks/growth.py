"""Measures how each metric's CPU time and judge input grow when one dimension of a case is ten times as large.

    python benchmarks/growth.py [--size N] [--metric NAME]... [--dimension NAME]... [--all]

Prints the ratios above the limit, or all of them, and exits with 1 if there is one. No model is called: the judge is
scripted to pass every question, and its input is the characters of the first request for each group of questions.
"""

import argparse
import gc
import random
import sys
import time
from collections.abc import Callable

from shinsa.core import AgentInfo, Case, Event, NotApplicable, Rubric, ShinsaError, Tool, ToolCall, Turn
from shinsa.judge.judge import QuestionPlan
from shinsa.judge.options import JudgeOptions
from shinsa.judge.requests import Vote
from shinsa.metrics.base import JudgedMetric, Metric
from shinsa.metrics.registry import METRICS
from shinsa.metrics.rubrics.adaptive import AdaptiveMetric

MAX_RATIO = 20
MIN_SECONDS = 0.01
"""A larger case that takes less CPU time than this is too fast to give a meaningful ratio."""
RUBRIC_GROUP = "generated"
"""Adaptive metrics get their rubrics from the case, as if a model had written them."""
REQUIRED_OPTIONS = {"trajectory_single_tool_use": {"tool_name": "book_hotel"}}


def build_text(sentence_count: int, offset: int = 0) -> str:
    return "\n".join(f"Room {i} costs {1000 + 7 * i + offset * (i % 2)} yen a night." for i in range(sentence_count))


def build_turn(answer: int = 2, reference: int = 2, calls: int = 2, arguments: int = 1, start: int = 0) -> Turn:
    """Half of the calls differ from the expected ones, which are shuffled."""
    generator = random.Random(0)
    actual, expected = [], []
    for i in range(start, start + calls):
        args = {"city": generator.choice("ABCDEFGH"), "rooms": list(range(arguments))}
        args |= {f"option_{number}": number for number in range(arguments)}
        actual.append(ToolCall("book_hotel", args | {"nights": i}, result={"status": "ok"}, answered=True))
        changes = {"nights": i + 10**6, "rooms": list(reversed(range(arguments)))} if i % 2 else {"nights": i}
        expected.append(ToolCall("book_hotel", args | changes))
    generator.shuffle(expected)
    return Turn(
        f"What do the rooms cost on day {start}?",
        references=[build_text(reference, offset=1)],
        expected_calls=expected,
        response=build_text(answer),
        events=[Event(calls=[call]) for call in actual],
    )


def build_steps(count: int, delay: float) -> list[dict[str, object]]:
    """Every other step is late by `delay` seconds and reworded, unless `delay` is 0."""
    return [
        {
            "start": 10 * i + delay * (i % 2),
            "end": 10 * i + 8 + delay * (i % 2),
            "title": f"{'Fasten' if delay and i % 4 == 1 else 'Tighten'} bolt {i}",
        }
        for i in range(count)
    ]


def build_case(*turns: Turn, context: int = 2, rubrics: int = 2, steps: int = 0) -> Case:
    return Case(
        "case",
        list(turns) or [build_turn()],
        context=[build_text(context)],
        rubrics=[
            Rubric(f"{group}{i}", f"The answer gives the price of room {i}.", group=group)
            for group in (None, RUBRIC_GROUP)
            for i in range(rubrics)
        ],
        agents=[AgentInfo("agent", "Book hotels.", tools=[Tool("book_hotel")])],
        columns={"reference_steps": build_steps(steps, 0), "steps": build_steps(steps, 5)} if steps else {},
    )


def build_parallel_case(size: int) -> Case:
    turn = build_turn(calls=size)
    turn.events = [Event(calls=turn.calls)]
    return build_case(turn)


DIMENSIONS: dict[str, Callable[[int], Case]] = {
    "answer": lambda size: build_case(build_turn(answer=size)),
    "reference": lambda size: build_case(build_turn(reference=size)),
    "context": lambda size: build_case(context=size),
    "all_text": lambda size: build_case(build_turn(answer=size, reference=size), context=size),
    "calls": lambda size: build_case(build_turn(calls=size)),
    "parallel_calls": build_parallel_case,
    "turns": lambda size: build_case(*(build_turn(start=2 * i) for i in range(size // 5))),
    "arguments": lambda size: build_case(build_turn(arguments=size)),
    "rubrics": lambda size: build_case(rubrics=size),
    "steps": lambda size: build_case(steps=size // 2),
}


def list_metrics(names: list[str]) -> list[tuple[str, Metric]]:
    """Returns each metric with a label. One whose judge is optional appears with and without a judge."""
    metrics = []
    for name in names or METRICS.list_names():
        metric_class = METRICS.get_plugin(name)
        metric = metric_class(**REQUIRED_OPTIONS.get(name, {}))
        if not metric.list_required_judges():
            metrics.append((name, metric))
        if issubclass(metric_class, JudgedMetric):
            group = {"rubric_group_name": RUBRIC_GROUP} if issubclass(metric_class, AdaptiveMetric) else {}
            judge = JudgeOptions(judge_model="scripted")
            metrics.append((f"{name} (judged)", metric_class(judge_model_options=judge, **group)))
    return metrics


def score_case(metric: Metric, case: Case) -> int:
    """Scores `case` and returns the number of characters that the judge would receive."""
    plan = QuestionPlan(case, {metric.key: metric.build_checks(case)})
    character_count = 0
    for group in plan.groups:
        prompt = group.build_request(group.members).prompt
        character_count += len(prompt.system) + sum(len(part) for part in prompt.parts if isinstance(part, str))
        for member in group.members:
            vote = Vote(next(iter(member.question.question_type.values)), "", "")
            for question_votes in (member, *member.sentences):
                question_votes.add_votes([vote])
    metric.compute_score(case, plan.build_verdicts()[metric.key])
    return character_count


def measure_case(metric: Metric, case: Case) -> tuple[float, int]:
    """Returns the CPU seconds and the judge input. The first run pays for imports and fills caches."""
    durations = []
    for _ in range(3):
        start = time.process_time()
        character_count = score_case(metric, case)
        durations.append(time.process_time() - start)
        if len(durations) == 2 and min(durations) > 0.2:
            break
    return min(durations), character_count


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--size", type=int, default=100, help="the smaller size; it has a fifth as many turns")
    parser.add_argument("--metric", action="append", default=[])
    parser.add_argument("--dimension", action="append", choices=DIMENSIONS)
    parser.add_argument("--all", action="store_true", help="also print the ratios within the limit")
    options = parser.parse_args()
    gc.disable()
    metrics = list_metrics(options.metric)
    excess_count = measured_count = 0
    print(f"{'dimension':16}{'metric':56}{'CPU':>7}{'seconds':>9}{'judge input':>13}")
    for dimension in options.dimension or DIMENSIONS:
        cases = [DIMENSIONS[dimension](size) for size in (options.size, 10 * options.size)]
        for label, metric in metrics:
            try:
                (small_seconds, small_input), (seconds, large_input) = (measure_case(metric, case) for case in cases)
            except NotApplicable:
                continue
            except ShinsaError as error:
                print(f"{dimension:16}{label:56}refused: {error}")
                continue
            cpu_ratio, input_ratio = seconds / small_seconds, large_input / (small_input or 1)
            is_excessive = input_ratio > MAX_RATIO or (cpu_ratio > MAX_RATIO and seconds > MIN_SECONDS)
            measured_count += 1
            excess_count += is_excessive
            if is_excessive or options.all:
                print(f"{dimension:16}{label:56}{cpu_ratio:6.1f}x{seconds:9.3f}{input_ratio:12.1f}x", flush=True)
            gc.collect(1)
    print(f"{excess_count} of {measured_count} measurements are above {MAX_RATIO}x.")
    return int(excess_count > 0)


if __name__ == "__main__":
    sys.exit(main())
