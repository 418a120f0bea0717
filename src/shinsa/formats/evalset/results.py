"""Reads ADK's `*.evalset_result.json` as recorded cases, for rescoring."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import msgspec
from msgspec.structs import replace

from shinsa.core import Case, Config, Criterion, InputError, Message, Repeats, Rule, Suite, Turn, separate_reasoning
from shinsa.formats.evalset.config import remove_adk_defaults
from shinsa.formats.evalset.export import EXTENSION_KEY, EXTENSION_TURN_FIELDS, write_results
from shinsa.formats.evalset.turns import read_invocation, read_recorded_case
from shinsa.formats.fields import Fields, read_fields, snake_case
from shinsa.formats.imports import is_local_code
from shinsa.formats.jsonfile import parse_json
from shinsa.formats.messages import genai
from shinsa.formats.messages.adk_turns import EventReader
from shinsa.formats.messages.finish_reasons import read_finish_reason

__all__ = ["SUFFIX", "check_trusted", "is_results", "read_results", "write_results"]

SUFFIX = ".evalset_result.json"

_FAILED = (2, "FAILED")
_PASS_K = re.compile(r"pass([@^])(\d+)")


def is_results(data: Any) -> bool:
    if isinstance(data, str):
        return "eval_case_results" in data or "evalCaseResults" in data
    return isinstance(data, dict) and bool(data.keys() & {"eval_case_results", "evalCaseResults"})


def read_results(data: Any, source: str) -> Suite:
    """Returns the recorded cases and the criteria that scored them. Repeats of a case share its id."""
    fields = read_fields(parse_json(data, source) if isinstance(data, str) else data, source)
    results = [read_fields(result, location) for result, location in fields.iter_items("eval_case_results")]
    if not results:
        raise InputError(Message(t"{source}: contains no results, so there is nothing to score."))
    results.sort(key=lambda result: result.get("repetition_index", int) or 0)
    suite = Suite(fields.require("eval_set_id", str), [_read_case_result(result) for result in results])
    if EXTENSION_KEY in fields:
        suite.config = _convert_record(
            fields.require(EXTENSION_KEY, dict).get("config"), Config, fields.locate(EXTENSION_KEY)
        )
    elif criteria := _read_criteria(results):
        suite.config = Config(criteria, _read_repeats(fields, suite))
        if not any(turn.calls_implied for case in suite.cases for turn in case.turns):
            suite.notes.append(Message(t"{source}: ADK's results do not contain the plan of a simulated conversation."))
    if suite.config and suite.config.repeats:
        suite.config.repeats.count = max(Counter(case.id for case in suite.cases).values())
    return suite


def check_trusted(config: Config, source: Path) -> None:
    """Raises InputError if `config` names external code or a remote endpoint. Result files are untrusted input."""
    hint = Message(
        "A results file is not trusted to select code or endpoints. Pass the criteria with --config_file_path."
    )
    functions = [criterion.function for criterion in config.criteria or () if criterion.function]
    functions += [method.function for method in (config.repeats or Repeats()).custom_methods.values()]
    for function in functions:
        if not is_local_code(function):
            raise InputError(
                Message(t"{source}: was scored by {function}, which is not in the working directory. {hint}")
            )
    for criterion in config.criteria or ():
        for url in _iter_base_urls(criterion.options):
            if not _is_loopback(url):
                raise InputError(Message(t"{source}: {criterion.name} was judged by the server at {url}. {hint}"))


def _iter_base_urls(options: Any) -> Iterator[str]:
    if isinstance(options, dict):
        yield from (str(value) for key, value in options.items() if snake_case(key) == "base_url" and value)
        options = list(options.values())
    for item in options if isinstance(options, list) else ():
        yield from _iter_base_urls(item)


def _is_loopback(url: str) -> bool:
    try:
        return "@" not in url and urlsplit(url).hostname in ("localhost", "127.0.0.1", "::1")
    except ValueError:
        return False


def _convert_record[T](data: Any, record_type: type[T], location: str) -> T:
    try:
        return msgspec.convert(data, record_type, str_keys=True)
    except msgspec.ValidationError as error:
        raise InputError(Message(t"{location}: {error}")) from None


def _read_case_result(result: Fields) -> Case:
    turns = [read_fields(turn, location) for turn, location in result.iter_items("eval_metric_result_per_invocation")]
    actual = [turn.require("actual_invocation", dict) for turn in turns]
    expected = [turn.values["expected_invocation"] for turn in turns if "expected_invocation" in turn]
    case = read_recorded_case(result.require("eval_id", str), expected, actual, result.location)
    session = read_fields(result.values.get("session_details", {}), result.locate("session_details"))
    state = session.get("state", dict)
    # ADK's evaluator adds this internal key to the state.
    case.state = state and {key: value for key, value in state.items() if key != "__llm_request_key__"}
    if EXTENSION_KEY in result:
        return _merge_extension(case, read_fields(result.values[EXTENSION_KEY], result.locate(EXTENSION_KEY)))

    events = [(read_fields(event, location), event) for event, location in session.iter_items("events")]
    errors = {
        fields.get("invocation_id", str): error for fields, event in events if (error := genai.get_event_error(event))
    }
    finish_reasons = {
        fields.get("invocation_id", str): read_finish_reason(fields.values)
        for fields, _ in events
        if fields.values.keys() & {"content", "finish_reason", "error_code"}
    }
    for actual_turn in case.turns:
        if actual_turn.id:
            actual_turn.finish_reason = finish_reasons.get(actual_turn.id)
    _join_parallel_answers(case, [fields for fields, _ in events])
    has_metrics = any(turn.values.get("eval_metric_results") for turn in turns)
    has_metrics = has_metrics or bool(result.values.get("overall_eval_metric_results"))
    if not has_metrics and result.values.get("final_eval_status") in _FAILED:
        case.turns = case.turns or _read_session_turns([fields for fields, _ in events])
        case.error = next(reversed(errors.values()), Message("the agent failed, and ADK recorded no cause"))
    elif not turns:
        case.fault = Message("no turns were recorded")
    else:
        case.error = next((errors[turn.id] for turn in case.turns if turn.id in errors and not turn.response), None)
    return case


def _join_parallel_answers(case: Case, events: list[Fields]) -> None:
    """Reads each turn that ends in parallel branches from the session. An invocation has only the last answer."""
    events_by_turn: dict[str | None, list[Fields]] = defaultdict(list)
    for event in events:
        events_by_turn[event.get("invocation_id", str)].append(event)
    for turn in case.turns:
        turn_events = events_by_turn[turn.id] if turn.id else []
        if len({event.get("branch", str) for event in turn_events} - {None}) < 2:
            continue
        reader = EventReader(joined := Turn(), case.agents)
        for event in turn_events:
            reader.add(event.values, event.location)
        reader.finish()
        if reader.failure or reader.answer_count > 1:
            separate_reasoning(joined)
            for name in ("response", "response_media", "author", "events", "finish_reason", "reasoning"):
                setattr(turn, name, getattr(joined, name))
            turn.calls_unknown = False


def _read_session_turns(events: list[Fields]) -> list[Turn]:
    """Reconstructs the turns of a crashed run, which has session events but no invocations."""
    readers: list[EventReader] = []
    for event in events:
        if event.get("author", str) == "user" and "content" in event:
            readers.append(EventReader(genai.read_message(event.values["content"], event.locate("content"))))
        elif readers:
            readers[-1].add(event.values, event.location)
    for reader in readers:
        reader.finish()
    return [reader.turn for reader in readers]


def _merge_extension(recorded: Case, extension: Fields) -> Case:
    """Merges `recorded` with the data that `write_results` stored under `EXTENSION_KEY`."""
    case = _convert_record(extension.require("case", dict), Case, extension.location)
    if len(case.turns) != len(recorded.turns):
        raise InputError(
            Message(
                t"{extension.location}: describes {len(case.turns)} turns, but {len(recorded.turns)} were recorded."
            )
        )
    case.turns = [
        replace(
            turn,
            references=turn.references + extra.references,
            **{name: getattr(extra, name) for name in EXTENSION_TURN_FIELDS},
        )
        for turn, extra in zip(recorded.turns, case.turns, strict=True)
    ]
    case.history = [
        read_invocation(turn, location, recorded=True) for turn, location in extension.iter_items("history")
    ]
    case.state = recorded.state
    return case


def _read_criteria(results: list[Fields]) -> list[Criterion]:
    """Skips metrics without a threshold, which are the always-reported values."""
    criteria: dict[str, Criterion] = {}
    for metric in (
        read_fields(*item) for result in results for item in result.iter_items("overall_eval_metric_results")
    ):
        name = metric.require("metric_name", str)
        options = metric.get("criterion", dict) or {"threshold": metric.get("threshold", float)}
        if name not in criteria and options.get("threshold") is not None:
            criteria[name] = Criterion(name, remove_adk_defaults(options), metric.get("custom_function_path", str))
    return list(criteria.values())


def _read_repeats(fields: Fields, suite: Suite) -> Repeats | None:
    summary = next((read_fields(*item) for item in fields.iter_items("multi_run_case_summaries")), None)
    if summary is None:
        return None
    repeats = Repeats(max_crashed=summary.get("max_crashed_runs", int) or 0)
    methods = [
        (name, read_fields(item, summary.locate(name)))
        for name, item in (summary.get("metric_methods", dict) or {}).items()
    ]
    for metric, method in [*methods, *((None, read_fields(*item)) for item in summary.iter_items("cross_run_results"))]:
        name, threshold = method.require("name", str), method.get("threshold", float)
        if pass_k := _PASS_K.fullmatch(name):
            rule = Rule("pass_at_k" if pass_k[1] == "@" else "pass_hat_k", threshold, int(pass_k[2]))
        elif name == "mean_over_invocations" or threshold is None:
            continue
        elif name in ("mean_of_runs", "min_over_runs", "pass_rate"):
            rule = Rule(name, threshold if name == "pass_rate" else None)
        else:
            suite.notes.append(
                Message(t"{fields.location}: the custom method {name} is not recorded. Pass the config to use it.")
            )
            continue
        if metric:
            repeats.scoring_by_metric[metric] = rule
        else:
            repeats.criteria.append(rule)
    return repeats
