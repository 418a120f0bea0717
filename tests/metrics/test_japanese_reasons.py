"""Built-in metrics write every reason as a message. All data here is Japanese, so any English left is Shinsa's."""

import json
import re

import pytest
from support.judging import run_cli, write_rows

import shinsa
from shinsa.core import (
    AgentInfo,
    Case,
    Event,
    Message,
    MetricInfo,
    NotApplicable,
    Rubric,
    Scenario,
    Score,
    Status,
    Tool,
    ToolCall,
    Turn,
    Usage,
    Verdict,
)
from shinsa.core.messages import localize
from shinsa.engine.scoring import _compute_score
from shinsa.metrics.base import build_skipped_score
from shinsa.metrics.checks.check import KINDS, parse_check
from shinsa.metrics.registry import METRICS
from shinsa.report.html import load_translations
from shinsa.store.blobs import Codec
from shinsa.store.messages import decode_text_column, encode_text_column

JUDGE_REASON = "台本どおりの判定です。"
# Keys of the data and of the options, which a translation quotes.
IDENTIFIER = re.compile(r"\w*_\w*|`\w+`|\b(args|name|state|gram|true|null)\b", re.ASCII)
REFERENCE = "東京行きは12,000円です。"
STEPS = [
    {"start": 0, "end": 2, "title": "部品を取る", "hand": "right", "object": "赤い部品"},
    {"start": 2, "end": 5, "title": "ねじを締める", "hand": "left", "object": "ねじ"},
]
WRONG_STEPS = [STEPS[1] | {"start": 0, "end": 2}, STEPS[0] | {"start": 2, "end": 5}, STEPS[0] | {"title": "掃除"}]
RUBRICS = [Rubric("一", "丁寧である。", must_pass=True), Rubric("二", "短い。", check={"kind": "lines", "at_most": 1})]


def build_turn(response, *calls, reference=REFERENCE):
    return Turn(
        "東京行きの料金は？",
        references=[reference],
        expected_calls=[ToolCall("get_fare", {"行先": "東京"}), ToolCall("book_seat", {"枚数": 1})],
        events=[Event(calls=[call], usage=Usage(3, 4)) for call in calls],
        response=response,
        duration=1.5,
    )


def build_cases():
    lookup = ToolCall("get_fare", {"行先": "東京"}, result={"料金": 12000}, answered=True)
    right = build_turn(REFERENCE, lookup, ToolCall("book_seat", {"枚数": 1}))
    wrong = build_turn(
        "大阪行きは9,800円です。\n雨が降ります。", ToolCall("book_seat", {"枚数": 2, "席": "窓"}), lookup
    )
    fields = {
        "context": [REFERENCE],
        "rubrics": RUBRICS,
        "agents": [AgentInfo("案内", tools=[Tool("get_fare"), Tool("book_seat")])],
        "expected_state": {"予約": 1},
    }
    yield Case("right", [right], state={"予約": 1}, **fields)
    yield Case("wrong", [wrong], state={"予約": 2}, **fields)
    yield Case("conversation", [right, wrong, build_turn("")], **fields)
    yield Case("simulated", [right, wrong], scenario=Scenario("料金は？", "予約する"), **fields)
    yield Case("bare", [Turn("質問", response="回答")])
    for reference, response in [
        ("はい", "いいえ"),
        ("42", "答えは42ですが、43かもしれません。"),
        ("京都", "京都ではなく奈良です。"),
        ('{"数": [1, 2], "色": "赤"}', '{"数": [2, 1]}'),
        ("2026年1月5日", "2026年1月5日（金）です。"),
    ]:
        yield Case("answer", [build_turn(response, lookup, reference=reference)], **fields)
    swapped_hands = [STEPS[0] | {"hand": "left", "object": "青い部品"}, STEPS[1] | {"hand": "unknown", "object": "棒"}]
    for steps in (STEPS, WRONG_STEPS, swapped_hands, STEPS[:1], "不明"):
        response = json.dumps(steps, ensure_ascii=False)
        yield Case("steps", [Turn("手順", response=response)], columns={"reference_steps": STEPS})


def score_with_scripted_verdicts(metric, case, value):
    """Answers each question with `value`, or leaves it to its fallback if `value` is None."""
    try:
        verdicts = []
        for check in metric.build_checks(case):
            if not isinstance(check, Verdict):
                if value is None:
                    check = check.resolve_without_judge()
                else:
                    label = min(check.question_type.values, key=lambda k: abs(check.question_type.values[k] - value))
                    check = Verdict(check.id, check.text, value, label, JUDGE_REASON, check.turn, rubric=check.rubric)
            verdicts.append(check)
        return _compute_score(metric, case, verdicts)
    except NotApplicable as cause:
        return build_skipped_score(cause)


