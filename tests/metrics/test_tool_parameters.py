import pytest
from support.calls import build_tool_call, build_turn_with_calls, score_calls

from shinsa.core import Case, ShinsaError, Status, Verdict
from shinsa.metrics.tools import argument_matchers
from shinsa.metrics.tools.parameters import ToolParameterMatch


def score_argument(matcher, expected, actual):
    metric = ToolParameterMatch(args_matcher={"per_arg_matchers": {"x": matcher}})
    return score_calls(metric, [build_tool_call("f", x=expected)], [build_tool_call("f", x=actual)]).value


@pytest.mark.parametrize(
    ("matcher", "expected", "accepted", "rejected"),
    [
        ("exact", {"a": [2]}, {"a": [2.0]}, {"a": ["2"]}),
        ("casefold", "Tokyo", " TOKYO ", "Kyoto"),
        ("whitespace", "SELECT a, b FROM t WHERE x = 1", "SELECT a,b\n FROM t WHERE x=1", "SELECT a,b FROMt WHERE x=1"),
        ("contains", "AI", "AI news", "ai news"),
        ("regex", r"\d{4}-06-\d\d", "2025-06-10", "2025-06-101"),
        ({"type": "regex", "pattern": r"\d+"}, "any", 12, "x12"),
        ({"type": "numeric", "tolerance": 0.1}, 1.0, 1.1, True),
        ({"type": "numeric", "tolerance": 1}, 10**400, 10**400 + 1, 1.0),
        ("subset", {"a": [1, {"b": 2}]}, {"a": [{"b": 2, "c": 3}, 0, 1], "z": 0}, {"a": [1, {"b": 3}]}),
        ("unordered", [1, 1, 2], [2, 1, 1], [1, 1, 2, 2]),
    ],
)
def test_matchers(matcher, expected, accepted, rejected):
    assert score_argument(matcher, expected, accepted) == 1
    assert score_argument(matcher, expected, rejected) == 0


def test_regex_timeout_is_an_error(monkeypatch):
    monkeypatch.setattr(argument_matchers, "_REGEX_TIMEOUT_SECONDS", 0.02)
    with pytest.raises(ShinsaError, match="took more than"):
        score_argument("regex", r"(a|a|aa)+\1", "a" * 80 + "b")


def test_forbidden_extra_argument_is_reported():
    calls = [build_tool_call("f", x=1)], [build_tool_call("f", x=1, y=2)]
    assert score_calls(ToolParameterMatch(), *calls).value == 1
    score = score_calls(ToolParameterMatch(args_matcher={"allow_extra_args": False}), *calls)
    assert (score.value, score.reason) == (0.5, "Step 1 (f): args.y was not expected, got 2.")


def build_semantic_metric(match_type="IN_ORDER", **options):
    matcher = {"type": "semantic", "model": "openai/scripted", **options}
    return ToolParameterMatch(match_type=match_type, args_matcher={"default_matcher": matcher})


@pytest.mark.parametrize(("match_type", "value"), [("IN_ORDER", 0.5), ("EXACT", 0.5), ("ANY_ORDER", 1)])
def test_semantic_matcher_builds_one_question_per_unequal_pair(match_type, value):
    expected = [build_tool_call("s", q="東京", n=1), build_tool_call("s", q="京都", n=1)]
    actual = [build_tool_call("s", q="Kyoto", n=1), build_tool_call("s", q="Tokyo", n=1)]
    case = Case("c", [build_turn_with_calls(expected, actual), build_turn_with_calls(expected, actual)])
    metric = build_semantic_metric(match_type, criteria="Same city.")
    questions = metric.build_checks(case)
    pairs = [(question.data["expected"], question.data["actual"]) for question in questions]
    assert len(pairs) == len(set(pairs)) <= 4
    assert {question.data["criteria"] for question in questions} == {"Same city."}
    equivalent_pairs = {("東京", "Tokyo"), ("京都", "Kyoto")}
    verdicts = [
        Verdict(question.id, question.text, float(pair in equivalent_pairs))
        for question, pair in zip(questions, pairs, strict=True)
    ]
    assert metric.compute_score(case, verdicts).value == value


def test_semantic_without_a_verdict_is_an_error():
    case = Case("c", [build_turn_with_calls([build_tool_call("s", q="a")], [build_tool_call("s", q="b")])])
    score = build_semantic_metric().compute_score(case, [Verdict("argument_1", "argument q of s", error="timed out")])
    assert (score.status, score.value) == (Status.ERROR, None)
    assert "timed out" in score.reason


def test_judge_assigned_later_survives_serialization():
    metric = build_semantic_metric(generate_content_config={"maxOutputTokens": 9})
    metric.list_required_judges()[0].judge_model = "openai/other"
    model = ToolParameterMatch(**metric.model_dump()).list_required_judges()[0].build_model_spec()
    assert (model.name, model.settings) == ("openai/other", {"max_output_tokens": 9})
    assert ToolParameterMatch().list_required_judges() == []