def iter_reasons(score):
    yield from (score.reason, *score.remarks, *(verdict.reason for verdict in score.verdicts))
    for turn in score.turns:
        yield from iter_reasons(turn)


def translate(text):
    return localize(text, load_translations("ja").gettext)


def list_english_words(text):
    return re.findall(r"[A-Za-z][a-z]+\b", IDENTIFIER.sub("", translate(text)), re.ASCII)


@pytest.mark.parametrize("name", METRICS.list_names())
def test_reasons_of_builtin_metric_are_japanese_messages(name):
    metric_class = METRICS.get_plugin(name)
    options = {"tool_name": "get_fare", "judge_model_options": {"judge_model": "openai/scripted"}}
    metric = metric_class(**{key: value for key, value in options.items() if key in metric_class.model_fields})
    values = (1.0, 0.0, None)
    scores = [score_with_scripted_verdicts(metric, case, value) for case in build_cases() for value in values]
    reasons = {reason for score in scores for reason in iter_reasons(score)} - {"", JUDGE_REASON}
    assert reasons
    assert [reason for reason in reasons if not isinstance(reason, Message)] == []
    assert [translate(reason) for reason in reasons if list_english_words(reason)] == []


@pytest.mark.parametrize("kind", KINDS)
def test_reasons_of_rubric_check_are_japanese(kind):
    variants = [{}, {"at_least": 2}, {"values": ["東京"]}, {"values": ["東京"], "at_most": 0}, {"values": ["kanji"]}]
    reasons = []
    for options in variants:
        try:
            check = parse_check({"kind": kind, **options})
        except shinsa.InputError:
            continue
        reasons += [check.run(case, None)[1] for case in build_cases() if case.id in ("right", "wrong")]
    assert reasons
    assert [translate(r) for r in reasons if set(list_english_words(r)) - {"kanji"} and kind != "json"] == []


def test_stored_run_shows_reasons_in_the_language_of_each_report(tmp_path):
    def check_tone(response):
        return Score(0.0, "The answer is empty.", Status.FAILED)

    rows = [{"prompt": "質問", "response": "<b>%(x)s</b>", "reference": "東京"}]
    run = shinsa.load_run(shinsa.evaluate(rows, metrics=["exact_match", check_tone]).id)
    english = 'They differ at character 1: expected "東京", got "<b>%(x)s</b>".'
    exported = run.to_dict()["cases"][0]["scores"]["exact_match"]["reason"]
    assert exported == english and type(exported) is str
    assert "They differ at character 1" in run.to_html("en")
    page = run.to_html("ja")
    assert "1文字目から異なります" in page and "回答が正解と一字一句同じか" in page
    assert "<b>%(x)s" not in page and "&lt;b&gt;%(x)s" in page
    assert "The answer is empty." in page, "a custom metric's plain string is not translated"


def test_json_report_has_english_reasons(tmp_path):
    data = write_rows(tmp_path / "rows.jsonl", [{"prompt": "質問", "response": "東京", "reference": "東京"}])
    assert run_cli("score", data, "--metric", "exact_match", "--json", tmp_path / "run.json").exit_code == 0
    score = json.loads((tmp_path / "run.json").read_text())["cases"][0]["scores"]["exact_match"]
    assert score["reason"] == "The answer equals the reference."


def test_records_of_an_earlier_release_load_with_plain_reasons_and_translated_descriptions(tmp_path):
    codec = Codec(tmp_path)
    assert translate(codec.load('{"reason": "The answer is empty."}', Score).reason) == "The answer is empty."
    info = codec.load('{"name": "m", "description": "Tool calls in a turn.", "unit": "calls"}', MetricInfo)
    assert (translate(info.description), translate(info.unit)) == ("1ターンあたりのツール呼び出し回数。", "回")


def test_message_outside_a_text_field_is_stored_as_english(tmp_path):
    codec, message = Codec(tmp_path), Message("The answer is empty.")
    score = Score(reason=message, verdicts=[Verdict("v", message, quote=message)], details={"note": message})
    loaded = codec.load(codec.dump(score), Score)
    assert loaded == score
    assert translate(loaded.verdicts[0].text) == "回答が空です。"
    assert type(loaded.verdicts[0].quote) is type(loaded.details["note"]) is str


@pytest.mark.parametrize("text", ["", "plain", '\x1e["rubrics"]', Message("rubrics")])
def test_text_column_round_trip(text):
    loaded = decode_text_column(encode_text_column(text))
    assert (loaded, type(loaded)) == (text, type(text))
